"""Plans what a check runs: the call under test, beside a reference that is independent of it.

An experiment is one trial with one reference. The worker runs it, and `repro` prints it.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Iterable, NamedTuple

from probe_matrix.calls.binding import NoCall, carries, specs_in
from probe_matrix.calls.dialect import LAYER, Dialect
from probe_matrix.calls.expression import (
    TORCH,
    Call,
    Const,
    Expression,
    Item,
    Items,
    Name,
    invoke,
    torch_name,
)
from probe_matrix.calls.planner import CallPlanner, Outs
from probe_matrix.calls.recipe import CheckRules, Counterpart, Values, digest
from probe_matrix.calls.schema import Schema
from probe_matrix.calls.trials import TRIALS, Form, Gradients, Operand, Trial, TrialWriter, kit
from probe_matrix.calls.variations import variations
from probe_matrix.core import dtypes
from probe_matrix.core.cell import Target
from probe_matrix.core.checks import Check
from probe_matrix.core.keys import HOST, TensorKind
from probe_matrix.core.opnames import is_of_pytorch

RETURNED = Name("returned")

# Real and complex dtypes change together, because one call may take both.
_FROM_HALF = {"float16": "float32", "complex32": "complex64"}
_FROM_SINGLE = {"float32": "float64", "complex64": "complex128"}
_FROM_DOUBLE = {"float64": "float32", "complex128": "complex64"}
_WIDER = {
    **{it: casts for casts in (_FROM_SINGLE, _FROM_HALF) for it in casts},
    **{it: {it: "float32"} for it in dtypes.FLOATING if it.startswith(("bfloat", "float8"))},
    **{it: {it: "int64"} for it in ("uint8", "int8", "int16", "int32", "uint16", "uint32")},
}
_OTHER = {
    **dict.fromkeys(_FROM_DOUBLE, _FROM_DOUBLE),
    "int64": {"int64": "int32"},
    "uint64": {"uint64": "int64"},
    "bool": {"bool": "uint8"},
}
_TOLERANCES = {"float16": 5e-3, "complex32": 5e-3, "bfloat16": 4e-2}
_TOLERANCES.update(dict.fromkeys(("float32", "complex64", *dtypes.QUANTIZED), 2e-5))
_GRADIENTS = {
    Gradients.TWICE: "second_gradients",
    Gradients.REPEATEDLY: "repeated_gradients",
}
_NEED_THEIR_OWN_OUT = (Check.EMPTY, Check.HYBRID, Check.BATCHED, Check.CSC, Check.BSR)
_ROUNDING = 1 / 8  # How much of the tolerance an input's rounding may use up.
# One rounding in 16 bits, where kernels compute in float32, and a few in the wider dtypes.
_NUDGES = {"bfloat16": 4e-3, "float16": 5e-4, "complex32": 5e-4, "float32": 5e-7}
_NUDGES.update(dict.fromkeys(("float64", "complex128"), 1e-12))


class Basis(Enum):
    """What a result is compared with."""

    CPU = auto()
    COUNTERPART = auto()
    PLAIN = auto()  # The same call on dense, contiguous tensors that are not quantized.
    WIDER = auto()
    WIDER_CARRIERS = auto()
    WIDER_IN_LAYOUT = auto()
    DECOMPOSITION = auto()
    OTHER_DTYPE = auto()  # It is no more exact, so it can only show that an input is valid.
    NONE = auto()  # A backward pass that raises has failed, whatever a reference does.
    EARLIER_RUN = auto()  # See core/summaries.py.


_CASTS = (Basis.WIDER, Basis.WIDER_CARRIERS, Basis.WIDER_IN_LAYOUT, Basis.OTHER_DTYPE)


class Side(NamedTuple):
    """One call: its arguments, the call, and what is compared once `RETURNED` holds its result."""

    steps: tuple[tuple[str, Expression], ...]
    call: Expression
    reading: Expression


class Experiment(NamedTuple):
    actual: Side
    reference: Side | None
    device: str | None  # Where the result has to be.
    was_cast: bool
    tolerance: float


class LoneCall(NamedTuple):
    """The call of a trial without a reference. An earlier run's summary of it stands for one."""

    check: Check
    trial: Trial
    side: Side
    digest: str  # Of its source.
    tensors: dict[str, str]  # The variable of each tensor argument.
    read_only: list[str]  # The tensor arguments that the schema does not let it write.
    tolerance: float
    nudge: float  # About one rounding of an input, as a share of its size.
    has_values: bool
    returns_view: bool
    repeats: int  # How often it is made again in any case, to see whether it is random.


