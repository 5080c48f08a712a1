"""The record of a hardware validation."""

from datetime import datetime
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, model_validator

from kernel_pipeline.common.text import efficiency_text
from kernel_pipeline.measure.results import (
    ENOUGH_PROBLEMS,
    Drift,
    Grade,
    ProblemResult,
    Status,
    fatal_reason,
)
from kernel_pipeline.runtime.plurals import counted

Sample = Literal["held_out", "training", "fresh"]


class Validation(BaseModel, defer_build=True):
    key: str
    version: int
    time: datetime
    sample: Sample
    device: str
    status: Status
    reason: str | None = None
    problems: int = 0
    efficiency_mean: float | None = None
    interval: tuple[float, float] | None = None
    """95%, over the choice of problems and the noise of the timings."""
    noise_floor: float | None = None
    grade: Grade | None = None
    unclear: bool = False
    failed_picks: dict[str, int] = {}
    drift: Drift | None = None
    method: str | None = None
    cards: list[str] = []
    driver_version: str | None = None
    toolchain: str | None = None
    results: list[ProblemResult] = []
    timed_rivals: bool = False
    """Most picks met other kernels than a recorded oracle, which may be false."""
    needs_repeating: bool = False
    """It was made with fewer checks than a validation has now, so a pass is due again."""
    pass_mark: float | None = None
    spot_check: bool = False
    """Too few problems were graded for the mean to decide anything."""
    reduced: bool = False
    """A person asked for a smaller or easier sample, so the usual validation is still due."""
    partial: bool = False
    """Each oracle was only the best of the kernels that had been timed on its problem."""
    lacks_kernels: bool = False
    """The model knows only a part of its family, so even a fresh sample is partial."""
    unchecked: bool = False
    """No output was checked, so a kernel that is fast and wrong would pass."""
    of_other_sources: bool = False
    """The family's sources have changed since the version's timings were taken."""
    feedback: str | None = None
    """The drop, in the inbox, that lists the pairs that failed."""
    left_out: list[str] = []
    """Notes on the recorded problems that the family may not run, and so were not sampled."""
    from_workload: int = 0
    """How many of the first `results` are of the workspace's workload."""

    @model_validator(mode="after")
    def _withhold_if_partial(self) -> Self:
        if self.partial:
            self._withhold_praise()
        return self

    def mark_partial(self) -> None:
        """Notes that the model knows only a part of its family."""
        self.lacks_kernels = True
        self.partial = self.efficiency_mean is not None
        self._withhold_praise()

    def _withhold_praise(self) -> None:
        """Drops every grade but a failure, the only one that an upper bound can show."""
        graded: list[Validation | ProblemResult] = [self, *self.results]
        for record in graded:
            if record.grade != "failed":
                record.grade = None

    @property
    def is_fatal(self) -> bool:
        return fatal_reason(self.results) is not None

    @property
    def is_conclusive(self) -> bool:
        """Returns whether it may promote, roll back, or stop an export."""
        if self.status == "failed":
            return self.is_fatal or not self.spot_check
        return self.status == "passed" and not self.spot_check and self.sample != "training"

    @property
    def is_conclusive_failure(self) -> bool:
        return self.status == "failed" and self.is_conclusive

    def would_pass(self, pass_mark: float) -> bool:
        """Returns whether its timings meet a pass mark, which may not be the one of its day."""
        return not self.is_fatal and (self.efficiency_mean or 0) >= pass_mark

    def has_slow_picks(self, pass_mark: float) -> bool:
        """Returns whether it falls short of a pass mark, a fatal failure aside."""
        if not self.is_fatal:
            return not self.would_pass(pass_mark)
        ran = [r.efficiency for r in self.results if r.efficiency and not r.pick.failure_kind]
        return len(ran) >= ENOUGH_PROBLEMS and bool(np.mean(ran) < pass_mark)

    @property
    def decides_nothing(self) -> bool:
        return self.spot_check and not self.is_fatal

    def summary(self) -> str:
        if self.efficiency_mean is None:
            return f"{self.status.replace('_', ' ')}: {self.reason}"
        problems = counted(self.problems, f"{self.sample.replace('_', '-')} problem")
        mean = efficiency_text(self.efficiency_mean, self.partial)
        figure = f"{mean} of the oracle over {problems}"
        if self.status == "passed" and not self.timed_rivals:
            figure += ", with no rivals timed"
        if self.unchecked:
            figure += ", with outputs not checked"
        if self.is_fatal:
            return f"failed on {self.device}: {self.reason}; {figure}"
        if self.spot_check:
            return f"{self.status} a spot check on {self.device}: {figure}, too few for a verdict"
        doubt = ", though another sample could change the grade" if self.unclear else ""
        if self.status == "failed":
            return f"failed on {self.device}: {figure}, below the pass mark{doubt}"
        grade = f" ({self.grade}{doubt})" if self.grade and self.timed_rivals else ""
        return f"{self.status} on {self.device}: {figure}{grade}"

    def remedy(self) -> str:
        """Says how to get a version that answers, after this one failed."""
        if self.is_fatal:
            return "`kernel-pipeline run` trains a version without what failed"
        return "`sweep` this device and `run`, or `rollback` to another version"
