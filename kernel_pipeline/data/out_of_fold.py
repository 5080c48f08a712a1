"""A version's out-of-fold picks, and the problems that they were made for."""

from dataclasses import dataclass

import pandas as pd

TOP = 10
"""How many of each problem's picks are kept."""


@dataclass(frozen=True)
class OutOfFold:
    picks: pd.DataFrame
    problems: pd.DataFrame
    """Every training problem's fields, scored or not, indexed by id."""
    newest: pd.Index
    """The ids of the problems that this version's new drops added."""
