"""The events that the tracer reports: all that the controller ever learns of a run.

`check_model` hands them straight to its collector. A script's process writes them as JSON lines,
which survive a crash. The controller imports this file, so it imports no torch.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any, Callable, Union, get_args

from probe_matrix.calls.dialect import release_of
from probe_matrix.checks.registry import Check
from probe_matrix.core.outcomes import Outcome
from probe_matrix.core.status import Word
from probe_matrix.core.transforms import Transform, TransformReason, TransformStage

# The first release whose function and dispatch modes can be stacked and see every call.
FIRST_RELEASE = (1, 13)


class StandIn(Word):
    """How the inputs of a failing call were changed so that it ran."""

    DEQUANTIZE = "dequantize"
    QUANTIZE = "quantize"
    REQUANTIZE = "requantize"
    DENSIFY = "densify"
    SPARSIFY = "sparsify"
    CAST = "cast"
    CPU = "cpu"
    CONTIGUOUS = "contiguous"
    PER_TENSOR = "per-tensor"
    UNPACK = "unpack"
    SLOW_PATH = "slow-path"
    UNWRAP = "unwrap"
    MATERIALIZE = "materialize"
    ZERO_GRADIENT = "zero-gradient"


class LayerFault(Word):
    """How Python code failed on a converted model. The first three are ids in wordings.json."""

    WEIGHT_IS_METHOD = "weight-is-method"
    ATTENTION_WITHOUT_WEIGHTS = "attention-without-weights"
    FAST_PATH_METHOD = "fast-path-method"
    WANTS_FLOAT = "wants-float"


class Chooser(Word):
    """Who picked an operator. PyTorch may pick another in another release, or on another device."""

    SCRIPT = "script"  # Code outside torch named this very operator.
    TORCH = "torch"
    AUTOGRAD = "autograd"  # It follows from the forward kernel, which may be CPU-specific.


class Phase(Word):
    """What the script was doing when it needed an operator."""

    RUNNING = "running"
    BUILDING = "building"  # In the constructor of one of the user's own modules.
    LOADING = "loading"  # A library constructs a model, or reads its weights.
    SETTING_UP = "setting-up"  # PyTorch does, or it initialises or converts one.


class Certainty(Word):
    """Whether the script would need one of torch's Python names in another release."""

    RAN = "ran"
    MAYBE = "maybe"  # It is not known that the line ran, or how it passed its arguments.
    GUARDED = "guarded"  # The code asks what the release has, or catches the error.


class ValueKind(Word):
    """What an argument's value is, as far as that chooses an overload."""

    NONE = "None"
    TENSOR = "a tensor"
    SCALAR_TENSOR = "a tensor without dimensions"
    NUMBER = "a number"
    STRING = "a string"
    SHORT_LIST = "a list of one"  # Python passes a single number as one, too.
    LIST = "a list"
    OTHER = "such a value"


class ReplayObstacle(Word):
    """Why a call cannot be made again in another process."""

    PACKED = "packed"
    SUBCLASS = "subclass"
    MKLDNN = "mkldnn"
    ARGUMENT = "argument"
    TOO_MANY = "too-many"


class Branch(Word):
    """What makes the script take another path on CUDA."""

    IS_CUDA = "is-cuda"
    AUTOCAST = "autocast"


class Hindrance(Word):
    """What is in the way of a transform, at one place in a model."""

    OPERATOR = "operator"  # The call fails when it is tried alone.
    TENSOR_KIND = "tensor-kind"  # So would any other call on such tensors.
    CALL_NEEDS_VALUES = "call-needs-values"  # As `F.one_hot` does without `num_classes`.
    PYTHON_VALUE = "python-value"  # Python uses a tensor's value, as in `if x.sum() > 0`.
    PYTHON_SIZE = "python-size"  # It uses a size that depends on values.
    GRAPH_BREAK = "graph-break"  # Dynamo cannot follow the Python, for another reason.
    MODEL = "model"  # The model fails here, and no call fails alone in that way.
    # These two do not stop the transform.
    SLOW_FALLBACK = "slow-fallback"
    FROZEN_VALUE = "frozen-value"  # A tracer kept this run's value as a constant.


@dataclass(frozen=True)
class CallSite:
    """Where a call was made: in the user's `file`, and deeper in an installed `library_file`."""

    module: str | None = None  # As `named_modules` names it: the empty string is the model itself.
    module_type: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    library_file: str | None = None
    library_line: int | None = None
    library_source: str | None = None


