"""One spelling for each value, however it was written."""

import hashlib
import json
import re

import numpy as np

Value = bool | int | float | str


def typed(text: str) -> Value:
    if re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        return int(text)
    if re.fullmatch(r"[+-]?[0-9]+\.[0-9]+", text):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def value_text(value: object) -> str:
    """One spelling for a field's value: 12, 12.0 and "12" are the same, as are True and 1."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def digest(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
