"""Which validations are due, and running one: on this host, or by a job on another."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.local_devices import find_gpus, find_host
from kernel_pipeline.pipeline.targets import target_of
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.workspace.leases import has_worker_for
from kernel_pipeline.workspace.models import ModelStore
from kernel_pipeline.workspace.state import Decision
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.workspace import Workspace

_LONGEST_WAIT = timedelta(days=1)


def unvalidated(workspace: Workspace) -> dict[str, int]:
    """Finds, by key, the version that waits or serves and was never tried on hardware."""
    return {
        key: number
        for key, state in workspace.model_states().items()
        if (number := state.to_validate) and number not in state.validated
    }


def due_again(workspace: Workspace, *, back_off: bool) -> dict[str, int]:
    """Finds, by key, each version that has no verdict under today's pass mark, and now could.

    With `back_off`, one that keeps not running waits twice as long each time.
    """
    wanted = not_run(workspace) | failed_a_higher_mark(workspace)
    if back_off:
        wanted = {key: n for key, n in wanted.items() if not _must_wait(workspace, key, n)}
    return can_run_now(workspace, wanted)


def due_validations(workspace: Workspace) -> dict[str, int]:
    """Finds, by key, the version that is new, could not be validated before, or was long ago."""
    return can_run_now(workspace, _to_repeat(workspace)) | unvalidated(workspace)


def _version_due(workspace: Workspace, key: str) -> int | None:
    """Returns one model's entry of `due_validations`, and looks for no other model's device."""
    if number := unvalidated(workspace).get(key):
        return number
    wanted = _to_repeat(workspace)
    return can_run_now(workspace, {key: wanted[key]} if key in wanted else {}).get(key)


def _to_repeat(workspace: Workspace) -> dict[str, int]:
    return validated_long_ago(workspace) | not_run(workspace) | failed_a_higher_mark(workspace)


def can_run_now(workspace: Workspace, wanted: dict[str, int]) -> dict[str, int]:
    """Keeps the keys whose kernels can be built and timed, here or by a worker."""
    settings = workspace.settings
    keys = workspace.drops.ledger().keys

    @cache
    def attached(on_host: bool) -> set[str]:
        catalog = Catalog.load(settings)
        cards = [find_host(catalog)] if on_host else find_gpus(catalog).usable
        return {name for card in cards for name in card.names}

    def is_ready(key: ModelKey) -> bool:
        try:
            target = target_of(workspace, key)
            if settings.cluster.enabled:
                return has_worker_for(workspace, key.device)
            target.check_ready()
        except PipelineError:
            return False
        return key.device in attached(target.family.on_host)

    return {key: number for key, number in wanted.items() if key in keys and is_ready(keys[key])}


def _must_wait(workspace: Workspace, key: str, number: int) -> bool:
    validations, _ = workspace.model(key).validations(number).history()
    tries = [validation for validation in validations if validation.status == "not_run"]
    if len(tries) < 2:
        return False
    seconds = workspace.settings.schedule.retry_wait_seconds * 2 ** min(len(tries), 20)
    return datetime.now(UTC) - tries[-1].time < min(timedelta(seconds=seconds), _LONGEST_WAIT)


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

    store = workspace.model(key)
    with store.lock("validate"):
        if only_if_missing:
            due = _version_due(workspace, key)
            number = store.state().to_validate
            if not due and number and (earlier := store.validations(number).standing()):
                return Validated(earlier, None, earlier)
            options["version"] = options.get("version") or due
        return _with_standing(store, *validate(workspace, key, observer, **options))


def has_worker(workspace: Workspace, key: str) -> bool:
    """Returns whether a cluster's worker has the model's device."""
    if not workspace.settings.cluster.enabled:
        return False
    model_key = workspace.model(key).model_key()
    return model_key is not None and has_worker_for(workspace, model_key.device)


def validate_on_request(
    workspace: Workspace,
    key: str,
    observer: Observer,
    announce: Callable[[Validated], None],
    run_job: Callable[..., str | None] | None = None,
    **options: Any,
) -> Validation:
    """Validates a model now, and leaves no export of a version that failed.

    With `run_job`, which takes the options and returns its failure if any, another host does it.
    """
    from kernel_pipeline.pipeline.publish import follow_served_version

    if run_job:
        validated = _validate_by_job(workspace.model(key), run_job, options)
    else:
        validated = validate_model(workspace, key, observer, **options)
    announce(validated)
    follow_served_version(workspace, key, observer.warn)
    return validated.validation


def _validate_by_job(
    store: ModelStore, run_job: Callable[..., str | None], options: dict[str, Any]
) -> Validated:
    before = store.state()
    version = store.choose_version(options.get("version") or before.to_validate)
    failure = run_job(**options | {"version": version.number})
    validations, _ = store.validations(version.number).history()
    if failure or not validations:
        raise PipelineError(failure or f"the validation of {store.key} left no verdict")
    decisions = store.state().decisions[len(before.decisions) :]
    return _with_standing(store, validations[-1], decisions[0] if decisions else None)


def _with_standing(
    store: ModelStore, validation: Validation, decision: Decision | None
) -> Validated:
    standing = store.validations(validation.version).standing()
    return Validated(validation, decision, standing or validation)


def not_run(workspace: Workspace) -> dict[str, int]:
    """Finds, by key, a version that waits or serves, and was tried but has no verdict."""
    return {
        key: number
        for key, state in workspace.model_states().items()
        if (number := state.to_validate)
        and number in state.validated
        and not any(map(_settles, workspace.model(key).validations(number).history().validations))
    }


def _settles(validation: Validation) -> bool:
    """Returns whether the usual validation is no longer due after this one."""
    if validation.status == "not_run" or (validation.reduced and not validation.is_fatal):
        return False
    return validation.is_conclusive_failure or not validation.needs_repeating


def failed_a_higher_mark(workspace: Workspace) -> dict[str, int]:
    """Finds, by key, a version that waits or serves, and whose failure would pass today."""
    due = {}
    for key, state in workspace.model_states().items():
        if not (number := state.to_validate):
            continue
        validations = workspace.model(key).validations(number)
        failure = validations.failure()
        if failure and failure.would_pass(pass_mark := workspace.settings.validation.good):
            last = validations.last_full()
            if not last or last.pass_mark != pass_mark:
                due[key] = number
    return due


def validated_long_ago(workspace: Workspace) -> dict[str, int]:
    """Finds, by key, a served version whose last validation is older than the settings allow."""
    if not (days := workspace.settings.schedule.revalidate_after_days):
        return {}
    # Last night's validation ended a little after this hour, and must not cost another day.
    limit = timedelta(days=days) - min(timedelta(hours=2), timedelta(days=days / 10))
    return {
        key: number
        for key, state in workspace.model_states().items()
        if (number := state.served_version)
        and (last := workspace.model(key).validations(number).last_full())
        and datetime.now(UTC) - last.time > limit
    }
