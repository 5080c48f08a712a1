"""Builds a model's picks and their oracles, and times them on the attached device."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

import numpy as np

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.common.settings import ValidationSettings
from kernel_pipeline.data.out_of_fold import OutOfFold
from kernel_pipeline.data.validations import ENOUGH_PROBLEMS, RULES, Sample, Validation
from kernel_pipeline.measure.comparison import Comparison, Trial
from kernel_pipeline.measure.drift import confirmed_drift
from kernel_pipeline.measure.grading import Verdict, device_fault, verdict_of
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.local_devices import find_matching
from kernel_pipeline.measure.runner import Runner, map_on_runners
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.notices import notify
from kernel_pipeline.pipeline.own_workload import own_calls
from kernel_pipeline.pipeline.promotion import heed_validation
from kernel_pipeline.pipeline.targets import target_of
from kernel_pipeline.pipeline.validation.follow_up import failed_pairs
from kernel_pipeline.pipeline.validation.sampling import (
    fresh_trials,
    recorded_trials,
    workload_trials,
)
from kernel_pipeline.runtime.errors import PipelineError, WrongCall
from kernel_pipeline.runtime.selector import Selector, file_of
from kernel_pipeline.runtime.sources import newest_stamp, stamp_in
from kernel_pipeline.store.feedback import FailedPair, failed_on_device, write_feedback
from kernel_pipeline.store.models import load_selector, read_out_of_fold
from kernel_pipeline.store.registry import Decision, read_entry
from kernel_pipeline.store.validations import write_validation
from kernel_pipeline.store.versions import chosen_version
from kernel_pipeline.store.workspace import Workspace

_POOR_PICKS = 0.02  # a tail that twenty problems mostly miss, and that still moves the mean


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
    record = chosen_version(workspace, key, version or read_entry(workspace, key).to_validate)
    selector = load_selector(workspace, record)
    out_of_fold = read_out_of_fold(workspace, record)
    sample = sample or settings.sample
    is_smaller = (problems or settings.problems) < settings.problems
    is_easier = sample == "training" and settings.sample != "training"

    def record_of(verdict: Verdict) -> Validation:
        return Validation(
            key=key,
            version=selector.version,
            time=datetime.now(UTC),
            sample=sample,
            device=selector.features.key.device,
            rules=RULES,
            pass_mark=settings.good,
            reduced=is_smaller or is_easier,
            partial=record.partial and sample != "fresh" and verdict.efficiency_mean is not None,
            **vars(verdict),
        )

    try:
        validation, failed = _measure(
            workspace, selector, out_of_fold, sample, problems, observer, record_of
        )
    except PipelineError as error:
        validation = record_of(Verdict("not_run", str(error)))
        failed = []
    if failed:
        # A failure of a user's own source says nothing of an earlier or a mended one.
        toolchain = validation.toolchain if newest_stamp(record.toolchains) else None
        path = write_feedback(workspace, selector.features.key, failed, toolchain)
        validation.feedback = path.relative_to(workspace.root).as_posix()
    write_validation(workspace, validation)
    decision = heed_validation(workspace, validation)
    if validation.status == "failed":
        outcome = f"; {decision.describe()}" if decision else ""
        text = f"{key}, version {validation.version}, {validation.summary()}{outcome}"
        notify(workspace, "validation_failed", text, occasion=validation.time)
    return validation, decision


def _measure(
    workspace: Workspace,
    selector: Selector,
    out_of_fold: OutOfFold,
    sample: Sample,
    asked: int | None,
    observer: Observer,
    record_of: Callable[[Verdict], Validation],
) -> tuple[Validation, list[FailedPair]]:
    """Times problems until the verdict is clear or none is left. Also gives the failed pairs."""
    settings = workspace.settings.validation
    target, cards = _target_and_cards(workspace, selector)
    allowed, left_out = target.screen(out_of_fold.problems.to_dict("records"))
    scored = out_of_fold.picks["best_of_1"].dropna()
    poor = float(scored.quantile(_POOR_PICKS)) if len(scored) else 1.0
    record = file_of(selector).version.record
    stamp = newest_stamp(record["toolchains"])
    void = [d["name"] for d in record["drops"] if stamp_in(d["toolchain"]) not in (None, stamp)]
    known_bad = failed_on_device(workspace, selector.features.key, without=void)
    draw: Callable[..., dict[int, Trial]] = partial(fresh_trials, selector, out_of_fold, target)
    if sample != "fresh":
        draw = partial(
            recorded_trials,
            selector,
            out_of_fold,
            held_out=sample == "held_out",
            refused=out_of_fold.problems.index[np.logical_not(allowed)],
            failed=known_bad,
        )
    by_id: dict[int, Comparison] = {}
    drift = None
    size = asked or settings.problems
    own: dict[int, Trial] = {}
    # Half at most, since the version must also serve the shapes that the workload lacks.
    if calls := own_calls(workspace, selector.reader):
        own = workload_trials(
            selector, out_of_fold, target, calls, size // 2, sample=sample, failed=known_bad
        )
    trials = own | draw(size - len(own), done=own)
    if not trials:
        raise PipelineError("no problem was found that the model has not seen")
    while trials:
        by_id |= {n: Comparison(trial, target.problem(trial.fields)) for n, trial in trials.items()}
        comparisons = list(by_id.values())
        with target.family.open(cards, [each.task for each in comparisons], observer) as runners:
            verdict = compare(runners, comparisons, settings, observer, poor)
            count = _more_problems_needed(verdict, settings, fixed_size=asked is not None)
            trials = draw(count, done=by_id) if count else {}
            if not trials and verdict.efficiency_mean is not None:
                drift = confirmed_drift(runners, comparisons, verdict.noise_floor, settings)
    failed = []
    if not device_fault(comparisons):
        failed = failed_pairs(target, cards, selector, out_of_fold, by_id, observer)
    used = [runner.card for runner in runners]
    assumed = f"; {remark}" if (remark := cards[0].remark()) else ""
    validation = record_of(verdict)
    validation.drift = drift
    validation.method = runners[0].method
    validation.cards = [f"{card.product} ({card.arch}, {card.bus_id}{assumed})" for card in used]
    validation.driver_version = f"{used[0].driver} {used[0].driver_version}"
    validation.toolchain = target.family.toolchain(cards[0].device)
    validation.unchecked = not all(runner.checks_outputs for runner in runners)
    validation.of_other_sources = stamp not in (None, stamp_in(validation.toolchain))
    validation.left_out = left_out
    validation.from_workload = len(own)
    return validation, failed


def _target_and_cards(
    workspace: Workspace, selector: Selector
) -> tuple[BenchmarkTarget, list[LocalDevice]]:
    """Finds what to build, and where to run it. Raises with the first reason why it cannot."""
    key = selector.features.key
    find_cards = partial(find_matching, selector.features.device, Catalog.load(workspace.settings))
    try:
        target = target_of(workspace, key)
    except WrongCall:
        find_cards()  # a missing device is told first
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
    comparisons: list[Comparison],
    settings: ValidationSettings,
    observer: Observer,
    poor: float = 1.0,
) -> Verdict:
    """Times the comparisons that are new, then again those whose grade noise could flip."""
    due = new = [n for n, each in enumerate(comparisons) if not each.oracle]
    for attempt in range(1 + settings.extra_passes):
        work = Work("timing close calls again" if attempt else "timing the picks", "problem")
        done = map_on_runners(runners, lambda r, n: comparisons[n].measure(r, settings), due)
        list(observer.following(work, done, len(due)))
        verdict = verdict_of(comparisons, settings, poor)
        close = {n for n, result in enumerate(verdict.results) if result.unclear}
        due = [n for n in new if n in close and comparisons[n].is_contested]
        if not due:
            break
    return verdict


def _more_problems_needed(
    verdict: Verdict, settings: ValidationSettings, *, fixed_size: bool
) -> int:
    """Counts the problems to add to a verdict whose interval holds the pass mark.

    A sample whose size was asked for grows only if it would otherwise condemn the version.
    """
    if not verdict.interval or not verdict.unclear:
        return 0
    low, high = verdict.interval
    would_condemn = verdict.status == "failed" and not verdict.spot_check
    is_small = fixed_size or settings.problems < ENOUGH_PROBLEMS
    if not low < settings.good <= high or (is_small and not would_condemn):
        return 0
    tried = len(verdict.results)
    return max(0, min(tried, settings.most_problems - tried))
