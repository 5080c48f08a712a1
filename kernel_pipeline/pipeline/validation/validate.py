"""Builds a model's picks and their rivals, and times them on the attached device."""

from collections.abc import Callable, Collection, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.common.settings import ValidationSettings
from kernel_pipeline.measure.comparison import PickComparison, PickTrial, confirmed_drift
from kernel_pipeline.measure.grading import HardwareVerdict, device_fault, verdict_of
from kernel_pipeline.measure.local_devices import LocalDevice, find_matching
from kernel_pipeline.measure.results import (
    ENOUGH_PROBLEMS,
    WRONG_RESULT,
    Drift,
    ProblemResult,
    fatal_reason,
    met_rivals,
)
from kernel_pipeline.measure.runner import Kernel, Runner, map_on_runners
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.notify import notify
from kernel_pipeline.pipeline.promotion import apply_verdict
from kernel_pipeline.pipeline.targets import target_of
from kernel_pipeline.pipeline.validation.follow_up import failed_pairs
from kernel_pipeline.pipeline.validation.sampling import (
    fresh_trials,
    record_probes,
    recorded_trials,
    workload_trials,
)
from kernel_pipeline.pipeline.workload import workload_for
from kernel_pipeline.runtime.code_hash import newest_revision, revision_in
from kernel_pipeline.runtime.errors import PipelineError, WrongCall
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.scoring import OutOfFold
from kernel_pipeline.workspace.feedback import Feedback, read_feedback, write_feedback
from kernel_pipeline.workspace.state import Decision
from kernel_pipeline.workspace.validation_record import Sample, Validation
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

_POOR_PICKS = 0.02  # a tail that twenty problems mostly miss, and that still moves the mean
_WIDEST_INTERVAL = 0.1  # of one problem: a poor grade may be certain, and its size still noise


def validate(
    workspace: Workspace,
    key: str,
    observer: Observer,
    *,
    version: int | None = None,
    sample: Sample | None = None,
    problems: int | None = None,
) -> tuple[Validation, Decision | None]:
    """Validates a version and acts on the verdict: by default the one that waits, or serves."""
    settings = workspace.settings.validation
    store = workspace.model(key)
    record = store.choose_version(version or store.state().to_validate)
    selector = store.selector(record)
    out_of_fold = store.out_of_fold(record)
    sample = sample or settings.sample
    is_smaller = (problems or settings.problems) < settings.problems
    is_easier = sample == "training" and settings.sample != "training"

    def validation_of(verdict: HardwareVerdict, taken: Sample) -> Validation:
        validation = Validation(
            key=key,
            version=selector.version,
            time=datetime.now(UTC),
            sample=taken,
            device=selector.features.key.device,
            timed_rivals=met_rivals(verdict.results),
            pass_mark=settings.good,
            reduced=is_smaller or is_easier,
            partial=record.partial and taken != "fresh" and verdict.efficiency_mean is not None,
            **vars(verdict),
        )
        if record.lacks_kernels:
            validation.mark_partial()
        return validation

    try:
        target, cards = _target_and_cards(workspace, selector)
        session = _ValidationSession(
            workspace, record, selector, out_of_fold, target, cards, problems, observer
        )
        outcome, drift = session.judge(sample)
        feedback = session.failed_pairs()
        validation = validation_of(outcome.verdict, outcome.sample)
        validation.drift = drift
        validation.from_workload = outcome.from_workload
        session.note_conditions(validation)
    except PipelineError as error:
        validation = validation_of(HardwareVerdict("not_run", str(error)), sample)
        feedback = None
    if feedback and feedback.pairs:
        # A failure of a user's source says nothing of an earlier or a fixed one.
        toolchain = validation.toolchain if newest_revision(record.toolchains) else None
        path = write_feedback(workspace, feedback, toolchain)
        validation.feedback = path.relative_to(workspace.root).as_posix()
    store.validations(record.number).add(validation)
    decision = apply_verdict(workspace, validation)
    if validation.status == "failed":
        decided = f"; {decision.describe()}" if decision else ""
        text = f"{key}, version {validation.version}, {validation.summary()}{decided}"
        notify(workspace, "validation_failed", text, occasion=validation.time)
    return validation, decision


@dataclass(frozen=True)
class _SampleOutcome:
    sample: Sample
    verdict: HardwareVerdict
    drift: Drift | None
    from_workload: int = 0


class _RefusedProblems(NamedTuple):
    """The recorded problems that the family may not run."""

    ids: pd.Index
    notes: list[str]


