"""What `check` found: each failing call, its cause and its remedy.

`EventCollector` gathers the tracer's events. It diagnoses the failures only at the end, since their
remedies depend on all that is then known of the model.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from threading import Lock

from probe_matrix.core.text import count
from probe_matrix.core.transforms import Transform
from probe_matrix.diagnose.facts import Symptom
from probe_matrix.diagnose.recorded import look_up
from probe_matrix.diagnose.remedies import Advice, Cause, Remedy, advice_for
from probe_matrix.store.record import Record
from probe_matrix.tracing.symptoms import ModelFacts, failure_in_warning, symptom_of
from probe_matrix.tracing.tracer import events
from probe_matrix.tracing.tracer.events import CallSite, Failed, StandIn, Used, packs_weights

FORMAT = 1
MEANINGLESS = (
    "Stand-in computations replaced the failing calls, so the outputs of this run mean nothing."
)

_MAX_ERRORS = 5  # A pool of threads can repeat one error without end.
_LAYERS_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class Failure(CallSite):
    """One call that cannot run, made `count` times by one module from one line."""

    op: str
    failed_op: str
    key: str
    dtype: str
    count: int
    exception: str
    message: str
    stand_in: StandIn | None
    cause: str
    causes: tuple[Cause, ...]
    remedies: tuple[Remedy, ...]
    notes: tuple[str, ...]

    @property
    def place(self) -> CallSite:
        return CallSite(*(getattr(self, each.name) for each in fields(CallSite)))

    def to_json(self) -> dict[str, object]:
        # What failed comes first, and then the other fields in their order.
        names = ["op", "failed_op", "key", "dtype", "count", *(each.name for each in fields(self))]
        values = {name: getattr(self, name) for name in names}
        values["causes"] = [_cause_to_json(cause) for cause in self.causes]
        values["remedies"] = [remedy.to_json() for remedy in self.remedies]
        values["notes"] = list(self.notes)
        return values


def _cause_to_json(cause: Cause) -> dict[str, object]:
    return {
        "id": cause.id,
        "summary": cause.summary,
        "text": cause.text,
        "tell_apart": cause.tell_apart,
    }


@dataclass
class KeptCalls:
    """What the script would ask of a device. It is empty unless the tracer kept the calls."""

    interpreter: events.ScriptPython | None = None
    calls: list[events.Called] = field(default_factory=list)
    orders: dict[str, int] = field(default_factory=dict)  # By id, how often it was differentiated.
    branches: list[events.Branched] = field(default_factory=list)


@dataclass
class TransformedModels:
    """What became of the script's models. It is empty unless a transform was asked for."""

    chosen: list[events.ModelsChosen] = field(default_factory=list)
    models: list[events.ModelTransformed] = field(default_factory=list)


@dataclass
class CheckedModel:
    """Holds the model that `check_model` was given, to try it under a transform later."""

    try_under: Callable[[Transform], events.ModelTransformed] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """A report can be pickled and copied, whatever its model holds."""
        return CheckedModel, ()


@dataclass(frozen=True)
class Findings:
    """All that is known of one run."""

    torch: str | None  # None if PyTorch was never called.
    failures: tuple[Failure, ...]  # In the order in which they first happened.
    error: str | None  # Why the run did not reach its end.
    gaps: tuple[str, ...] = ()  # What was not watched.
    operators: tuple[Used, ...] = ()
    warned: tuple[Failure, ...] = ()  # Calls that ran with a warning, as of a CPU fallback.
    uncalibrated: tuple[str, ...] = ()  # The paths of quantized layers that have no real scale.
    kept: KeptCalls = field(default_factory=KeptCalls, compare=False)
    set_up: tuple[Used, ...] = ()  # What PyTorch itself needs to build, load or convert the model.
    names: tuple[events.Named, ...] = ()
    transformed: TransformedModels = field(default_factory=TransformedModels, compare=False)
    model: CheckedModel = field(default_factory=CheckedModel, compare=False)

    @property
    def ok(self) -> bool:
        """The run reached its end, and no call failed."""
        return not self.failures and self.error is None

    @property
    def calibration_warning(self) -> str | None:
        if not self.uncalibrated:
            return None
        named = ", ".join(name or "the model itself" for name in self.uncalibrated[:_LAYERS_NAMED])
        if len(self.uncalibrated) > _LAYERS_NAMED:
            named += ", ..."
        return (
            "The model was converted without calibration, so its output is noise: "
            f"{count(len(self.uncalibrated), 'quantized layer')} ran with the default scale of 1 "
            f"and zero point of 0 ({named}). Between prepare and convert, call the model on "
            "real inputs that reach every layer; or load a calibrated state_dict."
        )

    def to_json(self) -> dict[str, object]:
        warnings = []
        if any(failure.stand_in for failure in self.failures):
            warnings.append(MEANINGLESS)
        if self.calibration_warning:
            warnings.append(self.calibration_warning)
        return {
            "format": FORMAT,
            "ok": self.ok,
            "torch": self.torch,
            "failures": [failure.to_json() for failure in self.failures],
            "error": self.error,
            "warnings": [*warnings, *self.gaps],
            "gaps": list(self.gaps),
            "warned": [call.to_json() for call in self.warned],
            "uncalibrated": list(self.uncalibrated),
        }

    def __bool__(self) -> bool:
        """Same as `ok`, so that `assert check_model(...)` fails when a call does."""
        return self.ok


