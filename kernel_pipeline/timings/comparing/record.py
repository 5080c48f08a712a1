"""What a comparison found. The fields are the keys of `compare --json`.

A ratio is the new time over the old.
"""

from typing import Literal

from pydantic import BaseModel

_OF_A_FAILURE = 1e9  # a ratio


class BestTimes(BaseModel, defer_build=True):
    """The change of each problem's fastest kernel, over all problems."""

    ratio: float
    interval: tuple[float, float] | None
    """What the noise allows, 95 times in 100. None if too little was timed to know the noise."""
    old_ms: float | None
    new_ms: float | None
    """The geometric mean, or the workload's total. None if the tables give only speeds."""
    calls: float | None = None
    """The share of the workload's calls to this model that were compared, if it is weighted."""

    def is_over(self, limit: float) -> bool:
        return _is_over(self.ratio, limit) and (self.interval is None or self.interval[0] > 1)


class Shift(BaseModel, defer_build=True):
    """A change that noise does not explain."""

    ratio: float
    """The median, on the problems where it shows."""
    problems: int
    of_problems: int
    where: str | None = None
    """A condition that holds on nearly all of those problems and few others, if there is one."""

    @property
    def is_systematic(self) -> bool:
        """A busy machine also slows all kernels on some problems, but chooses those by no rule."""
        return bool(self.where) or 2 * self.problems > self.of_problems


class KernelShift(Shift):
    kernel: str
    wins: int
    """The problems on which it was the fastest, in the old timings."""


class Failing(BaseModel, defer_build=True):
    """A kernel that no longer runs, or is no longer right, on some problems."""

    kernel: str
    problems: int
    wrong: int
    """How many of those are wrong results."""
    unsolved: int
    """On how many it took another kernel's place, and nothing runs now."""
    wins: int
    example: str

    @property
    def is_loss(self) -> bool:
        return bool(self.wins or self.unsolved)


class OneSide(BaseModel, defer_build=True):
    """What only one side has."""

    problems: int
    kernels: list[str]
    pairs: int
    """All its pairs that the other side lacks, with those of these problems and kernels."""


class ProblemChange(BaseModel, defer_build=True):
    problem: str
    ratio: float
    old_kernel: str
    new_kernel: str
    old_ms: float | None
    new_ms: float | None
    confirmed: bool
    """False if one timing alone shows it, so that it may be a spike."""


class ModelChanges(BaseModel, defer_build=True):
    key: str
    problems: int
    """Those with a time on both sides."""
    best: BestTimes | None
    slower: list[KernelShift]
    faster: list[KernelShift]
    now_failing: list[Failing]
    all_kernels: list[Shift]
    """What moved nearly all kernels alike. `slower` and `faster` have those that moved further."""
    pairs: int
    kernels: int
    now_working: int
    """The pairs that failed, and now run."""
    only_old: OneSide
    only_new: OneSide
    noise: float | None
    """The standard deviation of a typical pair's ratio."""
    noise_from: Literal["repeats", "scatter"] | None
    changed_problems: list[ProblemChange]
    """Those whose best time moved most, each way."""
    notes: list[str] = []

    def over(self, limit: float) -> list[BestTimes | Shift | Failing]:
        """Lists what is slower by more than a share. A winner that fails is slower by any."""
        general = [shift for shift in self.all_kernels if shift.is_systematic]
        winners = [shift for shift in self.slower if shift.wins]
        return [
            *([self.best] if self.best and self.best.is_over(limit) else []),
            *(shift for shift in (*general, *winners) if _is_over(shift.ratio, limit)),
            *(failing for failing in self.now_failing if failing.is_loss),
        ]

    def is_worse_than(self, earlier: "ModelChanges", limit: float) -> bool:
        """Whether something is over the limit that was not before, or has grown by the limit."""
        before = earlier._ratios_over(limit / 2)
        return any(
            _is_over(ratio / before.get(subject, 1), limit)
            for subject, ratio in self._ratios_over(limit).items()
        )

    def _ratios_over(self, limit: float) -> dict[tuple[type, str], float]:
        return {
            (type(cause), getattr(cause, "kernel", "")): getattr(cause, "ratio", _OF_A_FAILURE)
            for cause in self.over(limit)
        }


class Total(BaseModel, defer_build=True):
    """A workload's time over all models."""

    ratio: float
    old_ms: float
    new_ms: float


class Changes(BaseModel, defer_build=True):
    old: str
    new: str
    models: list[ModelChanges]
    total: Total | None = None
    only_old: list[str]
    only_new: list[str]
    """The model keys that only one side has."""
    limit: float | None = None
    over_limit: list[str] = []
    """The keys of the models that are slower by more than the limit."""


def _is_over(ratio: float, limit: float) -> bool:
    return round(ratio - 1, 9) > limit
