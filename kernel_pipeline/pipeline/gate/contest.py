"""The evidence for the gate's rules: a new version beside the served one, by today's timings."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from kernel_pipeline.common.settings import AUTOMATIC, PromotionSettings
from kernel_pipeline.pipeline.evaluate import served_kernels
from kernel_pipeline.pipeline.related import related_models
from kernel_pipeline.pipeline.training_inputs import TrainingInputs
from kernel_pipeline.pipeline.workload import workload_for
from kernel_pipeline.runtime.code_hash import newest_revision
from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.runtime.features import Pairs
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.model_file import ModelFile
from kernel_pipeline.runtime.names import is_bare_index
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.figures import is_rough
from kernel_pipeline.timings.frames import chunks, columns_of
from kernel_pipeline.timings.scoring import (
    TOP,
    UNKNOWN,
    OutOfFold,
    first_pick_efficiency,
    folds_of,
    kernel_positions,
    score_picks,
)
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.cross_validation import cross_validate, method_to_serve
from kernel_pipeline.training.fit import Trainer, warm_started
from kernel_pipeline.workspace.models import ModelStore
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

LEAST_PROBLEMS = 8
"""The gate concludes nothing from fewer problems."""
ENOUGH_TO_TRUST = 20
"""A version that was scored on this many problems is a yardstick for new drops."""
PICK_COLUMNS = [f"pick_{place + 1}" for place in range(TOP)]


class PairPredictions(NamedTuple):
    """What a model expects of each pair of a training set."""

    log_ms: np.ndarray
    """Infinite where it would not propose the kernel. NaN for an unknown kernel or field."""
    in_range: np.ndarray
    """Whether the pair's problem is within the model's range."""


def predict(model: Model, data: TrainingSet, *, for_times: bool = False) -> PairPredictions:
    """Gives what the model ranks by or, `for_times`, what a timing should show."""
    if for_times:
        model = replace(model, predictor=model.predictor.for_times())
    features = model.features
    log_ms = np.full(len(data.pairs), np.nan)
    table = data.problems.reindex(columns=features.problem_columns).fillna(features.op.defaults)
    fields = columns_of(table, features.text_columns)
    if any((v.dtype == object) != (name in features.text_columns) for name, v in fields.items()):
        return PairPredictions(log_ms, np.zeros(len(data.pairs), bool))
    in_model = np.full(len(data.kernels) + 1, UNKNOWN)
    in_model[data.find_kernels(model.kernels.names)] = np.arange(len(model.kernels))
    problems = features.problems(fields)
    kernels = features.kernels(model.kernels)
    for rows in chunks(np.flatnonzero(in_model[data.kernel] >= 0)):
        pairs = Pairs(features, problems, kernels, data.problem[rows], in_model[data.kernel[rows]])
        assessment = model.assess(pairs)
        log_ms[rows] = np.where(assessment.excluded, np.inf, assessment.log_ms)
        if for_times:
            log_ms[rows] -= assessment.penalty
    return PairPredictions(log_ms, model.domain.contains(fields, features.op)[data.problem])


@dataclass(frozen=True)
class EarlierVersion:
    """A stored version, scored by today's timings.

    Each method returns an efficiency for every problem of `data`, or NaN where there is none.
    """

    version: Version
    model: Model
    held_out: OutOfFold
    data: TrainingSet

    @classmethod
    def read(cls, workspace: Workspace, number: int, data: TrainingSet) -> Self:
        store = workspace.model(str(data.about.key))
        version = store.version(number)
        return cls(version, store.read_model(version), store.out_of_fold(version), data)

    def first_picks(self) -> np.ndarray:
        """Scores its first held-out picks."""
        return self._rescored(self.held_out.picks[["pick_1"]])[:, 0]

    def first_timed_picks(self, *, with_shortlisted: bool = False) -> np.ndarray:
        """Scores its held-out picks. One that is retired, or has no result, yields to the next."""
        picks = self.held_out.all_picks if with_shortlisted else self.held_out.picks
        ranked = self._rescored(picks.filter([*PICK_COLUMNS, "first_known"]))
        efficiency = ranked[np.arange(len(ranked)), np.isnan(ranked).argmin(axis=1)]
        has_no_pick = self.data.problems.index.isin(picks.index[picks["pick_1"] < 0])
        return np.where(has_no_pick, 0, efficiency)

    def with_unseen(self, efficiency: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
        """Fills the gaps with the model's picks on problems that it was not trained on."""
        is_unseen = ~self.data.problems.index.isin(self.held_out.problems.index) & among
        if not is_unseen.any():
            return efficiency
        unseen = self.data.with_pairs(is_unseen[self.data.problem])
        picked = first_pick_efficiency(unseen, predict(self.model, unseen).log_ms)
        return np.where(np.isnan(efficiency), picked, efficiency)

    def _rescored(self, picks: pd.DataFrame) -> np.ndarray:
        """Scores columns of kernel positions in the model, with a row for each problem."""
        data = self.data
        kernels = picks.reindex(data.problems.index, fill_value=UNKNOWN).to_numpy(int)
        today = np.append(data.find_kernels(self.model.kernels.names), UNKNOWN)[kernels]
        return score_picks(data, np.arange(len(data.problems))[:, None], today).efficiency


