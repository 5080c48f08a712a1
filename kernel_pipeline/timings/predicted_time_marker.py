"""Marks the times that an export predicted, so that they are never learned as measurements.

The libraries' files have no room for a remark, and a library may add measured rows to an export.
So each predicted time carries the marker itself: five digits, and then always the same seven.
Rounding removes that, so a cell beside the time carries a second marker.

A pick that was measured has one digit more. It is no new measurement, but no guess may replace it.
"""

from decimal import Decimal

import numpy as np
import pandas as pd

from kernel_pipeline.timings import cells

_DIGITS = 5
MARK = "0027182"
_OF_MEASURED = MARK + "1"
PREDICTED_SIZE = r"0[0-9]+"
_NOTHING = r"(?i)|nan|na|n/a|#n/a|null|none|0*[.,]?0*"


def predicted_text(time: float, *, was_timed: bool = False) -> str:
    """Spells an exported time, in any unit, with the mark."""
    mantissa, exponent = f"{time:.{_DIGITS - 1}e}".split("e")
    return format(Decimal(f"{mantissa}{_OF_MEASURED if was_timed else MARK}e{exponent}"), "f")


def is_guess(time: str) -> bool:
    """Returns whether a file's time is that of an exported pick which was never timed."""
    digits = time.replace(".", "")
    return MARK in digits and _OF_MEASURED not in digits


def predicted_size(size: int) -> str:
    """Spells the workspace of a predicted find-db entry, with a zero that MIOpen reads past."""
    return f"0{size}"


def _tails(times: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        scaled = times / 10 ** (np.floor(np.log10(times)) - _DIGITS + 1)
        return scaled - np.floor(scaled)


def may_be_predicted(times: np.ndarray) -> np.ndarray:
    return np.abs(_tails(times) - float(f"0.{MARK}")) < 1e-4


def are_predicted(times: np.ndarray) -> np.ndarray:
    if not may_be_predicted(times).any():
        return np.zeros(len(times), bool)
    tails = _tails(times)
    intact, *cut_short = (
        np.abs(tails - round(float(f"0.{MARK}"), digits)) < 1e-9 for digits in (7, 6, 5, 4)
    )
    intact |= np.abs(tails - float(f"0.{_OF_MEASURED}")) < 1e-9
    # A spreadsheet keeps about ten digits. A measured time may end so by chance, but few do.
    likely = np.any(cut_short, axis=0)
    return intact | (likely & (likely.sum() > max(1, np.isfinite(tails).sum() / 10)))


def has_no_figure(column: pd.Series) -> np.ndarray:
    """Masks the empty cells, also where a program has filled them with zeros."""
    codes, text = cells.distinct_text(column)
    return text.str.strip().str.fullmatch(_NOTHING).to_numpy(bool)[codes]
