"""Brings a model up to date: trains a version, puts it before the gate, and records the outcome."""

import shutil
from collections.abc import Callable
from datetime import UTC, datetime

from kernel_pipeline.files import atomic
from kernel_pipeline.model.gate import Gate, Verdict
from kernel_pipeline.model.gathering import training_set
from kernel_pipeline.model.inputs import Inputs, all_inputs
from kernel_pipeline.model.stored import Judged
from kernel_pipeline.model.training import Trained, train
from kernel_pipeline.model.training_set import TrainingSet
from kernel_pipeline.store.notices import notify
from kernel_pipeline.store.service import Decision, Service, changing_service
from kernel_pipeline.store.versions import Version, read_version, version_folder
from kernel_pipeline.store.workspace import Workspace, write_record


def update_model(
    workspace: Workspace,
    key: str,
    progress: Callable[[int, int], None] = lambda *_: None,
    *,
    again: bool = False,
) -> list[Decision]:
    """Nothing happens if the model is up to date. After a quarantine, the other drops try again."""
    decisions = []
    with workspace.lock(f"train-{key}"):
        while (inputs := all_inputs(workspace).get(key)) and (inputs.stale or again):
            again = False
            decisions.append(decision := _attempt(workspace, inputs, progress))
            if decision.action == "refused":
                notify(workspace, "promotion_refused", f"{key}: {decision.describe()}")
    return decisions


def _attempt(
    workspace: Workspace, inputs: Inputs, progress: Callable[[int, int], None]
) -> Decision:
    key, data = str(inputs.key), training_set(workspace, inputs)
    if not data.works.any():
        with changing_service(workspace, key) as service:
            service.trained_on = inputs.fingerprint
            reason = (
                "no valid timing is left: all are void, replaced by failures, or of retired kernels"
            )
            return service.record("refused", None, "gate", reason)
    trained = train(data, inputs.settings, progress)
    serving = inputs.service.in_service
    current = read_version(workspace, key, serving) if serving else None
    verdict = (
        Gate(workspace, inputs, data, trained.ranking, current).judge()
        if current
        else Verdict(True, "the first version")
    )
    number = _store(workspace, inputs, data, trained, current)
    with changing_service(workspace, key) as service:
        service.latest = number
        # After a quarantine the data is no longer this version's, and may be what it was before.
        service.trained_on = service.trained_on if verdict.suspects else inputs.fingerprint
        return _decide(service, number, verdict, workspace.settings.promotion.require_validation)


def _decide(service: Service, number: int, verdict: Verdict, needs_validation: bool) -> Decision:
    if not verdict.accepted:
        service.quarantined |= verdict.suspects
        return service.record("refused", number, "gate", verdict.reason)
    if service.pinned:
        return service.record(
            "held", number, "gate", f"{verdict.reason}, but version {service.in_service} is pinned"
        )
    if needs_validation:
        service.awaiting_validation = number
        return service.record(
            "held", number, "gate", f"{verdict.reason}; it needs a passed hardware validation"
        )
    return service.promote(number, "gate", verdict.reason)


def _store(
    workspace: Workspace,
    inputs: Inputs,
    data: TrainingSet,
    trained: Trained,
    current: Version | None,
) -> int:
    version = Version(
        key=str(inputs.key),
        number=inputs.service.latest + 1,
        created_at=datetime.now(UTC),
        fingerprint=inputs.fingerprint,
        settings=inputs.settings.model_dump(),
        drops=inputs.drops,
        retired=inputs.retired,
        problems=len(data.problems),
        kernels=len(data.kernels),
        pairs=len(data.pairs),
        serves_fixed_ranking=trained.model.policy.terms.fixed,
        figures=trained.figures,
        baselines=trained.baselines,
        notes=trained.notes,
    )
    ids = data.problems.index
    newest = ids.difference(Judged.load(workspace, current).problems.index) if current else ids[:0]
    folder = version_folder(workspace, version.key, version.number)
    shutil.rmtree(folder, ignore_errors=True)  # left by a run that was killed before its decision
    with atomic(folder) as draft:
        trained.model.save(draft / "model")
        Judged(trained.held_out, data.problems, newest).save(draft / "model")
        write_record(draft / "quality.json", data.about.quality)
        write_record(draft / "version.json", version)
    return version.number