@dataclass(frozen=True)
class Paired:
    """Two versions' efficiencies on the problems where both have a result."""

    new: np.ndarray
    old: np.ndarray

    @classmethod
    def of(cls, new: np.ndarray, old: np.ndarray) -> Self:
        both = np.isfinite(new + old)
        return cls(new[both], old[both])

    def __len__(self) -> int:
        return len(self.new)

    @property
    def loss(self) -> float:
        return float(self.old.mean() - self.new.mean())

    def is_worse(self, limits: PromotionSettings) -> bool:
        """Whether the new picks lose more than noise explains or the cap allows, or fail more."""
        gain = self.new - self.old
        noise = max(limits.least_loss, limits.standard_errors * standard_error(gain))
        # Large losses widen the standard error themselves, so it needs a cap, and failures a count.
        broken = ((self.new == 0) & (self.old > 0)).sum()
        repaired = ((self.new > 0) & (self.old == 0)).sum()
        fails_more = broken - repaired > 2 * np.sqrt(broken + repaired)
        return bool(-gain.mean() > min(noise, most_loss(len(gain), limits)) or fails_more)

    def describe(self, outcome: str, old_number: int) -> str:
        new_failures, old_failures = int((self.new == 0).sum()), int((self.old == 0).sum())
        text = (
            f"{outcome} than version {old_number}: {self.new.mean():.1%} against"
            f" {self.old.mean():.1%} on {counted(len(self), 'problem')}, by today's timings"
        )
        if new_failures or old_failures:
            text += f"; {counted(new_failures, 'pick', 'fails')} against {old_failures}"
        return text


def is_worse_in_time(
    new: np.ndarray, old: np.ndarray, best_ms: np.ndarray, limits: PromotionSettings
) -> bool:
    """Whether a loss is beyond noise or the cap, where each problem counts by its calls' time."""
    share = best_ms / best_ms.sum()
    gain = share @ (new - old)
    # A few heavy problems tell no more than a few problems do.
    count = 1 / (share @ share)
    variance = share**2 @ (new - old - gain) ** 2 * count / max(count - 1, 1e-9)
    noise = max(limits.least_loss, limits.standard_errors * np.sqrt(variance))
    cap = most_loss(count, limits)
    return bool(-gain > (min(noise, cap) if count >= 2 else cap))


def most_loss(problems: float, limits: PromotionSettings) -> float:
    """Caps the tolerated loss. Among very few problems, one poor pick must not decide."""
    return max(limits.most_loss, 0.5 / problems)


def standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.inf


class WorkloadOutcome(NamedTuple):
    is_worse: bool
    evidence: str


