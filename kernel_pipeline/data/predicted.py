"""Tells the times that an export predicted from measured ones.

The libraries' files have no room for a remark, and a library may add measured rows to one of ours.
So each predicted time carries the mark itself: five digits, and then always the same seven.
"""

from decimal import Decimal

import numpy as np

_DIGITS = 5
_TAIL = "0027182"


def predicted_text(time: float) -> str:
    """Spells a predicted time, in any unit, with the mark."""
    mantissa, exponent = f"{time:.{_DIGITS - 1}e}".split("e")
    return format(Decimal(f"{mantissa}{_TAIL}e{exponent}"), "f")


def are_predicted(times: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        scaled = times / 10 ** (np.floor(np.log10(times)) - _DIGITS + 1)
        return np.abs(scaled % 1 - float(f"0.{_TAIL}")) < 1e-9
