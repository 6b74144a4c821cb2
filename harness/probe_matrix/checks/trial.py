"""The words in which a check describes its inputs, and what their results are compared with."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, Tuple

from probe_matrix.calls.expression import Call, Expression, Name
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.status import Word

if TYPE_CHECKING:
    from probe_matrix.calls.recipe import Value
    from probe_matrix.checks.carrier import Carrier

POSITIVE = (0.1, 0.9)
SIGNED = (-2.5, 2.5)
LARGE = (9, 9)  # Longer than any vector register, and no multiple of one.
FINE_SCALE = 0.02  # Results are compared to within a step, so a step has to be small.

RETURNED = Name("returned")  # The variable that holds what the call returned.
LEFT_OUT: Any = ...  # In place of an argument's value: the call does not pass it.
Changes = Tuple[Tuple[str, "Value"], ...]  # Other values than the recipe's, by argument.


def kit(name: str, /, *args: Expression, **kwargs: Expression) -> Call:
    """A call to a function of the toolkit."""
    return Call(Name(name), args, tuple(kwargs.items()))


class Special(Enum):
    """Values that are put among a tensor's ordinary ones. Each is a function of the toolkit."""

    ZEROS = "with_zeros"
    LIMITS = "with_limits"
    INFINITIES = "with_infinities"
    NAN = "with_nan"
    TIES = "with_ties"
    MASKED_ROW = "with_masked_row"
    MASKED_ELEMENTS = "with_masked_elements"
    MAGNITUDES = "with_magnitudes"
    ONES = "with_ones"


INFINITE = (Special.INFINITIES, Special.MASKED_ROW, Special.MASKED_ELEMENTS)


class Which(Enum):
    """Some of a call's tensors."""

    FIRST = auto()  # The first whose values are free.
    LATER = auto()  # The other ones of the key under test.
    ALL_OF_KEY = auto()
    DENSE = auto()  # Weights, indices and masks: those that stay dense on every key.
    OUT = auto()


class Form(NamedTuple):
    """How the carriers hold their values, such as transposed or per channel."""

    make: Callable[[Carrier], Expression | None]  # It gives None if a carrier cannot have the form.
    needs_three_dimensions_on: TensorKind | None = None
    carriers_needed: int = 1
    too_few: str = "the call has no input that can be such a tensor"
    is_of_strides: bool = False  # The callers of a private operator may see to those.


class Strides(NamedTuple):
    """Gives finished tensors other strides. The reference gets them as they were."""

    of: Which
    function: str  # Of the toolkit.


class Gradients(Enum):
    """Which gradients are taken."""

    ALL = auto()
    FIRST = auto()  # Only the first operand gets one.
    LAST = auto()
    TWICE = auto()  # The gradients of the gradients.
    REPEATEDLY = auto()  # The backward pass runs a second time.


class Validity(Enum):
    """How it is known that a call has to take a trial's input."""

    BY_REFERENCE = auto()  # The same operator takes it on dense tensors, or in a wider dtype.
    AT_HOME = auto()  # Or else in the dtype that its recipe is written for.
    DECLARED = auto()  # The operator's author gave it as a sample.


class Trial(NamedTuple):
    """One set of inputs for a check: the cell's own call, with other values, shapes or layouts."""

    span: tuple[float, float] | None = POSITIVE  # Of the values. None keeps the cell's own.
    shape: tuple[int, ...] | None = None  # Replaces 2x2, in a call that has no other shape.
    special: Special | None = None
    form: Form | None = None
    is_fallback: bool = False  # It is tried only if the trials before it gave no answer.
    differentiated: Gradients = Gradients.ALL
    draw: int = 0  # Another number gives other values of the same span, in another order.
    name: str = "only"  # Tells it from the other trials of its check, in results files too.
    # It was added after the first edition of the checks. Only a library's operator has summaries of
    # such trials, and a hang in one may be a slow kernel.
    is_variation: bool = False

    arguments: Changes = ()
    label: str = ""  # How a message names those arguments, such as `dim=-1`.
    control: Any = (
        None  # The `Trial` without `arguments`. Unless its result differs, they are idle.
    )
    operands: Which = Which.FIRST  # Those that get the `special` values.
    has_signed_weights: bool = False  # Weights and biases get the `span` too.
    strides: Strides | None = None
    threads: int = 1
    tolerance: float = 0.0  # The least that is allowed, where rounding errors add up.
    has_holes: bool = True  # A larger sparse tensor does not store a third of its elements.
    has_room: bool = False  # A kernel that reads past the end of a tensor finds zeros.
    validity: Validity = Validity.BY_REFERENCE

    # Whether it is made depends on other trials of its check, which are named here.
    instead_of: str = ""  # It is made only if that one proved nothing.
    after: str = ""  # It is made only if that one ran, with a result of at most `after_at_most`.
    after_at_most: int = 0

    source: str = ""  # The check that it is borrowed from. It is left out if that one crashes.
    only_pointwise: bool = False  # It is fair only where each element has a result of its own.
    tries_laws: bool = False  # See `Authority.LAW`.
    may_overflow: bool = False
    is_tiny: bool = False  # Its results need only be as exact as those of ordinary values.
    shares_operand: bool = False  # The last operand, or `out`, is the very tensor of the first.
    has_empty_out: bool = False  # The operator has to resize it.
    generator: str | None = None  # The argument that gets a generator of its own, in a summary.

    def __hash__(self) -> int:
        return hash(self.name)  # Hashing its arguments would take longer than most calls do.

    @property
    def has_negatives(self) -> bool:
        return self.span is not None and self.span[0] < 0

    @property
    def is_extreme(self) -> bool:
        """Whether its inputs, or a result on the way, may be infinite or NaN."""
        ordinary = (None, Special.ZEROS, Special.TIES, Special.ONES)
        return self.may_overflow or self.special not in ordinary

    @property
    def by_itself(self) -> Trial:
        """The same, depending on no other trial."""
        return self._replace(control=None, after="", instead_of="", is_fallback=False)

    @property
    def with_empty_out(self) -> Trial:
        """For when `out` cannot be made, because the overload without it raises on these inputs."""
        name = f"{self.name},empty-out"
        return self.by_itself._replace(
            name=name, instead_of=self.name, has_empty_out=True, is_variation=True
        )

    def is_at_a_pole_of(self, basis: Basis) -> bool:
        """Whether that reference may divide by zero, where the kernel need not."""
        return basis in IN_PYTHON and self.special in (Special.TIES, Special.ZEROS)

    @property
    def has_layout(self) -> bool:
        return bool(self.form or self.strides)