@dataclass(frozen=True)
class Contest:
    """A new version, and all that the rules ask about it. Each fact is worked out on demand."""

    workspace: Workspace
    inputs: TrainingInputs
    state: ModelState
    """The model's decisions as they stand after the training."""
    data: TrainingSet
    model: Model
    picks: pd.DataFrame
    """The new version's held-out picks."""
    shortlisted: pd.DataFrame
    """Its held-out picks where only a shortlist was timed."""

    @property
    def store(self) -> ModelStore:
        return self.workspace.model(self.state.key)

    @property
    def limits(self) -> PromotionSettings:
        return self.workspace.settings.promotion

    @cached_property
    def served(self) -> EarlierVersion:
        """The served version. Earlier rules deal with a missing or damaged one."""
        assert self.state.served_version
        return EarlierVersion.read(self.workspace, self.state.served_version, self.data)

    @cached_property
    def new_drops(self) -> list[DropRef]:
        known = {drop.id for drop in self.served.version.drops}
        return [drop for drop in self.inputs.drops if drop.id not in known]

    @cached_property
    def unproven_drops(self) -> list[DropRef]:
        """The new drops for which neither a person nor a validation vouches."""
        released = self.state.released
        return [drop for drop in self.new_drops if drop.id not in released and not drop.is_feedback]

    @cached_property
    def blamable_drops(self) -> list[DropRef]:
        """The unproven drops of which the training set has rows."""
        replaced = self.data.replaced(self.inputs.drops)
        return [drop for drop in self.unproven_drops if drop not in replaced]

    @property
    def has_new_settings(self) -> bool:
        return self.served.version.settings != self.inputs.settings.model_dump()

    @cached_property
    def is_edited(self) -> bool:
        """Whether the kernels' source has changed since the served version."""
        before = newest_revision(self.served.version.toolchains)
        return before is not None and before != newest_revision(self.data.about.quality.toolchains)

    @cached_property
    def is_renumbered(self) -> bool:
        return is_renumbered(self.served.version, self.served.model, self.data)

    @cached_property
    def efficiency(self) -> np.ndarray:
        """The new version's held-out efficiency on each problem, or NaN."""
        return self.picks["first_known_efficiency"].reindex(self.data.problems.index).to_numpy()

    @cached_property
    def against_served(self) -> Paired:
        """Both versions' efficiencies on problems that neither saw."""
        old = self.served.first_timed_picks()
        if is_rough(len(Paired.of(self.efficiency, old))):
            old = self.served.with_unseen(old)
        return Paired.of(self.efficiency, old)

    @cached_property
    def behind_best(self) -> Paired | None:
        """The comparison with the best version so far, if neither newer one has reached that."""
        number = self.served.version.behind
        move = self.state.last_move
        # A person's choice starts the count of small losses afresh.
        if not number or (move and move.by == "person"):
            return None
        try:
            best = EarlierVersion.read(self.workspace, number, self.data)
        except Damaged:
            return None
        paired = Paired.of(self.efficiency, best.first_timed_picks())
        return paired if len(paired) >= LEAST_PROBLEMS and paired.loss > 0 else None

    @cached_property
    def on_workload(self) -> WorkloadOutcome | None:
        """The comparison on the workspace's workload. None if none of its problems can tell."""
        data = self.data
        workload = workload_for(self.workspace, self.model.reader())
        if workload is None:
            return None
        calls = workload.counts_of(data.problems.index.to_numpy()) * (data.timed_count > 0)
        if not calls.any():
            return None
        best_ms = calls * np.where(calls > 0, data.best_ms(), 0)
        return self._slower_as_served(best_ms) or self._held_out_on_workload(best_ms)

    def _slower_as_served(self, best_ms: np.ndarray) -> WorkloadOutcome | None:
        """These very problems will run, so here no loss is put down to the choice of problems."""
        rows = np.flatnonzero(best_ms)

        def efficiency(selector: Selector) -> np.ndarray:
            kernels = kernel_positions(self.data, served_kernels(selector, self.data, rows))
            return score_picks(self.data, rows, kernels, assume_cut=False).efficiency

        # The new version has no record yet, and a pick needs none.
        new = efficiency(Selector(ModelFile(self.model, self.served.version.info())))
        old = efficiency(self.store.selector(self.served.version))
        ran = (old > 0) & np.isfinite(new)
        if broken := int((new[ran] == 0).sum()):
            return WorkloadOutcome(True, f"{counted(broken, 'problem')} would no longer run")
        new_ms, old_ms = ((best_ms[rows][ran] / share[ran]).sum() for share in (new, old))
        if new_ms > old_ms * (1 + self.limits.most_loss):
            longer = new_ms / old_ms - 1
            return WorkloadOutcome(True, f"as served, it would take {longer:.1%} longer")
        return None

    def _held_out_on_workload(self, best_ms: np.ndarray) -> WorkloadOutcome | None:
        tables = [table for table in (self.picks, self.shortlisted) if len(table)] or [self.picks]
        picks = pd.concat(tables)
        new = picks["first_known_efficiency"].reindex(self.data.problems.index).to_numpy()
        old = self.served.first_timed_picks(with_shortlisted=True)
        old = self.served.with_unseen(old, among=best_ms > 0)
        if not (both := np.isfinite(new + old) & (best_ms > 0)).any():
            return None
        new, old, best_ms = new[both], old[both], best_ms[both]
        evidence = (
            f"{np.average(new, weights=best_ms):.1%} against {np.average(old, weights=best_ms):.1%}"
            f" on {counted(len(new), 'held-out problem')}, weighted by their time"
        )
        return WorkloadOutcome(is_worse_in_time(new, old, best_ms, self.limits), evidence)

    def picks_under_old_settings(self) -> pd.DataFrame:
        """Cross-validates today's data under the served version's settings."""
        old = {"start_from": AUTOMATIC} | self.served.version.settings
        settings = self.inputs.settings.model_copy(update=old)
        related = related_models(self.workspace, self.data, settings)
        trainer = warm_started(Trainer(self.data, settings), related)
        tables = cross_validate(trainer, folds_of(self.data, settings.folds))
        return tables[method_to_serve(tables)]


def is_renumbered(version: Version, model: Model, data: TrainingSet) -> bool:
    """Whether a version's kernels are indices into another build than the data's."""
    newest = next(reversed(data.about.quality.toolchains), None)
    return newest != version.newest_toolchain and any(map(is_bare_index, model.kernels.names))
