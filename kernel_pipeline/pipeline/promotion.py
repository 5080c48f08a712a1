"""Decisions that come from outside the gate: from a person, or from the hardware."""

from collections.abc import Callable
from typing import Any

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.runtime.errors import Damaged, PipelineError, some_of
from kernel_pipeline.workspace.exports import ExportRecord
from kernel_pipeline.workspace.models import ModelStore
from kernel_pipeline.workspace.state import Decision, ModelState
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace


def promote(
    workspace: Workspace, key: str, number: int | None, reason: str, *, pin: bool
) -> Decision:
    """Puts a version in service, by default the newest. That vouches for its drops."""
    store = workspace.model(key)
    with store.changing_state() as state:
        version = _intact_version(store, state.latest if number is None else number)
        freed = [drop.id for drop in version.drops if drop.id in state.quarantined]
        _release(state, freed)
        if freed:
            state.trained_on = version.inputs_digest
        _pin(state, version.number, pin)
        return state.promote(version.number, "person", reason)


def roll_back(
    workspace: Workspace, key: str, number: int | None, reason: str, *, pin: bool
) -> Decision:
    """Puts an earlier version back in service, by default the one that served before."""
    store = workspace.model(key)
    with store.changing_state() as state:
        if number is None and state.fallback is None:
            raise PipelineError(
                f"no version of {key} served before this one: name one with --version"
            )
        version = _intact_version(store, state.fallback if number is None else number)
        _pin(state, version.number, pin)
        return state.roll_back(version.number, "person", reason)


def change_served_version(
    workspace: Workspace,
    key: str,
    move: Callable[..., Decision],
    announce: Callable[[Decision], None],
    warn: Warn,
    **arguments: Any,
) -> ExportRecord | None:
    """Makes a person's `move`, and leaves no export of the version that left service.

    The decision is announced first, since it holds whatever becomes of the exports.
    """
    from kernel_pipeline.pipeline.publish import follow_served_version

    announce(move(workspace, key, **arguments))
    return follow_served_version(workspace, key, warn)


def release(workspace: Workspace, name: str, reason: str) -> list[str]:
    """Takes a drop out of quarantine, by its name or id. Returns the keys that it feeds again."""
    drop, path = quarantined_drop(workspace, name)
    keys = [key for key, held in _held_back(workspace).items() if drop in held]
    for key in keys:
        with workspace.model(key).changing_state() as state:
            _release(state, [drop])
            state.trained_on = ""
            state.record("released", None, "person", f"{path}: {reason}")
    return keys


def quarantined_drop(workspace: Workspace, name: str) -> tuple[str, str]:
    """Finds the one quarantined drop with this name or id. Returns its id and its path."""
    results = workspace.drops.ledger().active()
    quarantined = (drop for held in _held_back(workspace).values() for drop in held)
    held = {drop: results[drop].name for drop in quarantined if drop in results}
    drops = [drop for drop, path in held.items() if name in (drop, path)]
    drops = drops or [drop for drop, path in held.items() if path.endswith(f"/{name}")]
    if len(drops) != 1:
        names = some_of(sorted(held.values()), 20)
        known = f"In quarantine: {names}" if held else "No drop is in quarantine"
        raise PipelineError(
            f"{name!r} names {'several drops' if drops else 'no quarantined drop'}. {known}"
        )
    return drops[0], held[drops[0]]


def _held_back(workspace: Workspace) -> dict[str, list[str]]:
    """Lists, by key, the drops in quarantine, or all of them while a kernel's lead is in doubt."""
    fed = workspace.drops.ledger().feeding()
    return {
        key: [*state.quarantined, *(fed.get(key, ()) if state.suspects.unchecked_leads else ())]
        for key, state in workspace.model_states().items()
    }


def apply_verdict(workspace: Workspace, validation: Validation) -> Decision | None:
    """Promotes a waiting version that passed, and refuses or rolls back one that failed.

    Only a conclusive verdict acts, and only if no weightier one stands against it.
    """
    store = workspace.model(validation.key)
    number = validation.version
    summary = validation.summary()
    with store.changing_state() as state:
        if validation.is_fatal or not validation.reduced:
            state.validated = sorted({*state.validated, number})
        standing = store.validations(number).standing() or validation
        if (
            not validation.is_conclusive
            or standing.is_conclusive_failure != validation.is_conclusive_failure
        ):
            return None
        if state.awaiting_validation == number:
            state.awaiting_validation = None
            if validation.is_conclusive_failure:
                return state.record("refused", number, "validation", summary)
            return state.promote(number, "validation", summary)
        if validation.is_conclusive_failure and state.served_version == number and not state.pinned:
            usable = (n for n in reversed(state.served[:-1]) if _can_serve(store, n))
            if fallback := next(usable, None):
                waiting = state.awaiting_validation
                decision = state.roll_back(fallback, "validation", f"version {number}: {summary}")
                state.awaiting_validation = waiting
                return decision
    return None


def _can_serve(store: ModelStore, number: int) -> bool:
    return not store.damage(number) and not store.validations(number).failure()


def _intact_version(store: ModelStore, number: int | None) -> Version:
    version = store.choose_version(number)
    if damage := store.damage(version.number):
        raise Damaged(damage)
    return version


def withdraw_relabelled(workspace: Workspace) -> None:
    """Takes out of service each model whose files all feed another key now.

    That was a mislabelling. One whose files were only taken out of the inbox keeps serving.
    """
    ledger = workspace.drops.ledger()
    fed = ledger.feeding()
    for key, before in workspace.model_states().items():
        if key in fed or not before.served_version or before.pinned:
            continue
        store = workspace.model(key)
        if (version := store.version_if_intact(before.served_version)) is None:
            continue
        drops = [drop for drop in version.drops if not drop.is_feedback]
        # A change in how files are read, and no person, has filed such a version's drops elsewhere.
        if not version.follows_drops and all(drop.id in ledger.active() for drop in drops):
            continue
        successors = [ledger.successors(drop.id, drop.name) for drop in drops]
        if all(
            any(r.valid_rows and key not in r.valid_rows for r in results) for results in successors
        ):
            with store.changing_state() as state:
                reason = "its files now feed another model"
                state.record("withdrawn", state.served_version, "gate", reason)
                state.served = []
                state.trained_on = ""
                state.awaiting_validation = None


def free_dated_builds(workspace: Workspace) -> None:
    """Lets the gate judge again each drop that waited for a file which is now dated, or gone."""
    active = workspace.drops.ledger().active()
    for key, before in workspace.model_states().items():
        if due := [drop for drop, undated in before.awaiting_date.items() if undated not in active]:
            with workspace.model(key).changing_state() as state:
                for drop in due:
                    state.awaiting_date.pop(drop, None)
                    state.quarantined.pop(drop, None)


def _release(state: ModelState, drops: list[str]) -> None:
    state.quarantined = {d: why for d, why in state.quarantined.items() if d not in drops}
    state.released = sorted({*state.released, *drops})


def _pin(state: ModelState, number: int, pin: bool) -> None:
    state.pinned = pin
    if pin:
        state.keep(number)
