"""Finds the rows that an export wrote, by marks that outlast the rounding of their times."""

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.column_names import letters
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.predicted import are_predicted

_NOTHING = r"(?i)|nan|na|n/a|#n/a|null|none|0*[.,]?0*"


def has_no_figure(column: pd.Series) -> np.ndarray:
    """Marks the empty cells, also where a program has filled them with zeros."""
    codes, text = cells.distinct_text(column)
    return text.str.strip().str.fullmatch(_NOTHING).to_numpy(bool)[codes]


def exported_rows(rows: pd.DataFrame) -> np.ndarray:
    """Marks an export's rows in any table with AITER's columns.

    AITER's tuners write TFLOPS, bandwidth and error together, and an export only the first.
    """
    named = {letters(name): column for name, column in rows.items()}
    found = np.zeros(len(rows), bool)
    if {"us", "splitk", "kernelname"} <= named.keys():
        found |= are_predicted(cells.numbers(named["us"])[0])
    if {"us", "tflops", "bw", "errratio"} <= named.keys():
        is_unmeasured = has_no_figure(named["bw"]) & has_no_figure(named["errratio"])
        is_rate = ~has_no_figure(named["tflops"]) | _rounds_to_no_rate(named)
        found |= is_unmeasured & is_rate
    return found


def _rounds_to_no_rate(named: dict[str, pd.Series]) -> np.ndarray:
    """Marks a rate of 0 beside an empty bandwidth, as an export writes for a tiny problem."""
    rate, bandwidth = (cells.numbers(named[name])[0] for name in ("tflops", "bw"))
    return (rate == 0) & np.isnan(bandwidth)
