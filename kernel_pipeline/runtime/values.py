"""Parses single values, formats each in one way, and digests them."""

import hashlib
import json
import re
from enum import Enum
from typing import Any

import numpy as np

Value = bool | int | float | str
MISSING = frozenset({"", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "-nan", "null", "none"})
"""What people and spreadsheets write for no value, in lower case."""
_FLOATS = (float, np.floating)
_FLAGS = (bool, np.bool_)
_SEPARATOR = "[ \u00a0\u202f'’_,]"
_GROUPED = re.compile(rf"[+-]?[1-9][0-9]{{0,2}}({_SEPARATOR}[0-9]{{3}})+(\.[0-9]*)?")


def typed(text: str) -> Value:
    """Returns the integer, decimal or flag that the text spells, or else the text."""
    if re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        return int(text)
    if re.fullmatch(r"[+-]?[0-9]+\.[0-9]+", text):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def typed_setting(text: str) -> Value:
    """Extends `typed` to 1e-05, which in a kernel's name need not be a number."""
    is_scientific = re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?[eE][+-][0-9]{1,2}", text)
    return float(text) if is_scientific else typed(text)


def parse_number(text: str) -> float:
    """Reads a number as a spreadsheet may write it: NaN for none, and ValueError for a word."""
    text = text.strip().removeprefix("'").replace("−", "-")
    if text.lower() in MISSING:
        return np.nan
    return float(re.sub(_SEPARATOR, "", text) if _GROUPED.fullmatch(text) else text)


def is_missing(value: object) -> bool:
    """Returns whether a value is None, NaN, or one of pandas' marks for a gap."""
    if isinstance(value, _FLOATS):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def value_text(value: object) -> str:
    """Spells a field's value: 12, 12.0 and "12" are the same, as are True and 1."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, _FLAGS):
        return str(int(value))
    if isinstance(value, _FLOATS) and float(value).is_integer():
        return str(int(value))
    return str(value)


def digest(*parts: object) -> str:
    """Returns a short, stable name for JSON-like values."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def plain_value(value: Any) -> Value | None:
    """Turns an argument into a number or a text that is the same in every process."""
    if isinstance(value, Enum) or type(value).__name__ == "constexpr":
        return plain_value(value.value)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return "x".join(str(plain_value(item)) for item in value)
    if hasattr(value, "shape"):
        return plain_value(tuple(value.shape))
    return str(getattr(value, "__name__", value))