def variations(*trials: Trial) -> list[Trial]:
    return [trial._replace(is_variation=True) for trial in trials]


SAME_TENSOR = Trial(
    shape=(3, 3), shares_operand=True, label="the same tensor twice", name="same-tensor"
)


class Compared(Enum):
    """What is held against the reference, besides the arguments that the call writes to."""

    RESULTS = auto()
    RESULTS_AND_INPUTS = auto()  # This shows a call that changes an input.
    GRADIENTS = auto()
    METADATA = auto()  # There is no reference: the reading lists what the call misstates.


class Dtypes(Word):
    """How far the dtypes of a result and its reference have to agree."""

    SAME = "same"
    ALIKE = "alike"  # Both are floats, or complex, or neither.
    ANY = "any"


class Authority(Enum):
    """What a reference can show."""

    # It shares no formula with the kernel, so it finds a fault that every dtype has. It checks few
    # arguments, so it does not show that an input is valid.
    INDEPENDENT = auto()
    RELATED = auto()  # The same operator, on other tensors. It may have the same fault.
    LAW = auto()  # What has to hold anyway. It is asked where no independent reference answers.
    WITNESS = auto()  # It only shows that an input is valid.


class Basis(Word):
    """What a result is compared with. A check stores the value as its `reference`."""

    FUNCTION = "function"  # A Python function, which a recipe names.
    NUMPY = "numpy"  # A formula of probes/references.
    DECOMPOSITION = "decomposition"
    WIDER_DECOMPOSITION = "wider-decomposition"
    REFS = "refs"  # The function of the same name in `torch._refs`.
    DIFFERENCES = "finite-differences"
    NARROW_DIFFERENCES = "narrow-finite-differences"  # For a kernel that takes no float64.
    FORWARD = "forward"  # For a backward operator: finite differences of its forward operator.

    CPU = "cpu"
    COUNTERPART = "counterpart"  # Another operator, which a recipe names.
    PLAIN = "plain"  # The same call on dense, contiguous tensors that are not quantized.
    WIDER = "wider"
    WIDER_CARRIERS = "wider-carriers"  # Arguments whose dtype the recipe fixes keep it.
    WIDER_IN_LAYOUT = "wider-in-layout"
    SCHEMA = "schema"
    REAL_CALL = "real-call"

    FUNCTIONAL = "functional"  # The overload that returns what this one writes.
    ELEMENTS = "elements-alone"
    SAMPLES = "samples-alone"

    OTHER_DTYPE = "other-dtype"  # It is no more exact.
    HOME = "home"  # The call on dense tensors of the dtype that its recipe is written for.
    NONE = "none"  # The call has failed if it raises, whatever a reference does.

    EARLIER_RUN = "earlier-run"  # See summaries/stored.py.

    @property
    def authority(self) -> Authority:
        return _AUTHORITIES.get(self, Authority.RELATED)


# These are written in torch's Python, and are watched to see that they avoid the kernel.
IN_PYTHON = (Basis.DECOMPOSITION, Basis.WIDER_DECOMPOSITION, Basis.REFS)
ESTIMATES = (Basis.DIFFERENCES, Basis.NARROW_DIFFERENCES, Basis.FORWARD)

_AUTHORITIES = {
    **dict.fromkeys((Basis.FUNCTION, Basis.NUMPY, *IN_PYTHON, *ESTIMATES), Authority.INDEPENDENT),
    **dict.fromkeys((Basis.FUNCTIONAL, Basis.ELEMENTS, Basis.SAMPLES), Authority.LAW),
    **dict.fromkeys((Basis.OTHER_DTYPE, Basis.HOME, Basis.NONE), Authority.WITNESS),
}