class _Arguments(NamedTuple):
    steps: tuple[tuple[str, Expression], ...]
    given: dict[str, Expression]
    inner: dict[str, Expression]
    is_inexact: bool  # Its values may differ by a float32 rounding on another processor.


class ExperimentPlanner:
    """Plans the experiments of one `ok` cell."""

    def __init__(self, planner: CallPlanner, op: str, target: Target, variant: int) -> None:
        variants = planner.variants(op, target)
        if not 0 <= variant < len(variants):
            raise NoCall("the cell was probed with another recipe than the one installed")
        self.rules: CheckRules = planner.check_rules(op, target)
        self.schema: Schema = planner.schema_index[op]
        self.is_of_library = not is_of_pytorch(op)
        self._planner, self._target, self._variant = planner, target, variants[variant]
        self._dialect: Dialect = planner.indexes[2]
        surveyor = TrialWriter(planner.indexes, Trial(), keep=self.rules.keep)
        planner.arguments(op, target, self._variant, surveyor)
        self._survey = surveyor.survey
        if self.rules.keep_shape:
            self._survey = self._survey._replace(any_shape=False)
        self._written: dict[tuple[Trial, Target], _Arguments] = {}

    def why_not(self, check: Check) -> str | None:
        if self._variant.op_recipes.first("alone"):
            return "the operator changes global state or writes files"
        if check is Check.BACKWARD and self._variant.has_out:
            return "autograd does not record calls with an out argument"
        fits_input = check not in _NEED_THEIR_OWN_OUT or self._variant.outs is Outs.SAME_INPUTS
        if self._variant.has_out and not fits_input:
            return "no out argument could be made for such an input"
        return self.rules.skip.get(check.value) or self.rules.skip.get("all")

    def steps(self, check: Check) -> list[tuple[Trial, Basis]]:
        """Every experiment of a check. A failed check stores its place, so new ones come last."""
        steps = [(trial, basis) for trial in TRIALS[check] for basis in self._bases(check)]
        if check is Check.BACKWARD:
            steps.append((TRIALS[check][-1], Basis.NONE))
        if self._target.key.device not in HOST and self._may_decompose(check):
            steps += [(trial, Basis.DECOMPOSITION) for trial in TRIALS[check]]
        return steps

    def _may_decompose(self, check: Check) -> bool:
        is_dense = self._target.key.kind is TensorKind.DENSE
        return is_dense and not self.rules.reference and not TRIALS[check][0].form

    def describe(self, basis: Basis) -> str:
        """The reference, as the end of a sentence."""
        kind = self._target.key.kind
        if basis is Basis.COUNTERPART and self.rules.reference:
            inputs = "dequantized" if kind is TensorKind.QUANTIZED else "dense"
            return f"{self.rules.reference.call} on {inputs} inputs"
        if basis in _CASTS:
            return f"the {self._casts(basis).get(self._target.plain_dtype)} call"
        if basis is Basis.PLAIN:
            names = {TensorKind.DENSE: "contiguous", TensorKind.QUANTIZED: "dequantized"}
            return f"the call on {names.get(kind, 'dense')} inputs"
        return "the CPU" if basis is Basis.CPU else "PyTorch's decomposition"

    def plan(self, check: Check, trial: Trial, basis: Basis, nudge: bool = False) -> Experiment:
        """With `nudge`, the reference's inputs are changed by about one rounding."""
        target, tolerance = self._target, self._tolerance()
        arguments = self._arguments(trial, target)
        steps = (*arguments.steps, *self._spoil(arguments, 7))
        actual = self._side(check, trial, basis, steps, arguments.given)
        reference = None
        if basis is not Basis.NONE:
            by = max(tolerance, 1e-7) * _ROUNDING if nudge else 0.0
            reference = self._reference(check, trial, basis, by)
        is_anywhere = self.rules.on_host or self.rules.defined_by or check is Check.BACKWARD
        # With `out`, the result is a tensor that we made.
        device = None if is_anywhere or self._variant.has_out else target.key.device
        return Experiment(actual, reference, device, basis in _CASTS, tolerance)

    def trials(self, check: Check) -> list[Trial]:
        """Those of the check itself and, for a library's operator, their variations."""
        if not self.is_of_library:
            return list(TRIALS[check])
        others = variations(check, self.schema, self._variant.values, self._target.dtype)
        return [*TRIALS[check], *others]

    def lone_call(self, check: Check, trial: Trial) -> LoneCall:
        arguments = self._arguments(trial, self._target)
        tensors = self._tensors(arguments.given)
        steps = (*arguments.steps, *self._spoil(arguments, 7), *self._operand(trial, tensors))
        given = dict(arguments.given)
        if trial.generator:
            generator = invoke(TORCH, "Generator", Const(self._target.key.device))
            given[trial.generator] = invoke(generator, "manual_seed", Const(5))
        side = self._side(check, trial, Basis.EARLIER_RUN, steps, given)
        lines = [f"{name} = {expression.source()}" for name, expression in side.steps]
        lines += [side.call.source(), side.reading.source(), self.rules.unspecified or ""]
        tolerance, nudge = self._tolerance(), _NUDGES.get(self._target.plain_dtype, 0.0)
        if arguments.is_inexact:
            tolerance = max(tolerance, _TOLERANCES["float32"])
        if arguments.is_inexact or not nudge:
            nudge = max(nudge, _NUDGES["float32"])
        repeats = 0
        if self.is_of_library:  # It may have a generator of its own, which no seed shows.
            repeats = 8 if check is Check.VALUES and not trial.is_variation else 1
        return LoneCall(
            check,
            trial,
            side,
            digest("\n".join(lines)),
            tensors={name: variable.name for name, variable in tensors.items()},
            read_only=[name for name in tensors if not self._mutates(name)],
            tolerance=tolerance,
            nudge=nudge,
            has_values=not self.rules.unspecified,
            returns_view=self.schema.returns_view,
            repeats=repeats,
        )

    def _operand(self, trial: Trial, tensors: dict[str, Name]) -> list[tuple[str, Expression]]:
        """The steps that change other operands than the first, in a trial that is about them."""
        if trial.operand is None:
            return []
        outs = {it.name for it in self.schema.outs} if trial.operand is Operand.SAME else set()
        names = {*self._of_cells_dtype(trial), *outs}
        operands = [variable for name, variable in tensors.items() if name in names]
        chosen = [operands[it] for it in trial.operands if -len(operands) < it < len(operands)]
        if not chosen:
            raise NoCall("the call has no such operand")
        if trial.operand is Operand.SAME:
            return [(it.name, operands[0]) for it in chosen]
        return [(it.name, kit(trial.operand.value, it)) for it in chosen]

    def _of_cells_dtype(self, trial: Trial) -> list[str]:
        """The tensor arguments that are no indices, masks or packed weights."""
        specs = {name: specs_in(value) for name, value in self._values(trial).items()}
        return [name for name, own in specs.items() if own and not (own[0].dtype or own[0].call)]

    def lone_reference(self, check: Check, trial: Trial, basis: Basis) -> LoneCall:
        if basis is Basis.NONE:
            raise NoCall("the check has no reference")
        side = self._reference(check, trial, basis, 0.0)
        return self.lone_call(check, trial)._replace(side=side, read_only=[], repeats=0)

    def _tolerance(self) -> float:
        return max(self.rules.tolerance, _TOLERANCES.get(self._target.dtype, 0.0))

    def _bases(self, check: Check) -> list[Basis]:
        key, dtype = self._target.key, self._target.dtype
        bases = [] if key.device == "cpu" else [Basis.CPU]
        if key.device == "meta":
            return bases
        if self.rules.reference:
            return [*bases, Basis.COUNTERPART]
        if key.kind is not TensorKind.DENSE or TRIALS[check][0].form:
            bases.append(Basis.PLAIN)
        if key.kind is TensorKind.QUANTIZED:
            return bases
        bases += [Basis.WIDER] if dtype in _WIDER else []
        if key.subclass:
            return bases
        if key.kind is not TensorKind.DENSE:
            return bases + ([Basis.WIDER_IN_LAYOUT] if dtype in _WIDER else [])
        if dtype in _WIDER and self._has_fixed_dtypes():
            bases.append(Basis.WIDER_CARRIERS)
        if key.device == "cpu" and self._may_decompose(check):
            bases += [Basis.DECOMPOSITION, *([Basis.OTHER_DTYPE] if dtype in _OTHER else [])]
        return bases

    def _has_fixed_dtypes(self) -> bool:
        specs = (it for value in self._variant.values.values() for it in specs_in(value))
        return any(it.dtype in _WIDER[self._target.dtype] for it in specs)

    def _casts(self, basis: Basis) -> dict[str, str]:
        table = _OTHER if basis is Basis.OTHER_DTYPE else _WIDER
        return table[self._target.dtype] if basis in _CASTS else {}

    def _arguments(self, trial: Trial, target: Target) -> _Arguments:
        if (trial, target) not in self._written:
            writer = TrialWriter(self._planner.indexes, trial, self._survey, self.rules.keep)
            variant = self._variant._replace(values=self._values(trial))
            given = self._planner.arguments(self.schema.op, target, variant, writer)
            writer.require_trial()
            steps, subclass = writer.steps, self._planner.subclass(target.key)
            if subclass:
                steps = (("_", kit("read_as_dense", subclass.type, subclass.reader)), *steps)
            is_inexact = writer.has_inexact_values or LAYER in given
            self._written[trial, target] = _Arguments(steps, given, writer.inner, is_inexact)
        return self._written[trial, target]

    def _values(self, trial: Trial) -> Values:
        return {**self._variant.values, **dict(trial.arguments)}

    def _spoil(self, arguments: _Arguments, junk: int) -> Iterable[tuple[str, Expression]]:
        """The two sides get different junk, or they would agree where neither writes."""
        outs = [it.name for it in self.schema.arguments if it.is_out or it.name == "out"]
        for name, variable in self._tensors(arguments.given).items():
            if name in outs and self._mutates(name):
                yield variable.name, kit("spoiled", variable, Const(junk))

    def _reference(self, check: Check, trial: Trial, basis: Basis, nudge: float) -> Side:
        target = self._target
        arguments = self._arguments(trial, target._replace(key_name=target.key.on("cpu").name))
        steps, casts = [*arguments.steps, *self._spoil(arguments, 0)], self._casts(basis)
        keeps_layout = basis in (Basis.CPU, Basis.WIDER_IN_LAYOUT)
        is_plain = target.key.kind is TensorKind.DENSE and not trial.form
        old, new = (Items(tuple(map(torch_name, it))) for it in (casts, casts.values()))
        for name, variable in self._tensors(arguments.given).items():
            value: Expression = variable if keeps_layout or is_plain else kit("plain", variable)
            specs = specs_in(self._variant.values.get(name))
            if casts and not (basis is Basis.WIDER_CARRIERS and any(it.dtype for it in specs)):
                value = kit("cast", value, old, new)
            if nudge:
                value = kit("nudged", value, Const(nudge))
            if value is not variable:
                steps.append((variable.name, value))
        layer = arguments.given.get(LAYER)
        if layer and target.key.subclass:
            steps.append((layer.source(), kit("with_plain_weights", layer)))
        if layer and target.dtype in set(casts) - set(dtypes.INTEGRAL):
            steps.append((layer.source(), invoke(layer, "to", torch_name(casts[target.dtype]))))
        words = dict(casts)
        if not keeps_layout and target.key.kind is not TensorKind.DENSE:
            words.update(dict.fromkeys(("sparse_coo", "sparse_csr", "_mkldnn"), "strided"))
            words.update({target.dtype: "float32"} if target.dtype in dtypes.QUANTIZED else {})
        swaps = [(torch_name(was), torch_name(now)) for was, now in words.items()]
        given = {
            name: next((now for was, now in swaps if value == was), value)
            for name, value in arguments.given.items()
        }
        if basis is Basis.COUNTERPART and self.rules.reference:
            inner = {name: kit("plain", value) for name, value in arguments.inner.items()}
            packed = {it.name for it in self.schema.inputs if it.type.startswith("__torch__")}
            own = {name: value for name, value in given.items() if name not in packed}
            call = self._counterpart(self.rules.reference, {**inner, **own})
            return self._side(check, trial, basis, tuple(steps), given, call)
        side = self._side(check, trial, basis, tuple(steps), given)
        if basis is Basis.DECOMPOSITION and isinstance(side.call, Call):
            function = kit("decomposed", side.call.function)
            return side._replace(call=side.call._replace(function=function))
        return side

    def _counterpart(self, counterpart: Counterpart, given: dict[str, Expression]) -> Expression:
        named = {**given, **{new: given[old] for old, new in counterpart.rename if old in given}}
        named.update({name: Const(value) for name, value in counterpart.args})
        call: Expression = Const(None)
        for number, name in enumerate((counterpart.call, *counterpart.then)):
            schema = self._planner.schema_index.callable_named(name)
            if schema is None:
                raise NoCall(f"the reference is {name}, which this build does not have")
            named = {schema.arguments[0].name: call} if number else named
            taken = {
                it.name: named.get(it.name, Const(None))
                for it in schema.arguments
                if it.name in named or not it.has_default
            }
            call = self._dialect.call(schema, taken)
        return call

    def _side(
        self,
        check: Check,
        trial: Trial,
        basis: Basis,
        steps: tuple[tuple[str, Expression], ...],
        given: dict[str, Expression],
        call: Expression | None = None,
    ) -> Side:
        tensors = self._tensors(given)
        compared = self._compared(check, basis, given)
        reading = kit("dict", **compared)
        if check is Check.BACKWARD and self.rules.trains:
            given = {**given, "train": Const(True)} if "train" in given else given
            if LAYER in given:
                steps = (*steps, (given[LAYER].source(), invoke(given[LAYER], "train")))
        if check is Check.BACKWARD:
            leaves = self._leaves(trial, tensors)
            extra: list[tuple[str, Expression]] = []
            for name in leaves:
                variable = tensors[name]
                extra.append((f"{variable.name}_leaf", kit("tracked", variable)))
                leaf = Name(extra[-1][0])
                extra.append((variable.name, kit("copied", leaf) if self._mutates(name) else leaf))
            steps = (*steps, *extra)
            named = {name: Name(f"{tensors[name].name}_leaf") for name in leaves}
            outputs: Expression = Items(tuple(compared.values()))
            if trial.form is Form.TRANSPOSED:
                outputs = kit("transposed", outputs)
            reading = kit(_GRADIENTS.get(trial.differentiated, "gradients"), outputs, **named)
        return Side(steps, call or self._dialect.call(self.schema, given), reading)

    def _leaves(self, trial: Trial, tensors: dict[str, Name]) -> list[str]:
        values = self._values(trial)
        leaves = [name for name in tensors if carries(values.get(name))]
        if trial.is_variation:
            leaves = [name for name in tensors if name in {*leaves, *self._of_cells_dtype(trial)}]
        if not leaves:
            raise NoCall("the call has no input that could have a gradient")
        if trial.differentiated is Gradients.LAST:
            return leaves[-1:]
        if trial.differentiated is Gradients.FIRST or self.rules.reference:
            return leaves[:1]
        return leaves + [name for name in ("weight", "bias") if name in set(tensors) - set(leaves)]

    def _compared(
        self, check: Check, basis: Basis, given: dict[str, Expression]
    ) -> dict[str, Expression]:
        """The result, what the call writes to and, for `values`, the inputs that it must keep."""
        rules, tensors = self.rules, self._tensors(given)
        if rules.defined_by:
            has_default_dim = any(it.name == "dim" and not it.optional for it in self.schema.inputs)
            dim = given.get("dim", Const(-1 if has_default_dim else None))
            return {"result": kit(rules.defined_by, RETURNED, next(iter(tensors.values())), dim)}
        if rules.results and len(self.schema.returns) > 1:
            places = (it for it in rules.results if it < len(self.schema.returns))
            return {"result": Items(tuple(Item(RETURNED, it) for it in places))}
        if basis is Basis.COUNTERPART:
            return {"result": RETURNED}
        with_inputs = check is Check.VALUES and basis is not Basis.EARLIER_RUN
        arguments = {
            f"the argument {name}": variable
            for name, variable in tensors.items()
            if self._mutates(name) or with_inputs
        }
        compared: dict[str, Expression] = {"result": RETURNED, **arguments}
        return self._with_statistics_widened(compared) if rules.statistics else compared

    def _with_statistics_widened(self, compared: dict[str, Expression]) -> dict[str, Expression]:
        places = self.rules.statistics
        if len(self.schema.returns) <= max(places):
            return compared
        results = (Item(RETURNED, place) for place in range(len(self.schema.returns)))
        widened = (kit("widened", it) if at in places else it for at, it in enumerate(results))
        outs = {f"the argument {it.name}" for at, it in enumerate(self.schema.outs) if at in places}
        arguments = {name: kit("widened", it) for name, it in compared.items() if name in outs}
        return {**compared, "result": Items(tuple(widened)), **arguments}

    def _tensors(self, given: dict[str, Expression]) -> dict[str, Name]:
        found = ((it.name, given.get(it.name)) for it in self.schema.arguments if it.is_tensor)
        return {name: value for name, value in found if isinstance(value, Name)}

    def _mutates(self, name: str) -> bool:
        return any(it.mutated for it in self.schema.arguments if it.name == name)