@dataclass(frozen=True)
class Started:
    """PyTorch was called for the first time."""

    torch: str


@dataclass(frozen=True)
class Unsupported:
    """The script imported a torch that cannot be traced."""

    torch: str


@dataclass(frozen=True)
class NoModule:
    """`python -m` would not find the module, or could not run it."""

    why: str


@dataclass(frozen=True)
class Failed:
    """A call cannot run. Sent each time that it is made."""

    place: CallSite
    op: str  # Or a Python name, if the call failed above the dispatcher.
    failed_op: str  # The operator that the error names, which `op` may have called.
    key: str
    dtype: str
    exception: str
    message: str
    stand_in: StandIn | None  # None where nothing got past the call.
    float_layer: bool = False  # A quantized tensor was passed to a layer with float weights.
    fault: LayerFault | None = None
    model: int | None = None  # The number of the outermost module that was running.
    convertible: bool = False  # `convert` has a quantized counterpart of the innermost one.


@dataclass(frozen=True)
class Warned:
    """The call ran, but PyTorch warned of missing support, such as a fallback to the CPU."""

    place: CallSite
    category: str
    message: str


@dataclass(frozen=True)
class Surveyed:
    """Sent before a model's first failure."""

    model: int
    classes: tuple[str, ...]  # The names of its modules' classes, and of their bases.
    is_transformer: bool


@dataclass(frozen=True)
class Traceable:
    """FX traced the model."""

    model: int


@dataclass(frozen=True)
class Uncalibrated:
    """A quantized layer ran with scale 1 and zero point 0."""

    place: CallSite
    is_stub: bool


@dataclass(frozen=True)
class Given:
    """An argument of an operator that was not left at its default."""

    name: str
    position: int | None  # None if it can only be passed by name.
    kind: ValueKind
    is_required: bool
    is_keyword: bool  # The caller spelled out its name.
    is_default: bool  # It was spelled out, with the value that it would have had anyway.


@dataclass(frozen=True)
class Named:
    """A Python name of torch's that the script needs, such as `torch.nn.RMSNorm`."""

    place: CallSite
    name: str
    certainty: Certainty
    keywords: tuple[str, ...] = ()
    positional: int = 0
    is_whole: bool = False  # It is called, and these are all of its arguments.
    is_unpacked: bool = False  # It is called with `*` or `**`.


@dataclass(frozen=True)
class Used:
    """An operator that the script needs. Sent once for each kind of input, at its first call."""

    place: CallSite
    op: str
    key: str
    dtype: str
    engine: str | None
    ran: bool  # It needed no stand-in.
    packed: bool  # It makes or takes weights that are packed for `engine`.
    chosen_by: Chooser
    inputs: tuple[Check, ...] = ()  # The checks that are about this call's kind of input.
    subclass: str | None = None  # The class of an argument that implements operators itself.
    stays: bool = False  # The call is made on the CPU even if the model is moved.
    phase: Phase = Phase.RUNNING
    arguments: tuple[Given, ...] = ()
    is_direct: bool = False  # No Python code of torch's stands between the caller and the operator.


@dataclass(frozen=True)
class ScriptPython:
    """Where a dry run finds the script's own torch."""

    python: str
    packages: str


@dataclass(frozen=True)
class Called:
    """One distinct call that would be made on the device if the model were moved."""

    place: CallSite
    id: str
    op: str  # Or a Python name, for a call that is kept from above the dispatcher.
    key: str
    dtype: str
    payload: str | None  # As `payload.pack` writes it. None if there is an obstacle.
    obstacle: ReplayObstacle | None = None
    ran: bool = True
    needs_cpu: bool = False  # It reads memory, or takes a tensor that the move leaves behind.
    returns: tuple[str, ...] = ()  # The dtypes of its results, where autocast chose them.


@dataclass(frozen=True)
class Differentiated:
    """A backward pass went through a call. It is of order 2 if it went through its gradient."""

    id: str
    order: int


@dataclass(frozen=True)
class Branched:
    """The script would take another path on CUDA from here."""

    place: CallSite
    branch: Branch


@dataclass(frozen=True)
class ModelsChosen:
    """The script has ended. Unless its process is lost, a `ModelTransformed` follows for each."""

    transform: Transform
    names: tuple[str, ...]
    left_out: tuple[str, ...] = ()  # Such as a loss.
    gaps: tuple[str, ...] = ()  # Why a model that it ran is not among them.


