"""Builds a model's picks and their oracles, and times them on the attached device."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import ValidationSettings
from kernel_pipeline.data.out_of_fold import OutOfFold
from kernel_pipeline.data.validations import ENOUGH_PROBLEMS, RULES, Sample, Validation
from kernel_pipeline.measure.comparison import Comparison, Trial
from kernel_pipeline.measure.drift import confirmed_drift
from kernel_pipeline.measure.grading import device_fault, verdict
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.local_devices import find_matching
from kernel_pipeline.measure.refusals import screen
from kernel_pipeline.measure.runner import Runner, spread_over
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.notices import notify
from kernel_pipeline.pipeline.promotion import heed_validation
from kernel_pipeline.pipeline.validation.follow_up import failed_pairs
from kernel_pipeline.pipeline.validation.sampling import fresh_trials, recorded_trials
from kernel_pipeline.runtime.errors import PipelineError, WrongCall
from kernel_pipeline.runtime.selector import Selector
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
    record = chosen_version(
        workspace, key, version or read_entry(workspace, key).awaiting_validation
    )
    selector = load_selector(workspace, record)
    judged = read_out_of_fold(workspace, record)
    sample = sample or settings.sample
    try:
        found, failed = _measure(workspace, selector, judged, sample, problems, observer)
    except PipelineError as error:
        found, failed = {"status": "not_run", "reason": str(error)}, []
    if failed:
        path = write_feedback(workspace, selector.features.key, failed)
        found["feedback"] = path.relative_to(workspace.root).as_posix()
    validation = Validation(
        key=key,
        version=selector.version,
        time=datetime.now(UTC),
        sample=sample,
        device=selector.features.key.device,
        rules=RULES,
        reduced=(problems or settings.problems) < settings.problems
        or (sample == "training" and settings.sample != "training"),
        partial=record.partial and sample != "fresh" and "efficiency_mean" in found,
        **found,
    )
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
    judged: OutOfFold,
    sample: Sample,
    asked: int | None,
    observer: Observer,
) -> tuple[dict[str, Any], list[FailedPair]]:
    """Times problems until the verdict is clear or none is left. Also gives the failed pairs."""
    duels: dict[int, Comparison] = {}
    key, settings = selector.features.key, workspace.settings.validation
    subject, cards = _subject_and_cards(workspace, selector)
    allowed, left_out = screen(subject, judged.problems.to_dict("records"))
    refused = judged.problems.index[np.logical_not(allowed)]
    failed, scored = failed_on_device(workspace, key), judged.picks["best_of_1"].dropna()
    poor = float(scored.quantile(_POOR_PICKS)) if len(scored) else 1.0

    def more(count: int) -> dict[int, Trial]:
        if sample == "fresh":
            return fresh_trials(selector, judged, subject, count, duels)
        return recorded_trials(
            selector,
            judged,
            count,
            held_out=sample == "held_out",
            done=duels,
            refused=refused,
            failed=failed,
        )

    trials = more(asked or settings.problems)
    if not trials:
        raise PipelineError("no problem was found that the model has not seen")
    while trials:
        duels |= {
            identity: Comparison(each, subject.work(each.problem))
            for identity, each in trials.items()
        }
        tasks = [
            (duel.work, [*duel.trial.rivals, *filter(None, [duel.trial.pick, duel.trial.served])])
            for duel in duels.values()
        ]
        with subject.family.open(cards, tasks, observer) as sessions:
            found = settle(sessions, list(duels.values()), settings, observer, poor)
            count = more_problems_needed(found, settings, fixed_size=asked is not None)
            trials = more(count) if count else {}
            if not trials and "efficiency_mean" in found:
                found["drift"] = confirmed_drift(
                    sessions, list(duels.values()), found["noise_floor"], settings
                )
    assumed = f"; {remark}" if (remark := cards[0].remark()) else ""
    found |= {
        "method": sessions[0].method,
        "cards": [f"{s.card.product} ({s.card.arch}, {s.card.bus_id}{assumed})" for s in sessions],
        "driver_version": f"{sessions[0].card.driver} {sessions[0].card.driver_version}",
        "toolchain": subject.family.toolchain_for(cards[0].device),
        "left_out": left_out,
    }
    if device_fault(list(duels.values())):
        return found, []
    return found, failed_pairs(subject, cards, selector, judged, duels, observer)


def _subject_and_cards(
    workspace: Workspace, selector: Selector
) -> tuple[BenchmarkTarget, list[LocalDevice]]:
    key = selector.features.key
    wanted = (key.family, key.op_type, key.variant, key.dtype, key.layout)
    # A dtype that no machine may run is the first thing to tell. Other faults follow the device's.
    with suppress(WrongCall):
        BenchmarkTarget.choose(workspace, *wanted).check_dtype()
    cards = find_matching(selector.features.device, Catalog.load(workspace.settings))
    subject = BenchmarkTarget.choose(workspace, *wanted)
    subject.check_ready()
    fields = subject.family.offers[subject.op_type].fields
    if missing := [name for name in fields if name not in selector.features.op.fields]:
        raise PipelineError(f"its problems do not give {', '.join(missing)}")
    subject.suited(cards[0].device)
    return subject, cards


def settle(
    sessions: Sequence[Runner],
    duels: list[Comparison],
    settings: ValidationSettings,
    observer: Observer,
    poor: float = 1.0,
) -> dict[str, Any]:
    """Times the problems that are new, then again those whose grade noise could flip."""
    due = new = [duel for duel in duels if not duel.oracle]
    for attempt in range(1 + settings.extra_passes):
        fought = spread_over(sessions, lambda session, duel: duel.fight(session, settings), due)
        for number, _ in enumerate(fought, 1):
            observer.progress(
                "timing close calls again" if attempt else "validating", number, len(due)
            )
        found = verdict(duels, settings, poor)
        close = {
            id(duel) for duel, r in zip(duels, found.get("results", []), strict=False) if r.unclear
        }
        due = [duel for duel in new if duel.is_contested and id(duel) in close]
        if not due:
            break
    return found


def more_problems_needed(
    found: dict[str, Any], settings: ValidationSettings, *, fixed_size: bool
) -> int:
    """How many problems to add to a verdict whose interval holds the pass mark.

    A sample whose size was asked for grows only if it would otherwise condemn the version.
    """
    if "interval" not in found or not found["unclear"]:
        return 0
    low, high = found["interval"]
    would_condemn = found["status"] == "failed" and not found["spot_check"]
    is_small = fixed_size or settings.problems < ENOUGH_PROBLEMS
    if not low < settings.good <= high or (is_small and not would_condemn):
        return 0
    tried = len(found["results"])
    return max(0, min(tried, settings.most_problems - tried))
