"""The results of timing picks on hardware, as a validation stores them. Quick to import."""

from typing import Literal

from pydantic import BaseModel

Grade = Literal["excellent", "good", "failed"]
Status = Literal["passed", "failed", "not_run"]
ENOUGH_PROBLEMS = 10
"""A validation that grades fewer is a spot check."""
WRONG_RESULT = "wrong result"
FATAL = (WRONG_RESULT, "crash", "timeout", "launch", "garbled reply")
"""A pick that fails in one of these ways fails the validation, whatever the mean."""


class Timed(BaseModel, defer_build=True):
    kernel: str
    latency_ms: float | None = None
    tflops: float | None = None
    recorded_ms: float | None = None
    failure_kind: str | None = None
    failure: str | None = None


class ProblemResult(BaseModel, defer_build=True):
    problem: str
    from_newest_drops: bool = False
    pick: Timed
    oracle: Timed
    served: Timed | None = None
    """What `select` gives on this problem, where that is a third kernel and it failed."""
    same_kernel: bool
    predicted_tflops: float | None = None
    predicted_ms: float | None = None
    efficiency: float | None = None
    interval: tuple[float, float] | None = None
    noise: float | None = None
    """How far the oracle's time was from its own second timing, as a share."""
    repeats: int = 0
    rivals: int = 0
    """The kernels other than the pick that were timed."""
    grade: Grade | None = None
    unclear: bool = False
    left_out: str | None = None
    """Why the problem is not in the mean."""

    def fatal_failure(self) -> str | None:
        for side in (self.pick, self.served):
            if side and side.failure_kind in FATAL:
                return f"{side.kernel} on {self.problem} ({side.failure_kind}: {side.failure})"
        return None


class Drift(BaseModel, defer_build=True):
    timings: int
    drifted: int
    slower: int | None = None
    median_ratio: float
    """Today's time over the recorded one."""
    stale: bool
    upsets: int = 0
    """The problems on which a rival clearly won, although the record has another oracle."""


def fatal_reason(results: list[ProblemResult]) -> str | None:
    """Names the first pick that fails a validation whatever its mean, if there is one."""
    failures = [failure for result in results if (failure := result.fatal_failure())]
    more = f", and {len(failures) - 1} more" if len(failures) > 1 else ""
    return f"it picks {failures[0]}{more}" if failures else None


def met_rivals(results: list[ProblemResult]) -> bool:
    """Returns whether most of the graded picks were timed against other kernels."""
    graded = [result for result in results if result.efficiency is not None]
    return 2 * sum(bool(result.rivals) for result in graded) > len(graded)
