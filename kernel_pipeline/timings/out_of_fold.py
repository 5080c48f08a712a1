"""A version's out-of-fold picks, and the problems that they were made for."""

from dataclasses import dataclass, field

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
    shortlisted: pd.DataFrame = field(default_factory=pd.DataFrame)
    """As `picks`, for the problems on which only a shortlist was timed. They are in no figure."""

    @property
    def all_picks(self) -> pd.DataFrame:
        return pd.concat([self.picks, self.shortlisted]) if len(self.shortlisted) else self.picks
