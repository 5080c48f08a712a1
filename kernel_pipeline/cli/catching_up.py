"""Brings a workspace up to date, and tells what came of it."""

from pathlib import Path

from kernel_pipeline.cli.corrections import replace_namesakes
from kernel_pipeline.cli.terminal import show, tell, warn
from kernel_pipeline.cli.views import show_models, show_validation
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.defs.launcher import open_launcher
from kernel_pipeline.store.drop_index import read_drop_index, read_summary
from kernel_pipeline.store.inbox import name_of
from kernel_pipeline.store.registry import read_registry
from kernel_pipeline.store.status import read_status
from kernel_pipeline.store.validations import standing_validation
from kernel_pipeline.store.workspace import Workspace

_SUMMARIES = 20


def catch_up(
    workspace: Workspace,
    added: list[Path],
    observer: Observer,
    *,
    validate: bool,
    corrections: list[Path] | None = None,
) -> bool:
    """False if a drop or a version was refused, a run failed, or the hardware said no.

    `corrections` are the user's files that `added` came from, if they replace their namesakes.
    """
    decided = {key: len(entry.decisions) for key, entry in read_registry(workspace).items()}
    verdicts = []
    with open_launcher(workspace, observer) as runner:
        taken = runner.ingest()
        if corrections:
            added = replace_namesakes(workspace, added, corrections)
            taken += runner.ingest()
        named = [name_of(workspace, path) for path in added]
        all_well = _show_drops(workspace, list(dict.fromkeys([*named, *taken])))
        runner.train()
        if validate:
            verdicts = [standing_validation(workspace, *due) for due in runner.validate().items()]
        runner.publish()
    for verdict in verdicts:
        if verdict and verdict.status != "not_run":
            show_validation(verdict)
            all_well &= verdict.status == "passed"
    show()
    for key, entry in read_registry(workspace).items():
        for decision in entry.decisions[decided.get(key, 0) :]:
            all_well &= decision.action != "refused"
            (warn if decision.action == "refused" else tell)(f"{key}: {decision.describe()}")
    status = read_status(workspace)
    for drop in status.drops:
        if drop.status == "quarantined":
            warn(f"{drop.path} is in quarantine until `kernel-pipeline release` frees it")
            all_well &= drop.path not in named
    show_models(status)
    for failure in dict.fromkeys(runner.failures):
        tell(f"error: {failure}")
    return all_well and not runner.failures


def _show_drops(workspace: Workspace, names: list[str]) -> bool:
    drop_index, all_well = read_drop_index(workspace), True
    for name in names:
        unread = drop_index.unread.get(name)
        if unread and not unread.try_again:  # any other is told with the run that it failed
            tell(f"error: {name} is refused: {unread.reason}")
            all_well = False
        if unread or name not in drop_index.files:
            continue
        drop = drop_index.files[name].drop
        outcome, summary = drop_index.drops[drop], read_summary(workspace, drop)
        if outcome.status == "refused":
            tell(f"error: {name} is refused: {outcome.reason}")
            all_well = False
        elif outcome.name != name:
            show(f"{name}: the same drop as {outcome.name}")
        elif summary:
            show(
                f"{name}: "
                + "\n  ".join(summary.lines()[: None if len(names) <= _SUMMARIES else 1])
            )
            for warning in summary.warnings:
                warn(f"{name}: {warning}")
    return all_well
