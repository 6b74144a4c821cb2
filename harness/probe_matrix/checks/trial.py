"""The words in which a check describes its inputs, and what their results are compared with."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING, Callable, NamedTuple

from probe_matrix.calls.expression import Call, Expression, Name
from probe_matrix.core.keys import TensorKind
from probe_matrix.core.status import Word

if TYPE_CHECKING:
    from probe_matrix.calls.recipe import Value
    from probe_matrix.checks.carrier import Carrier

POSITIVE = (0.1, 0.9)
LARGE = (9, 9)  # Longer than any vector register, and no multiple of one.
FINE_SCALE = 0.02  # Results are compared to within a step, so a step has to be small.


def kit(name: str, /, *args: Expression, **kwargs: Expression) -> Call:
    """A call to a function of the toolkit."""
    return Call(Name(name), args, tuple(kwargs.items()))


class Special(Enum):
    """Values for the first operand only: in a divisor or a count, they are often invalid."""

    ZEROS = "with_zeros"
    LIMITS = "with_limits"
    INFINITIES = "with_infinities"
    NAN = "with_nan"
    TIES = "with_ties"
    MASKED_ROW = "with_masked_row"


class Form(NamedTuple):
    """How the carriers hold their values, such as transposed or per channel."""

    make: Callable[[Carrier], Expression | None]  # It gives None if a carrier cannot have the form.
    needs_three_dimensions_on: TensorKind | None = None
    carriers_needed: int = 1
    too_few: str = "the call has no input that can be such a tensor"


class Operand(Enum):
    """What becomes of other operands than the first. Each value is a function of the toolkit."""

    FIRST_ROW = "first_row"
    VECTOR = "first_vector"
    FIRST_COLUMN = "first_column"
    TRANSPOSED = "with_shape_reversed"
    EXPANDED = "expanded"
    NAN = "with_nan"
    SAME = "the very tensor that the first is"


class Gradients(Enum):
    """Which gradients are taken."""

    ALL = auto()
    FIRST = auto()  # Only the first operand gets one.
    LAST = auto()
    TWICE = auto()  # The gradients of the gradients.
    REPEATEDLY = auto()  # The backward pass runs a second time.


class Trial(NamedTuple):
    """One set of inputs for a check: the cell's own call, with other values, shapes or layouts."""

    span: tuple[float, float] | None = POSITIVE  # Of the values. None keeps the cell's own.
    shape: tuple[int, ...] | None = None  # Replaces 2x2, in a call that has no other shape.
    special: Special | None = None
    form: Form | None = None
    is_fallback: bool = False  # It is tried only if the trials before it gave no answer.
    differentiated: Gradients = Gradients.ALL
    name: str = "only"  # Tells it from the other trials of its check, in results files too.
    # The rest is for summaries/variations.py.
    is_variation: bool = False
    arguments: tuple[tuple[str, Value], ...] = ()  # These replace the recipe's.
    operand: Operand | None = None
    operands: tuple[int, ...] = (1,)  # Which it applies to, among the tensors of the cell's dtype.
    generator: str | None = None  # The argument that gets a generator of its own.
    may_overflow: bool = False
    is_tiny: bool = False  # Its results need only be as exact as those of ordinary values.

    @property
    def has_negatives(self) -> bool:
        return self.span is not None and self.span[0] < 0


class Compared(Enum):
    """What is held against the reference, besides the arguments that the call writes to."""

    RESULTS = auto()
    RESULTS_AND_INPUTS = auto()  # This shows a call that changes an input.
    GRADIENTS = auto()


class Basis(Word):
    """What a result is compared with. A failed check stores the value as its `reference`."""

    CPU = "cpu"
    COUNTERPART = "counterpart"  # Another operator, which a recipe names.
    PLAIN = "plain"  # The same call on dense, contiguous tensors that are not quantized.
    WIDER = "wider"
    WIDER_CARRIERS = "wider-carriers"  # Arguments whose dtype the recipe fixes keep it.
    WIDER_IN_LAYOUT = "wider-in-layout"
    DECOMPOSITION = "decomposition"
    OTHER_DTYPE = "other-dtype"  # It is no more exact, so it can only show that an input is valid.
    NONE = "none"  # A backward pass that raises has failed, whatever a reference does.
    EARLIER_RUN = "earlier-run"  # See summaries/stored.py.
