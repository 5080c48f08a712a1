"""Builds a model's picks and their oracles, and times them on the attached device."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from kernel_pipeline.errors import PipelineError
from kernel_pipeline.hardware.devices import Catalog
from kernel_pipeline.measure.attached import find_matching
from kernel_pipeline.measure.duel import Duel
from kernel_pipeline.measure.grading import verdict
from kernel_pipeline.measure.sampling import fresh_trials, recorded_trials
from kernel_pipeline.measure.session import Observer, Session, spread_over
from kernel_pipeline.measure.subject import Subject
from kernel_pipeline.model.promotion import heed_validation
from kernel_pipeline.model.selector import Selector
from kernel_pipeline.model.stored import Judged
from kernel_pipeline.settings import ValidationSettings
from kernel_pipeline.store.notices import notify
from kernel_pipeline.store.service import Decision, read_service
from kernel_pipeline.store.validations import Sample, Validation, write_validation
from kernel_pipeline.store.workspace import Workspace


def validate(
    workspace: Workspace,
    key: str,
    observer: Observer,
    *,
    version: int | None = None,
    sample: Sample | None = None,
    problems: int | None = None,
) -> tuple[Validation, Decision | None]:
    """By default, of the version that waits for a verdict, else of the one in service."""
    settings = workspace.settings.validation
    selector = Selector.load(
        key, workspace.root, version or read_service(workspace, key).awaiting_validation
    )
    sample = sample or settings.sample
    try:
        found = _measure(workspace, selector, sample, problems or settings.problems, observer)
    except PipelineError as error:
        found = {"status": "not_run", "reason": str(error)}
    validation = Validation(
        key=key,
        version=selector.version,
        time=datetime.now(UTC),
        sample=sample,
        device=selector.features.key.device,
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
    workspace: Workspace, selector: Selector, sample: Sample, count: int, observer: Observer
) -> dict[str, Any]:
    key, settings = selector.features.key, workspace.settings.validation
    cards = find_matching(selector.features.device, Catalog.load(workspace.settings))
    subject = Subject.choose(workspace, key.family, key.op_type, key.variant, key.dtype, key.layout)
    subject.suited(cards[0].device)
    subject.check_ready()
    if missing := [
        name
        for name in subject.family.offers[subject.op_type].fields
        if name not in selector.features.op.fields
    ]:
        raise PipelineError(f"its problems do not give {', '.join(missing)}")
    judged = Judged.load(workspace, selector.record)
    if sample == "fresh":
        trials = fresh_trials(selector, judged, subject, count)
    else:
        trials = recorded_trials(selector, judged, count, held_out=sample == "held_out")
    duels = [Duel(trial, subject.work(trial.problem)) for trial in trials]
    tasks = [(d.work, [*d.trial.rivals, *filter(None, [d.trial.pick])]) for d in duels]
    with subject.family.open(cards, tasks, observer) as sessions:
        found = settle(sessions, duels, settings, observer)
    return found | {
        "method": sessions[0].method,
        "cards": [f"{s.card.product} ({s.card.arch}, {s.card.bus_id})" for s in sessions],
        "driver_version": f"{sessions[0].card.driver} {sessions[0].card.driver_version}",
        "toolchain": subject.family.toolchain(),
    }


def settle(
    sessions: Sequence[Session], duels: list[Duel], settings: ValidationSettings, observer: Observer
) -> dict[str, Any]:
    """Time every problem, then again those whose grade, or the whole's, noise could flip."""
    due = duels
    for attempt in range(1 + settings.extra_passes):
        fought = spread_over(sessions, lambda session, duel: duel.fight(session, settings), due)
        for number, _ in enumerate(fought, 1):
            observer.progress(
                "timing close calls again" if attempt else "validating", number, len(due)
            )
        found = verdict(duels, settings)
        results = zip(duels, found.get("results", []), strict=False)
        due = [
            duel for duel, r in results if duel.is_contested and (r.unclear or found.get("unclear"))
        ]
        if not due:
            break
    return found
