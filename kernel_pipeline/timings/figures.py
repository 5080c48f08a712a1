"""The figures that a version is judged by, and the rules for when they are partial or too thin."""

from typing import NamedTuple

from pydantic import BaseModel

LEAST_SCORED = 10
"""With fewer scored problems than this, there is no figure."""
FEW_PROBLEMS = 30
"""With fewer scored problems than this, a figure is only rough."""
TOO_LITTLE_DATA = "too_little_data"
CUT_PICKS = "cut_picks"
BARRED_ORACLES = "barred_oracles"
NEARLY_COMPLETE = 0.99
"""With results for this share of the kernels that apply, a figure is not partial."""
LEAST_NOISE = 0.015
"""On an H200, a near winner's time moves by 1.1% (median) from one sweep to the next."""


def has_figure(scored: int) -> bool:
    """Whether this many scored problems are enough for a figure."""
    return scored >= LEAST_SCORED


def is_rough(scored: int) -> bool:
    """Whether this many scored problems give at best a rough figure."""
    return scored < FEW_PROBLEMS


def is_partial(missing: float, total: float) -> bool:
    """Whether a figure reads "at most", when its oracles miss this many of `total` candidates."""
    return bool(missing > (1 - NEARLY_COMPLETE) * total)


class Note(NamedTuple):
    """Something that a person should know of a version."""

    id: str
    text: str


class Slice(BaseModel, defer_build=True):
    """A quarter of the problems, by FLOPs or, with no FLOP count, by the oracle's time."""

    unit: str
    low: float
    high: float
    problems: int
    mean: float


class Metrics(BaseModel, defer_build=True):
    problems: int
    unscored: int = 0
    """Further held-out problems, whose pick has no result."""
    candidates: int
    """The median number of kernels tried on a problem."""
    mean: float
    interval: tuple[float, float] | None
    """The mean's 95% interval."""
    p10: float
    worst: float
    hit_rate: float
    failed_picks: int
    top_k: dict[int, float]
    slices: list[Slice]
    shortlist: int | None = None
    """The fewest kernels to time so that 9 problems in 10 reach 99% of the oracle."""
    speed_error_median: float | None = None
    speed_error_p90: float | None = None
