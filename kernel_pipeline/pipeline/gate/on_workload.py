"""The gate's comparison of two versions on the workspace's workload."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernel_pipeline.common.settings import PromotionSettings
from kernel_pipeline.common.text import counted
from kernel_pipeline.pipeline.gate.paired import most_loss
from kernel_pipeline.timings.training_set import TrainingSet


@dataclass(frozen=True)
class OnWorkload:
    """Each array has an entry for every problem of the new training set."""

    calls: np.ndarray
    served_new: np.ndarray
    served_old: np.ndarray
    """The efficiency of what `select` gives, by today's timings. NaN where it has none."""
    shortlisted: pd.DataFrame
    """The new version's out-of-fold picks where only a shortlist was timed."""

    def judge(
        self, data: TrainingSet, picks: pd.DataFrame, old: np.ndarray, limits: PromotionSettings
    ) -> tuple[bool, str]:
        """Tells whether the new version is worse, as served or as held out, and words why.

        `picks` are its out-of-fold picks, and `old` the efficiency of the other version's.
        """
        best_ms = self.calls * np.where(self.calls > 0, data.best_ms(), 0)
        if why := self._slower_as_served(best_ms, limits):
            return True, why
        tables = [each for each in (picks, self.shortlisted) if len(each)] or [picks]
        new = pd.concat(tables)["first_known_efficiency"].reindex(data.problems.index).to_numpy()
        if not (both := np.isfinite(new + old) & (best_ms > 0)).any():
            return False, ""
        new, old, best_ms = new[both], old[both], best_ms[both]
        figures = (
            f" on the workload: {np.average(new, weights=best_ms):.1%} against"
            f" {np.average(old, weights=best_ms):.1%} on {counted(len(new), 'held-out problem')},"
            " weighted by their time"
        )
        return is_worse_in_time(new, old, best_ms, limits), figures

    def _slower_as_served(self, best_ms: np.ndarray, limits: PromotionSettings) -> str | None:
        """These very problems will run, so here no loss is put down to the choice of problems."""
        ran = (self.served_old > 0) & np.isfinite(self.served_new) & (best_ms > 0)
        if broken := int((self.served_new[ran] == 0).sum()):
            return f" on the workload: {counted(broken, 'problem')} would no longer run"
        new, old = ((best_ms[ran] / each[ran]).sum() for each in (self.served_new, self.served_old))
        if new > old * (1 + limits.most_loss):
            return f" on the workload: as served, it would take {new / old - 1:.1%} longer"
        return None


def is_worse_in_time(
    new: np.ndarray, old: np.ndarray, best_ms: np.ndarray, limits: PromotionSettings
) -> bool:
    """Tells of a loss beyond noise or the cap, where each problem counts by its calls' time."""
    share = best_ms / best_ms.sum()
    gain = share @ (new - old)
    # A few heavy problems tell no more than a few problems do.
    count = 1 / (share @ share)
    variance = share**2 @ (new - old - gain) ** 2 * count / max(count - 1, 1e-9)
    noise = max(limits.least_loss, limits.standard_errors * np.sqrt(variance))
    cap = most_loss(count, limits)
    return bool(-gain > (min(noise, cap) if count >= 2 else cap))
