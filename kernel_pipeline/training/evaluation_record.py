"""The record of picks that were scored on a table of timings."""

from pydantic import BaseModel

BASELINE = "baseline"
ORACLE = "oracle"


class Regression(BaseModel, defer_build=True):
    """A problem on which a pick is slower than the one that it is set against."""

    problem: str
    weight: float
    kernel: str
    ms: float | None
    """The time of one call. None if the pick fails, or there is none."""
    against_kernel: str
    against_ms: float
    lost_ms: float | None
    """The time lost over all calls."""


class Untimed(BaseModel, defer_build=True):
    problem: str
    kernel: str | None
    """None if a baseline names none."""


class Result(BaseModel, defer_build=True):
    """One version's picks, or the header's, or the baseline's."""

    name: str
    efficiency_mean: float | None
    """None if too few of its picks have a result."""
    efficiency_p10: float | None
    total_ms: float | None
    """The weighted time, over the problems on which the pick has one."""
    untimed: int
    """Picks that the table has no result for. They are in no figure."""
    failed: int
    """Picks that fail, and problems with none. They count 0, and are in no time."""
    oracle_ms: float
    """The oracle's weighted time, over the same problems as `total_ms`."""
    efficiency_interval: tuple[float, float] | None
    in_training: int | None
    against: str
    """The baseline, else the first version, else the oracle. What follows is set against it."""
    compared: int
    """The problems on which both have a time."""
    against_ms: float
    saved_ms: float
    speedup: float | None
    """None against the oracle."""
    speedup_interval: tuple[float, float] | None
    slower: int
    regressions: list[Regression]
    left_out_share: float
    """The share of the oracle's time that is of the problems which `total_ms` leaves out."""
    compared_share: float
    """The share of the oracle's time that is of the `compared` problems."""
    untimed_picks: list[Untimed]
    """The few untimed picks whose problems take longest."""

    @property
    def share_of_best_time(self) -> float | None:
        return self.oracle_ms / self.total_ms if self.total_ms else None


class Scores(BaseModel, defer_build=True):
    problems: int
    oracle_ms: float
    results: list[Result]

    def named(self, name: str) -> Result | None:
        return next((result for result in self.results if result.name == name), None)


class EvaluationRecord(Scores):
    model: str
    in_training: int | None
    """The problems that any of the versions was trained on. None if that is not known."""
    unseen: Scores | None
    """The scores on the problems that no version was trained on."""
    partial: bool
    """The oracle is only the best of some of the kernels."""
    notes: list[str] = []
    models: list["EvaluationRecord"] = []
    """Each model's own, where this is the total of several."""


class Comparison(BaseModel, defer_build=True):
    """A model's versions on the workspace's workload, and against its baseline."""

    inputs_digest: str
    held_out: EvaluationRecord | None = None
    """Each pick comes from a model that never saw the problem."""
    served: EvaluationRecord | None = None
    """The scores of what `select` gives, measured winners included. None without a workload."""
    problems: int = 0
    """The number of the workload's problems that are for this model."""
    calls_measured: float | None = None
    """The share of their calls that are of problems with timings."""
    baselines: list[str] = []
    """The entries of the setting that apply to this model."""
    error: str | None = None
    """Why the comparison cannot be made. A comparison with an error is never stored."""

    @property
    def main(self) -> EvaluationRecord | None:
        """The scores on the workload's shapes, which will run, or else the held-out ones."""
        return self.served or self.held_out

    def of_version(self, number: int | None) -> Result | None:
        return self.main.named(f"version {number}") if self.main else None

    def of_one_version(self, number: int) -> "Comparison":
        """Leaves the other versions out."""

        def narrowed(evaluation: EvaluationRecord | None) -> EvaluationRecord | None:
            if evaluation is None:
                return None
            results = [
                result
                for result in evaluation.results
                if result.name in (f"version {number}", BASELINE)
            ]
            return evaluation.model_copy(update={"results": results, "unseen": None})

        return self.model_copy(
            update={"held_out": narrowed(self.held_out), "served": narrowed(self.served)}
        )