@dataclass
class _ValidationSession:
    """The samples of one validation."""

    workspace: Workspace
    version: Version
    selector: Selector
    out_of_fold: OutOfFold
    target: BenchmarkTarget
    cards: list[LocalDevice]
    fixed_size: int | None
    """The size of a sample, where the user set it."""
    observer: Observer
    timed: list[tuple[int, PickComparison]] = field(default_factory=list)
    """The comparisons of all samples, each with its problem's id."""
    runners: list[Runner] = field(default_factory=list)
    checked_outputs: bool = True

    def judge(self, sample: Sample) -> tuple[_SampleOutcome, Drift | None]:
        """Returns the outcome that counts, and how the device differs from the record."""
        first = self._take(sample)
        if first.verdict.status == "not_run" or fatal_reason(first.verdict.results):
            return first, first.drift
        if sample == "fresh":
            return first, self._probe_record()
        if sample == "held_out" and self._needs_fresh_sample(first.drift):
            # A family may have no problem that the model has not seen.
            with suppress(PipelineError):
                fresh = self._take("fresh")
                if self._outweighs(fresh.verdict, first.verdict):
                    return fresh, first.drift
        return first, first.drift

    def failed_pairs(self) -> Feedback:
        if device_fault([comparison for _, comparison in self.timed]):
            return Feedback(self.selector.features.key, [], set())
        return failed_pairs(
            self.target, self.cards, self.selector, self.out_of_fold, self.timed, self.observer
        )

    def note_conditions(self, validation: Validation) -> None:
        used = [runner.card for runner in self.runners]
        assumed = f"; {remark}" if (remark := self.cards[0].remark()) else ""
        validation.method = self.runners[0].method
        validation.cards = [f"{c.product} ({c.arch}, {c.bus_id}{assumed})" for c in used]
        validation.driver_version = f"{used[0].driver} {used[0].driver_version}"
        validation.toolchain = self.target.family.toolchain(self.cards[0].device)
        validation.unchecked = not self.checked_outputs
        timed_hash = revision_in(validation.toolchain)
        validation.of_other_sources = self._code_hash not in (None, timed_hash)
        validation.left_out = self._refused.notes

    @property
    def _settings(self) -> ValidationSettings:
        return self.workspace.settings.validation

    @cached_property
    def _refused(self) -> _RefusedProblems:
        problems = self.out_of_fold.problems
        allowed, notes = self.target.screen(problems.to_dict("records"))
        return _RefusedProblems(problems.index[np.logical_not(allowed)], notes)

    @cached_property
    def _code_hash(self) -> str | None:
        return newest_revision(self.version.toolchains)

    @cached_property
    def _known_bad(self) -> set[tuple[int, str]]:
        valid_hashes = (None, self._code_hash)
        drops = self.version.drops
        void = [drop.name for drop in drops if revision_in(drop.toolchain) not in valid_hashes]
        return read_feedback(self.workspace, self.selector.features.key, void).failed_ids()

    def _needs_fresh_sample(self, drift: Drift | None) -> bool:
        """Returns whether the record is in doubt, so that a few rivals are not enough."""
        if drift and (drift.stale or drift.upsets):
            return True
        failed = self.workspace.model(self.version.key).validations(self.version.number).failure()
        return bool(failed and failed.sample == "fresh")

    def _outweighs(self, fresh: HardwareVerdict, recorded: HardwareVerdict) -> bool:
        """Returns whether the fresh verdict counts. A pass does not undo a clear failure."""
        if fresh.status == "not_run" or (fresh.spot_check and not recorded.spot_check):
            return bool(fatal_reason(fresh.results))
        has_failed = recorded.interval and recorded.interval[1] < self._settings.good
        return fresh.status == "failed" or not has_failed

    def _draw(self, sample: Sample, count: int, timed: Collection[int]) -> dict[int, PickTrial]:
        if sample == "fresh":
            return fresh_trials(self.selector, self.out_of_fold, self.target, count, timed)
        return recorded_trials(
            self.selector,
            self.out_of_fold,
            count,
            held_out=sample == "held_out",
            timed=timed,
            refused=self._refused.ids,
            failed=self._known_bad,
        )

    def _take(self, sample: Sample) -> _SampleOutcome:
        """Times problems until the verdict is clear or none is left."""
        size = self.fixed_size or self._settings.problems
        from_workload: dict[int, PickTrial] = {}
        # Half at most, since the version must also serve the shapes that the workload lacks.
        if workload := workload_for(self.workspace, self.selector.reader):
            from_workload = workload_trials(
                self.selector,
                self.out_of_fold,
                self.target,
                workload,
                size // 2,
                sample=sample,
                failed=self._known_bad,
            )
        trials = from_workload | self._draw(sample, size - len(from_workload), from_workload)
        if not trials:
            raise PipelineError("no problem was found that the model has not seen")

        def more(verdict: HardwareVerdict, timed: Collection[int]) -> dict[int, PickTrial]:
            count = _more_problems_needed(verdict, self._settings, fixed_size=bool(self.fixed_size))
            return self._draw(sample, count, timed) if count else {}

        return _SampleOutcome(sample, *self._time(trials, more), len(from_workload))

    def _probe_record(self) -> Drift | None:
        """Times some recorded winners again, since a fresh sample alone cannot show drift."""
        probes = record_probes(self.selector, self.out_of_fold, self._refused.ids)
        with suppress(PipelineError):  # the verdict does not depend on it
            return self._time(probes, lambda *_: {})[1] if probes else None
        return None

    def _time(
        self,
        trials: dict[int, PickTrial],
        more: Callable[[HardwareVerdict, Collection[int]], dict[int, PickTrial]],
    ) -> tuple[HardwareVerdict, Drift | None]:
        """Times the trials, and then as many `more` as each verdict calls for."""
        settings = self._settings
        scored = self.out_of_fold.picks["best_of_1"].dropna()
        poor = float(scored.quantile(_POOR_PICKS)) if len(scored) else 1.0
        wrong = _wrong_kernels([comparison for _, comparison in self.timed])
        by_id: dict[int, PickComparison] = {}
        drift = None
        while trials:
            new = {
                identity: PickComparison(trial, self.target.problem(trial.fields))
                for identity, trial in trials.items()
            }
            by_id |= new
            self.timed += new.items()
            comparisons = list(by_id.values())
            tasks = [comparison.task for comparison in comparisons]
            with self.target.family.open(self.cards, tasks, self.observer) as runners:
                verdict = compare(runners, comparisons, settings, self.observer, poor, wrong)
                trials = more(verdict, by_id)
                if not trials and verdict.efficiency_mean is not None:
                    drift = confirmed_drift(runners, comparisons, verdict.noise_floor, settings)
            self.runners = runners
            self.checked_outputs &= all(runner.checks_outputs for runner in runners)
        return verdict, drift


