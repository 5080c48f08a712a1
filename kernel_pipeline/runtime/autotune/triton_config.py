"""Triton's configurations, tuning keys and version, as plain values. It imports no Triton."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..column_names import is_reserved
from ..dtypes import canonical_dtype
from ..ops import op_by_columns
from ..values import Value, plain_value

MIXED_DTYPES = "dtypes"
NOT_LAUNCHED = "it could not be compiled or launched"


def release_of(version: str) -> tuple[int, ...]:
    """Reads the major and minor number of `triton.__version__`."""
    return tuple(map(int, re.findall("[0-9]+", version)[:2]))


def parameters_of(config: Mapping[str, Any]) -> dict[str, Value]:
    """Returns the parameters that are set in the attributes of a `triton.Config`."""
    attributes = {**config, **config["kwargs"]}
    if attributes.get("num_ctas") == 1:
        del attributes["num_ctas"]
    return fields_of({n: v for n, v in attributes.items() if n not in ("kwargs", "pre_hook")})


def problem_of(key: Mapping[str, Any], dtypes: Sequence[str]) -> dict[str, Value]:
    """Returns the problem of a call. A model is for one dtype, so any mix of them is a field."""
    fields = fields_of(key)
    if len(set(dtypes)) > 1 or not fields:
        fields[MIXED_DTYPES] = "-".join(dtypes) or "absent"
    return fields


def dtypes_of(dtypes: Iterable[object]) -> list[str]:
    return [canonical_dtype(str(dtype)) for dtype in dtypes]


def main_dtype(dtypes: Sequence[str]) -> str | None:
    """Names a call's dtype: that of its first floating-point tensor, or else of its first."""
    floating = (dtype for dtype in dtypes if not dtype.startswith(("int", "uint", "bool")))
    return next(floating, dtypes[0] if dtypes else None)


def unnamed_key(place: int) -> str:
    """Names a key's value where, as in Triton's cache, only its place is known."""
    return f"key_{place}"


def is_unnamed_key(field: str) -> bool:
    return bool(re.fullmatch(r"key_[0-9]+", field))


def impossible_fields(problem: Mapping[str, Value]) -> list[str]:
    """Finds the sizes that no drop may hold, such as the M of 0 in an empty batch."""
    names = {name.lower(): name for name in problem}
    op = op_by_columns("", names)
    sizes = ((field, problem[names[field]]) for field in op.fields if field in names)
    return [
        names[field]
        for field, value in sizes
        if isinstance(value, int | float) and value < op.least(field)
    ]


def fields_of(values: Mapping[str, Any]) -> dict[str, Value]:
    """Makes each argument a plain value, under a name that has no other meaning in a drop."""
    plain = ((name, plain_value(value)) for name, value in values.items())
    return {f"arg_{n}" if is_reserved(n) else n: v for n, v in plain if v is not None}
