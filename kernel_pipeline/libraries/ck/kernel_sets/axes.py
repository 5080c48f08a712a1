"""One key of a kernel set: a list or a range, counted without being expanded."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernel_pipeline.runtime.errors import PipelineError

_LARGEST = 2**31 - 1
_RANGE_KEYS = ("values", "min", "max", "step", "exclude")
_KINDS = {
    int: f"a whole number up to {_LARGEST}",
    bool: "true or false",
    str: "a word of letters, digits and _",
}


@dataclass(frozen=True)
class Axis:
    listed: Sequence[Any]
    excluded: frozenset[Any] = frozenset()

    def __len__(self) -> int:
        return len(self.listed) - sum(value in self.listed for value in self.excluded)

    def values(self, most: int | None = None) -> list[Any]:
        first = self.listed if most is None else self.listed[: most + len(self.excluded)]
        return [value for value in first if value not in self.excluded][:most]


def read_axis(given: Any, path: str, kind: type, allowed: Sequence[Any] = ()) -> Axis:
    """Reads `{"values": […]}`, `{"min", "max", "step"}`, a bare list or one value."""
    spec = given if isinstance(given, dict) else {"values": given}
    for key in spec:
        if key not in _RANGE_KEYS and not str(key).startswith("_"):
            raise PipelineError(f"{path}.{key}: unknown key; expected {', '.join(_RANGE_KEYS)}")
    excluded = frozenset(_listed(spec.get("exclude") or [], f"{path}.exclude", kind, ()))
    if "values" in spec:
        where = f"{path}.values" if isinstance(given, dict) else path
        axis = Axis(_listed(spec["values"], where, kind, allowed), excluded)
    else:
        axis = Axis(_range(spec, path, kind), excluded)
    if not len(axis):
        cause = "exclude leaves no value" if axis.listed else "there is no value"
        raise PipelineError(f"{path}: {cause}")
    if allowed:  # of a long range, so many values are enough to find a wrong one
        for value in axis.values(len(allowed) + 1):
            _one(value, path, kind, allowed)
    return axis


def _range(spec: dict[str, Any], path: str, kind: type) -> range:
    if kind is not int:
        raise PipelineError(f"{path}: needs `values`; only numbers take a range")
    for key in ("min", "max"):
        if key not in spec:
            raise PipelineError(f"{path}.{key}: missing; give `values`, or `min` and `max`")
    low, high, step = (_one(spec.get(k, 1), f"{path}.{k}", int, ()) for k in ("min", "max", "step"))
    if step < 1:
        raise PipelineError(f"{path}.step: must be at least 1, not {step}")
    if low > high:
        raise PipelineError(f"{path}.min: {low} is above max, {high}")
    return range(low, high + 1, step)


def _listed(given: Any, path: str, kind: type, allowed: Sequence[Any]) -> tuple[Any, ...]:
    if not isinstance(given, list):
        return (_one(given, path, kind, allowed),)
    values = (_one(value, f"{path}[{i}]", kind, allowed) for i, value in enumerate(given))
    return tuple(dict.fromkeys(values))


def _one(value: Any, path: str, kind: type, allowed: Sequence[Any]) -> Any:
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    elif kind is bool and not isinstance(value, list | dict):
        value = {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower(), value)
    sound = not isinstance(value, int) or abs(value) <= _LARGEST
    # Words end up in kernel names and in C++, so nothing else may pass.
    sound &= not isinstance(value, str) or bool(re.fullmatch(r"\w{1,64}", value, re.ASCII))
    if type(value) is not kind or not sound or (allowed and value not in allowed):
        expected = f"one of {', '.join(map(str, allowed))}" if allowed else _KINDS[kind]
        shown = json.dumps(value, default=str)[:60]
        raise PipelineError(f"{path}: expected {expected}, not {shown}")
    return value
