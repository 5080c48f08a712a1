"""Validates a model under its lock, here or by a job on another host, and tells what came of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.pipeline.validation.readiness import version_due
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import device_in
from kernel_pipeline.workspace.leases import is_served
from kernel_pipeline.workspace.registry import Decision, read_entry
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.validations import read_validations, standing_validation
from kernel_pipeline.workspace.versions import chosen_version
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class Validated:
    validation: Validation
    decision: Decision | None
    standing: Validation
    """The verdict that counts. A spot check leaves a larger one standing."""


def validate_model(
    workspace: Workspace,
    key: str,
    observer: Observer,
    *,
    only_if_missing: bool = False,
    **options: Any,
) -> Validated:
    """Validates a model on this host. `options` are the version, the sample and the problems.

    With `only_if_missing`, a verdict stands unless another is due.
    """
    from kernel_pipeline.pipeline.validation.validate import validate

    with workspace.lock(f"validate-{key}"):
        if only_if_missing:
            due = version_due(workspace, key)
            number = read_entry(workspace, key).to_validate
            if not due and number and (earlier := standing_validation(workspace, key, number)):
                return Validated(earlier, None, earlier)
            options["version"] = options.get("version") or due
        return _with_standing(workspace, *validate(workspace, key, observer, **options))


def has_worker(workspace: Workspace, key: str) -> bool:
    """Tells whether a cluster's worker has the model's device."""
    if not workspace.settings.cluster.enabled:
        return False
    return is_served(workspace, device_in(key))


def validate_on_request(
    workspace: Workspace,
    key: str,
    observer: Observer,
    announce: Callable[[Validated], None],
    run_job: Callable[..., str | None] | None = None,
    **options: Any,
) -> Validation:
    """Validates a model now, and leaves no export of a version that failed.

    With `run_job`, which takes the options and gives its failure if any, another host does it.
    """
    from kernel_pipeline.pipeline.publish import follow_champion

    if run_job:
        done = _validate_by_job(workspace, key, run_job, options)
    else:
        done = validate_model(workspace, key, observer, **options)
    announce(done)
    follow_champion(workspace, key, observer.warn)
    return done.validation


def _validate_by_job(
    workspace: Workspace, key: str, run_job: Callable[..., str | None], options: dict[str, Any]
) -> Validated:
    before = read_entry(workspace, key)
    version = chosen_version(workspace, key, options.get("version") or before.to_validate)
    failure = run_job(**options | {"version": version.number})
    validations, _ = read_validations(workspace, key, version.number)
    if failure or not validations:
        raise PipelineError(failure or f"the validation of {key} left no verdict")
    decisions = read_entry(workspace, key).decisions[len(before.decisions) :]
    return _with_standing(workspace, validations[-1], decisions[0] if decisions else None)


def _with_standing(
    workspace: Workspace, validation: Validation, decision: Decision | None
) -> Validated:
    standing = standing_validation(workspace, validation.key, validation.version)
    return Validated(validation, decision, standing or validation)
