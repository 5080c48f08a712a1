"""What earlier timings, and the model in service, expect of a new drop's pairs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernel_pipeline.common.settings import PromotionSettings
from kernel_pipeline.common.text import counted
from kernel_pipeline.pipeline.evaluation.picks import served_kernels
from kernel_pipeline.pipeline.own_workload import own_calls
from kernel_pipeline.runtime.features import Pairs
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.frames import chunks, columns_of
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.cross_validation import standard_error
from kernel_pipeline.training.evaluation import times_of
from kernel_pipeline.training.train import Trained
from kernel_pipeline.workspace.models import load_selector
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.workspace.workspace import Workspace

ENOUGH_TO_TRUST = 20
LEAST_PROBLEMS = 8


def predicted_log_ms(own: TrainingSet, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Gives the model's time for each pair, and whether the problem is within its range.

    The time is infinite where it would not propose the kernel, and NaN where it does not know the
    kernel or the problem's fields.
    """
    features = model.features
    log_ms = np.full(len(own.pairs), np.nan)
    table = own.problems.reindex(columns=features.problem_columns).fillna(features.op.defaults)
    fields = columns_of(table, features.text_columns)
    if any((v.dtype == object) != (name in features.text_columns) for name, v in fields.items()):
        return log_ms, np.zeros(len(own.pairs), bool)
    theirs = np.full(len(own.kernels) + 1, -1)
    theirs[own.find_kernels(model.kernels.names)] = np.arange(len(model.kernels))
    problems = features.problems(fields)
    kernels = features.kernels(model.kernels)
    for rows in chunks(np.flatnonzero(theirs[own.kernel] >= 0)):
        pairs = Pairs(features, problems, kernels, own.problem[rows], theirs[own.kernel[rows]])
        found = model.assess(pairs)
        log_ms[rows] = np.where(found.excluded, np.inf, found.log_ms)
    return log_ms, model.domain.contains(fields, features.op)[own.problem]


def is_worse(new: np.ndarray, old: np.ndarray, limits: PromotionSettings) -> bool:
    """Tells whether the new picks lose more than noise explains or the cap, or fail more."""
    gain = new - old
    noise = max(limits.least_loss, limits.standard_errors * standard_error(gain))
    # Large losses widen the standard error themselves, so it needs a cap, and failures a count.
    broken = ((new == 0) & (old > 0)).sum()
    mended = ((new > 0) & (old == 0)).sum()
    fails_more = broken - mended > 2 * np.sqrt(broken + mended)
    return bool(-gain.mean() > min(noise, most_loss(len(gain), limits)) or fails_more)


def most_loss(problems: float, limits: PromotionSettings) -> float:
    """Caps the tolerated loss. Among very few problems, one poor pick must not decide."""
    return max(limits.most_loss, 0.5 / problems)


def paired(new: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keeps the problems on which both have a result."""
    both = np.isfinite(new + old)
    return new[both], old[both]


def in_words(outcome: str, number: int, new: np.ndarray, old: np.ndarray) -> str:
    failures = [int((each == 0).sum()) for each in (new, old)]
    ours, theirs = failures
    failed = f"; {counted(ours, 'pick', 'fails')} against {theirs}" if ours or theirs else ""
    return (
        f"{outcome} than version {number}: {new.mean():.1%} against {old.mean():.1%} on"
        f" {counted(len(new), 'problem')}, by today's timings{failed}"
    )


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


def on_workload(
    workspace: Workspace, data: TrainingSet, trained: Trained, champion: Version
) -> OnWorkload | None:
    """Gives None unless some of the workload's problems were measured for this model."""
    workload = own_calls(workspace, trained.model.reader())
    if workload is None:
        return None
    calls = workload.counts_of(data.problems.index.to_numpy()) * (data.timed_count > 0)
    if not len(rows := np.flatnonzero(calls)):
        return None

    def served(selector: Selector) -> np.ndarray:
        efficiency = np.full(len(calls), np.nan)
        ms = times_of(data, rows, served_kernels(selector, data, rows))
        efficiency[rows] = data.best_ms()[rows] / ms
        return efficiency

    new = Selector(trained.model, champion.info())  # it has no record yet, and a pick needs none
    old = load_selector(workspace, champion)
    return OnWorkload(calls, served(new), served(old), trained.shortlisted)