def _target_and_cards(
    workspace: Workspace, selector: Selector
) -> tuple[BenchmarkTarget, list[LocalDevice]]:
    """Finds what to build, and where to run it. Raises with the first reason why it cannot."""
    key = selector.features.key
    find_cards = partial(find_matching, selector.features.device, Catalog.load(workspace.settings))
    try:
        target = target_of(workspace, key)
    except WrongCall:
        find_cards()  # a missing device is reported first
        raise
    target.check_dtype()  # but not where no machine may run the dtype
    cards = find_cards()
    target.check_ready()
    known = {name.lower() for name in selector.model.domain.names(selector.features.op)}
    if missing := [name for name in target.capabilities.fields if name.lower() not in known]:
        raise PipelineError(f"its problems do not give {', '.join(missing)}")
    target.check_device(cards[0].device)
    return target, cards


def compare(
    runners: Sequence[Runner],
    comparisons: list[PickComparison],
    settings: ValidationSettings,
    observer: Observer,
    poor: float = 1.0,
    wrong: Set[Kernel] = frozenset(),
) -> HardwareVerdict:
    """Times the comparisons that are new, then again those that noise leaves in doubt.

    A kernel that is known to be `wrong`, or is found so on any problem, is the oracle of none.
    """

    def measure(due: list[PickComparison], doing: str) -> None:
        measured = map_on_runners(
            runners, lambda runner, comparison: comparison.measure(runner, settings), due
        )
        list(observer.following(Work(doing, "problem"), measured, len(due)))

    new: set[int] = set()
    while True:
        wrong = wrong | _wrong_kernels(comparisons)
        for comparison in comparisons:
            comparison.bar(wrong)
        due = [
            n
            for n, comparison in enumerate(comparisons)
            if not (comparison.oracle or comparison.not_prepared)
        ]
        if not due:
            break
        new.update(due)
        measure([comparisons[n] for n in due], "timing the picks")
    verdict = verdict_of(comparisons, settings, poor)
    for _ in range(settings.extra_passes):
        close = [comparisons[n] for n, r in enumerate(verdict.results) if n in new and _is_noisy(r)]
        if not (contested := [comparison for comparison in close if comparison.is_contested]):
            break
        measure(contested, "timing close calls again")
        verdict = verdict_of(comparisons, settings, poor)
    return verdict


def _is_noisy(result: ProblemResult) -> bool:
    low, high = result.interval or (0, 0)
    return result.unclear or high - low > _WIDEST_INTERVAL


def _wrong_kernels(comparisons: Sequence[PickComparison]) -> set[Kernel]:
    return {
        kernel
        for comparison in comparisons
        for kernel, failure in comparison.failures.items()
        if failure.kind == WRONG_RESULT
    }


def _more_problems_needed(
    verdict: HardwareVerdict, settings: ValidationSettings, *, fixed_size: bool
) -> int:
    """Counts the problems to add to a verdict whose interval holds the pass mark.

    A sample whose size was asked for grows only if it would otherwise fail the version, or if it
    fails clearly and is too small to.
    """
    if not verdict.interval or fatal_reason(verdict.results):
        return 0
    low, high = verdict.interval
    tried = len(verdict.results)
    room = max(0, settings.most_problems - tried)
    if verdict.spot_check and high < settings.good:
        return min(max(tried, settings.problems - tried), room)
    would_fail = verdict.status == "failed" and not verdict.spot_check
    is_small = fixed_size or settings.problems < ENOUGH_PROBLEMS
    if not low < settings.good <= high or (is_small and not would_fail):
        return 0
    return min(tried, room)
