"""Parses the names that matrices, recipes and options have in common."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from probe_matrix.checks.registry import ALL_CHECKS, Check, parse_check, select_checks
from probe_matrix.core.keys import DEVICES, PRIVATE_USE, Key, parse_key
from probe_matrix.core.opnames import is_python_call, normalise_op
from probe_matrix.core.transforms import (
    ALL_TRANSFORMS,
    Transform,
    parse_transform,
    select_transforms,
)
from probe_matrix.core.usage_error import InputError, unknown
from probe_matrix.store.yamlfile import Node

T = TypeVar("T")
FORMAT = 1
# Other accepted spellings of the fields that take a list.
SINGULARS = {
    "op": "operators",
    "ops": "operators",
    "operator": "operators",
    "key": "keys",
    "dtype": "dtypes",
    "engine": "engines",
    "device": "devices",
    "release": "releases",
    "torch": "releases",
}
ENGINES = ("x86", "fbgemm", "onednn", "qnnpack")
DEFAULT_ENGINE, ALL_ENGINES = "default", "all"
_SWITCHES = {
    **dict.fromkeys(("true", "yes", "on"), "all"),
    **dict.fromkeys(("false", "no", "off"), "none"),
}


def parse_op(text: str) -> str:
    name = normalise_op(text)
    if is_python_call(name):
        if not re.fullmatch(r"[\w.*?\[\]!-]+(\([\w*?-]+\)?)?", name, re.ASCII):
            raise InputError(
                f"{text!r} is not a call's name such as torch.nn.Dropout(train), or a glob"
            )
        return name
    if not re.fullmatch(r"[\w*?\[\]!-]+::[\w.*?\[\]!-]+", name, re.ASCII):
        raise InputError(f"{text!r} is not an operator name such as aten::add.Tensor, or a glob")
    namespace, _, rest = name.partition("::")
    if namespace.lower() in ("aten", "quantized"):
        return f"{namespace.lower()}::{rest}"
    return name


def parse_engine(text: str) -> str:
    name = text.strip().lower()
    if name not in (*ENGINES, DEFAULT_ENGINE, ALL_ENGINES):
        raise unknown("engine", text, (*ENGINES, DEFAULT_ENGINE, ALL_ENGINES))
    return name


def parse_module(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")) or text.endswith(".py"):
        raise InputError(f"{text!r} is not a module name; name it as `import` would")
    return text


def parse_checks(text: str) -> tuple[Check, ...]:
    """`all`, `none`, or names with commas between them."""
    names = _names(text)
    if not names:
        raise InputError("expected all, none, or the names of checks, such as values,backward")
    for name in names:
        refuse_transform(name, "name it in --probe-under, or in a matrix's `under`")
    return select_checks(names)


def parse_under(text: str) -> tuple[Transform, ...]:
    """`all`, `none`, or names with commas between them."""
    names = _names(text)
    if not names:
        raise InputError("expected all, none, or the names of transforms, such as compile,onnx")
    for name in names:
        refuse_check(name, "name it in --probe-checks, or in a matrix's `checks`")
    return select_transforms(names)


def refuse_transform(name: str, advice: str) -> None:
    """For a place that takes the name of a check."""
    if _is_accepted(name, parse_transform):
        raise InputError(f"{name!r} is a transform, not a check; {advice}")


def refuse_check(name: str, advice: str) -> None:
    """For a place that takes the name of a transform."""
    if _is_accepted(name, parse_check):
        raise InputError(f"{name!r} is a check, not a transform; {advice}")


def _is_accepted(name: str, parser: Callable[[str], object]) -> bool:
    try:
        parser(name)
    except InputError:
        return False
    return True


def _names(text: str) -> list[str]:
    names = (part.strip().strip("'\"").lower() for part in text.split(","))
    return [_SWITCHES.get(name, name) for name in names if name]


def parse_checks_option(texts: Sequence[str]) -> tuple[Check, ...]:
    """The values of a command's `--checks`, which can be repeated."""
    return UserText(",".join(",".join(texts).split()), "--checks").parse(parse_checks)


def parse_under_option(texts: Sequence[str]) -> tuple[Transform, ...]:
    """Likewise for `--under`, which has to name at least one."""
    typed = UserText(",".join(",".join(texts).split()), "--under")
    transforms = typed.parse(lambda text: select_transforms(_names(text)))
    if not transforms:
        raise typed.error("expected all, or the names of transforms, such as compile,onnx")
    return transforms


def checks_text(checks: Sequence[str]) -> str:
    """What a person would type for these checks."""
    if set(checks) == set(ALL_CHECKS):
        return "all"
    return ",".join(checks) or "none"


def under_text(transforms: Sequence[str]) -> str:
    """What a person would type for these transforms."""
    if set(transforms) == set(ALL_TRANSFORMS):
        return "all"
    return ",".join(transforms) or "none"


def check_format(node: Node | None) -> None:
    if node is not None and node.scalar() != FORMAT:
        raise node.error(f"format {node.value} is not known; this version reads format {FORMAT}")


def resolve_device(text: str, vendors: Sequence[str]) -> str:
    """`vendors` holds the name of the PrivateUse1 device, which only a worker can know."""
    name = text.strip()
    name = {"gpu": "cuda", "privateuseone": PRIVATE_USE}.get(name.lower(), name)
    known = {device.lower(): device for device in (*DEVICES, *vendors)}
    if name.lower() == PRIVATE_USE and vendors:
        return vendors[0]
    if name.lower() in known:
        return known[name.lower()]
    if re.fullmatch(r"\w+:\d+", name):
        kind = name.partition(":")[0]
        hint = "CUDA_VISIBLE_DEVICES" if kind.lower() == "cuda" else "its driver's settings"
        raise InputError(f"name the type of device, {kind}, and choose the card with {hint}")
    error = unknown("device", text, known.values())
    raise InputError(f"{error} (a vendor's device needs --probe-import)")


def resolve_key(text: str, vendors: Sequence[str]) -> Key:
    key = parse_key(text, vendors)
    if key.device == PRIVATE_USE and vendors:
        return key.on(vendors[0])
    return key


@dataclass(frozen=True)
class UserText:
    """A name that can only be checked once torch is imported, and where it was typed."""

    text: str
    where: str = field(default="", compare=False)

    def error(self, cause: object) -> InputError:
        return InputError(f"{self.where}: {cause}" if self.where else str(cause))

    def parse(self, parser: Callable[[str], T]) -> T:
        try:
            return parser(self.text)
        except InputError as error:
            raise self.error(error) from None


# Each of these takes the node of a field that may have been left out.


def parsed(node: Node | None, parser: Callable[[str], T]) -> T | None:
    if node is None:
        return None
    return node.parse(parser)


def parsed_words(node: Node | None, parser: Callable[[str], T]) -> tuple[T, ...]:
    if node is None:
        return ()
    return tuple(word.parse(parser) for word in node.words())


def typed_words(node: Node | None, parser: Callable[[str], str] = str) -> tuple[UserText, ...]:
    if node is None:
        return ()
    return tuple(UserText(word.parse(parser), word.where) for word in node.words())
