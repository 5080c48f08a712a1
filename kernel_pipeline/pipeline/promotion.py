"""Decisions that come from outside the gate: from a person, or from the hardware."""

from collections.abc import Callable
from typing import Any

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.runtime.errors import Damaged, PipelineError, some_of
from kernel_pipeline.workspace.export_record import Published
from kernel_pipeline.workspace.state import Decision, ModelState
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace


def promote(
    workspace: Workspace, key: str, number: int | None, reason: str, *, pin: bool
) -> Decision:
    """Puts a version in service, by default the newest. That vouches for its drops."""
    with workspace.model(key).changing_state() as entry:
        version = version_to_promote(workspace, entry, number)
        freed = [drop.id for drop in version.drops if drop.id in entry.quarantined]
        _release(entry, freed)
        if freed:
            entry.trained_on = version.fingerprint
        _pin(entry, version.number, pin)
        return entry.promote(version.number, "person", reason)


def roll_back(
    workspace: Workspace, key: str, number: int | None, reason: str, *, pin: bool
) -> Decision:
    """Puts an earlier version back in service, by default the one that served before."""
    with workspace.model(key).changing_state() as entry:
        version = version_to_restore(workspace, entry, number)
        _pin(entry, version.number, pin)
        return entry.roll_back(version.number, "person", reason)


def version_to_promote(workspace: Workspace, entry: ModelState, number: int | None) -> Version:
    return _whole_version(workspace, entry.key, entry.latest if number is None else number)


def version_to_restore(workspace: Workspace, entry: ModelState, number: int | None) -> Version:
    if number is None and entry.fallback is None:
        raise PipelineError(
            f"no version of {entry.key} served before this one: name one with --version"
        )
    return _whole_version(workspace, entry.key, entry.fallback if number is None else number)


def change_served_version(
    workspace: Workspace,
    key: str,
    move: Callable[..., Decision],
    announce: Callable[[Decision], None],
    warn: Warn,
    **how: Any,
) -> Published | None:
    """Makes a person's `move`, and leaves no export of the version that left service.

    The decision is announced first, since it holds whatever becomes of the exports.
    """
    from kernel_pipeline.pipeline.publish import follow_champion

    announce(move(workspace, key, **how))
    return follow_champion(workspace, key, warn)


def release(workspace: Workspace, name: str, reason: str) -> list[str]:
    """Takes a drop out of quarantine, by its name or id. Returns the keys that it feeds again."""
    drop, path = quarantined_drop(workspace, name)
    keys = [key for key, held in _held_back(workspace).items() if drop in held]
    for key in keys:
        with workspace.model(key).changing_state() as entry:
            _release(entry, [drop])
            entry.trained_on = ""
            entry.record("released", None, "person", f"{path}: {reason}")
    return keys


def quarantined_drop(workspace: Workspace, name: str) -> tuple[str, str]:
    """Finds the one quarantined drop with this name or id. Gives its id and its path."""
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
        key: [*entry.quarantined, *(fed.get(key, ()) if entry.suspects.unchecked_leads else ())]
        for key, entry in workspace.model_states().items()
    }


def apply_verdict(workspace: Workspace, validation: Validation) -> Decision | None:
    """Promotes a waiting version that passed, and refuses or rolls back one that failed.

    Only a conclusive verdict acts, and only if no weightier one stands against it.
    """
    key = validation.key
    number = validation.version
    summary = validation.summary()
    with workspace.model(key).changing_state() as entry:
        if validation.is_fatal or not validation.reduced:
            entry.validated = sorted({*entry.validated, number})
        standing = workspace.model(key).validations(number).standing() or validation
        if not validation.is_conclusive or standing.condemns != validation.condemns:
            return None
        if entry.awaiting_validation == number:
            entry.awaiting_validation = None
            if validation.condemns:
                return entry.record("refused", number, "validation", summary)
            return entry.promote(number, "validation", summary)
        if validation.condemns and entry.champion == number and not entry.pinned:
            sound = (n for n in reversed(entry.served[:-1]) if _can_serve(workspace, key, n))
            if fallback := next(sound, None):
                waiting = entry.awaiting_validation
                decision = entry.roll_back(fallback, "validation", f"version {number}: {summary}")
                entry.awaiting_validation = waiting
                return decision
    return None


def _can_serve(workspace: Workspace, key: str, number: int) -> bool:
    return (
        not workspace.model(key).damage(number)
        and not workspace.model(key).validations(number).failure()
    )


def _whole_version(workspace: Workspace, key: str, number: int | None) -> Version:
    version = workspace.model(key).choose_version(number)
    if damage := workspace.model(key).damage(version.number):
        raise Damaged(damage)
    return version


def withdraw_relabelled(workspace: Workspace) -> None:
    """Takes out of service each model whose files all feed another key now.

    That was a mislabelling. One whose files were only taken out of the inbox keeps serving.
    """
    drop_index = workspace.drops.ledger()
    fed = drop_index.feeding()
    for key, before in workspace.model_states().items():
        if key in fed or not before.champion or before.pinned:
            continue
        try:
            version = workspace.model(key).version(before.champion)
        except Damaged:
            continue
        drops = [drop for drop in version.drops if not drop.is_feedback]
        if not version.follows_drops and all(drop.id in drop_index.active() for drop in drops):
            continue
        successors = [drop_index.successors(drop.id, drop.name) for drop in drops]
        if all(any(r.valid_rows and key not in r.valid_rows for r in each) for each in successors):
            with workspace.model(key).changing_state() as entry:
                reason = "its files now feed another model"
                entry.record("withdrawn", entry.champion, "gate", reason)
                entry.served = []
                entry.trained_on = ""
                entry.awaiting_validation = None


def free_dated_builds(workspace: Workspace) -> None:
    """Lets the gate judge again each drop that waited for a file which is now dated, or gone."""
    active = workspace.drops.ledger().active()
    for key, before in workspace.model_states().items():
        if due := [drop for drop, undated in before.awaiting_date.items() if undated not in active]:
            with workspace.model(key).changing_state() as entry:
                for drop in due:
                    entry.awaiting_date.pop(drop, None)
                    entry.quarantined.pop(drop, None)


def _release(entry: ModelState, drops: list[str]) -> None:
    entry.quarantined = {d: why for d, why in entry.quarantined.items() if d not in drops}
    entry.released = sorted({*entry.released, *drops})


def _pin(entry: ModelState, number: int, pin: bool) -> None:
    entry.pinned = pin
    if pin:
        entry.keep(number)


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'change_champion': ('kernel_pipeline.pipeline.promotion', 'change_served_version'), 'heed_validation': ('kernel_pipeline.pipeline.promotion', 'apply_verdict')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.promotion import change_served_version as change_champion  # noqa: F401, F811
    from kernel_pipeline.pipeline.promotion import apply_verdict as heed_validation  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