@dataclass(frozen=True)
class Hindered:
    """One place that is in the way of a transform. It is a part of a `ModelTransformed`."""

    kind: Hindrance
    place: CallSite
    outcome: Outcome
    call: str | None = None  # The Python name of the call, or of the one that read the values.
    op: str | None = None
    failed_op: str | None = None
    key: str = ""
    dtype: str = ""
    message: str | None = None
    reason: TransformReason | None = None
    stage: TransformStage | None = None
    error: str | None = None  # The transform's own, with its traceback.
    origin: CallSite | None = None  # Where `call` is, if Python uses its result on another line.
    count: int = 1


@dataclass(frozen=True)
class ModelTransformed:
    """What became of one whole model, called in one way, under a transform."""

    transform: Transform
    name: str
    place: CallSite  # Where the script called it.
    is_training: bool = False
    has_other_sizes: bool = False  # The script also called it with other shapes or numbers.
    part_of: str | None = None  # The method of a larger model that called it.
    export_options: tuple[str, ...] = ()  # Those with which the script itself exported it.
    outcome: Outcome = Outcome.SKIPPED
    message: str | None = None
    reason: TransformReason | None = None
    stage: TransformStage | None = None
    hindrances: tuple[Hindered, ...] = ()
    is_complete: bool = False  # It passes once these calls are replaced by their results.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gap:
    """Part of the run was not watched."""

    why: str


@dataclass(frozen=True)
class Raised:
    """An exception ended the script, the model or one of their threads."""

    error: str  # Its traceback.


@dataclass(frozen=True)
class Finished:
    """The interpreter reached its normal exit, whatever the exit code."""


Event = Union[
    Started,
    Unsupported,
    NoModule,
    Failed,
    Warned,
    Surveyed,
    Traceable,
    Uncalibrated,
    Used,
    Named,
    ScriptPython,
    Called,
    Differentiated,
    Branched,
    ModelsChosen,
    ModelTransformed,
    Gap,
    Raised,
    Finished,
]
Sink = Callable[[Event], None]

_KINDS = {kind.__name__: kind for kind in get_args(Event)}


def encode(event: Event) -> bytes:
    return json.dumps([type(event).__name__, asdict(event)]).encode() + b"\n"


def decode(line: bytes) -> Event:
    kind, values = json.loads(line)
    event: Event = _KINDS[kind](**_read_fields(values))
    return event


def _read_fields(values: dict[str, Any]) -> dict[str, Any]:
    for name, value in values.items():
        if name in _FIELD_READERS and value is not None:
            values[name] = _FIELD_READERS[name](value)
    return values


def _read_hindrances(items: list[dict[str, Any]]) -> tuple[Hindered, ...]:
    return tuple(
        Hindered(**{**_read_fields(item), "kind": Hindrance(item["kind"])}) for item in items
    )


def _read_arguments(items: list[dict[str, Any]]) -> tuple[Given, ...]:
    return tuple(Given(**{**item, "kind": ValueKind(item["kind"])}) for item in items)


# How to read the fields whose types JSON lacks. A name has the same type in every event.
_FIELD_READERS: dict[str, Callable[[Any], object]] = {
    "place": lambda values: CallSite(**values),
    "origin": lambda values: CallSite(**values),
    "arguments": _read_arguments,
    "hindrances": _read_hindrances,
    "inputs": lambda names: tuple(map(Check, names)),
    "classes": tuple,
    "keywords": tuple,
    "returns": tuple,
    "names": tuple,
    "left_out": tuple,
    "gaps": tuple,
    "notes": tuple,
    "export_options": tuple,
    "branch": Branch,
    "certainty": Certainty,
    "chosen_by": Chooser,
    "fault": LayerFault,
    "obstacle": ReplayObstacle,
    "outcome": Outcome,
    "phase": Phase,
    "reason": TransformReason,
    "stage": TransformStage,
    "transform": Transform,
    "stand_in": StandIn,
}


def packs_weights(op: str) -> bool:
    """Whether the operator packs weights for the quantized engine, as `convert` has it do."""
    return "prepack" in op


def is_traceable(torch_version: str) -> bool:
    return release_of(torch_version) >= FIRST_RELEASE


def too_old(torch_version: str) -> str:
    first = ".".join(map(str, FIRST_RELEASE))
    return f"check needs torch {first}.0 or later, and this is torch {torch_version}"