class EventCollector:
    """Holds the events of one run, from any thread. A dict of None is a set in order."""

    def __init__(self) -> None:
        self.unsupported: str | None = None  # The version of a torch that is too old.
        self.no_module: str | None = None  # Why `python -m` would not run the module.
        self.finished = False
        self.errors: list[str] = []
        self._torch: str | None = None
        # Both by what is the same each time that one call fails.
        self._counts: Counter[Failed] = Counter()
        self._first: dict[Failed, Failed] = {}
        self._used: dict[events.Used, None] = {}
        self._names: dict[events.Named, None] = {}
        self._gaps: dict[str, None] = {}
        self._warned: Counter[events.Warned] = Counter()
        self._uncalibrated: list[events.Uncalibrated] = []
        self._kept = KeptCalls()
        self._transformed = TransformedModels()
        self._models = ModelFacts()
        self._lock = Lock()

    def add(self, event: events.Event) -> None:
        self._models.add(event)
        match event:
            case Failed():
                # Ignore the message: it may contain sizes that differ between calls.
                identity = replace(event, message="", model=None)
                with self._lock:
                    self._first.setdefault(identity, event)
                    self._counts[identity] += 1
            case events.Warned():
                self._warned[event] += 1
            case events.Uncalibrated():
                self._uncalibrated.append(event)
            case events.Used():
                self._used[event] = None
            case events.Named():
                self._names[event] = None
            case events.ScriptPython():
                self._kept.interpreter = event
            case events.Called():
                self._kept.calls.append(event)
            case events.Differentiated(call, order):
                self._kept.orders[call] = max(order, self._kept.orders.get(call, 0))
            case events.Branched():
                self._kept.branches.append(event)
            case events.ModelsChosen():
                self._transformed.chosen.append(event)
            case events.ModelTransformed():
                self._transformed.models.append(event)
            case events.Gap(why):
                self._gaps[why] = None
            case events.Raised(error) if len(self.errors) < _MAX_ERRORS:
                self.errors.append(error)
            case events.Started(torch):
                self._torch = torch
            case events.Unsupported(torch):
                self.unsupported = torch
            case events.NoModule(why):
                self.no_module = why
            case events.Finished():
                self.finished = True

    def report(self, ending: str | None = None) -> Findings:
        """`ending` says what went wrong with the script's process, if anything did."""
        record = Record()

        @cache
        def advise(symptom: Symptom) -> Advice:
            return advice_for(symptom, look_up(symptom, record))

        def diagnosed(event: Failed, times: int) -> Failure:
            symptom = symptom_of(event, self._models.clues(event), release_in(self._torch))
            return _failure(event, times, advise(symptom))

        failures = [diagnosed(event, self._counts[same]) for same, event in self._first.items()]
        warned = [
            diagnosed(failure_in_warning(warning), times) for warning, times in self._warned.items()
        ]
        errors = filter(None, [*self.errors, ending])
        return Findings(
            torch=self._torch,
            failures=tuple(failures),
            error="\n".join(errors) or None,
            gaps=tuple(self._gaps),
            operators=tuple(need for need in self._used if not _is_set_up(need)),
            warned=tuple(warned),
            uncalibrated=self._uncalibrated_paths(),
            kept=self._kept,
            set_up=tuple(need for need in self._used if _is_set_up(need)),
            names=tuple(self._names),
            transformed=self._transformed,
        )

    def _uncalibrated_paths(self) -> tuple[str, ...]:
        # A QuantStub alone proves nothing: 1 is the right scale for pixels from 0 to 255.
        if all(layer.is_stub for layer in self._uncalibrated):
            return ()
        return tuple(dict.fromkeys(layer.place.module or "" for layer in self._uncalibrated))


def release_in(version: str | None) -> str | None:
    """`2.6.0` for `2.6.0+cpu`. None if PyTorch was never called."""
    if not version:
        return None
    return version.partition("+")[0]


def _is_set_up(need: Used) -> bool:
    """Packing ties the weights to an engine, so it is part of what the model needs."""
    return need.phase is events.Phase.SETTING_UP and not packs_weights(need.op)


def _failure(event: Failed, times: int, advice: Advice) -> Failure:
    return Failure(
        **asdict(event.place),
        op=event.op,
        failed_op=event.failed_op,
        key=event.key,
        dtype=event.dtype,
        count=times,
        exception=event.exception,
        message=event.message,
        stand_in=event.stand_in,
        cause=advice.cause,
        causes=advice.causes,
        remedies=advice.remedies,
        notes=advice.notes,
    )
