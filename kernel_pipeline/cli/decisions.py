"""The `promote`, `rollback`, `release` and `accept` commands."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import show, warn
from kernel_pipeline.pipeline import NO_REASON

if TYPE_CHECKING:
    from kernel_pipeline.workspace.state import Decision

VersionArgument = Annotated[
    str | None, typer.Argument(metavar="[VERSION]", help="The same as --version.")
]
ReasonOption = Annotated[str, typer.Option("--reason", help="It is recorded with the decision.")]
PinOption = Annotated[
    bool, typer.Option("--pin", help="Keep it in service until the next promote or rollback.")
]


def promote(
    version_argument: VersionArgument = None,
    model: o.ModelOption = None,
    version: Annotated[
        str | None, typer.Option(metavar="N", help="By default, the newest.")
    ] = None,
    reason: ReasonOption = NO_REASON,
    pin: PinOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Put a version in service, whatever the gate said.

    The files that it was trained on leave quarantine.
    """
    from kernel_pipeline.pipeline.promotion import promote

    _change_served_version(promote, workspace, model, version or version_argument, reason, pin)


def rollback(
    version_argument: VersionArgument = None,
    model: o.ModelOption = None,
    version: Annotated[
        str | None, typer.Option(metavar="N", help="By default, the one that served before.")
    ] = None,
    reason: ReasonOption = NO_REASON,
    pin: PinOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Put an earlier version back in service."""
    from kernel_pipeline.pipeline.promotion import roll_back

    _change_served_version(roll_back, workspace, model, version or version_argument, reason, pin)


def release(
    drop: Annotated[
        str, typer.Argument(metavar="DROP", help="Its name or id, as `status` gives it.")
    ],
    reason: ReasonOption = NO_REASON,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Free a file from quarantine, so that the next training uses it."""
    from kernel_pipeline.pipeline import promotion
    from kernel_pipeline.workspace.workspace import Workspace

    for key in promotion.release(Workspace.at(workspace), drop, reason):
        show(f"{drop} feeds {key} again; `kernel-pipeline run`, or the sensor, retrains it")


def accept(
    reason: Annotated[str, typer.Option("--reason", help="Why it is acceptable. It is recorded.")],
    model: o.ModelOption = None,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Accept a slowdown, so that later files are compared with the slower times.

    Without --model, it accepts those of all models.
    """
    from kernel_pipeline.pipeline import speed_history
    from kernel_pipeline.workspace.workspace import Workspace

    with observing("comparing the drops"):
        accepted = speed_history.accept(Workspace.at(workspace), model, reason)
    for line in accepted:
        show(f"accepted for {line}")


def _change_served_version(
    decide: Callable[..., "Decision"],
    folder: Path | None,
    model: str | None,
    version: str | None,
    reason: str,
    pin: bool,
) -> None:
    from kernel_pipeline.pipeline.promotion import change_served_version
    from kernel_pipeline.workspace.exports import exports_folder
    from kernel_pipeline.workspace.keys import one_key
    from kernel_pipeline.workspace.workspace import Workspace

    def announce(decision: "Decision") -> None:
        show(f"{key}: {decision.describe()}{' (pinned)' if pin else ''}")

    workspace = Workspace.at(folder)
    key = one_key(workspace, model)
    options = {"number": o.version_number(version), "reason": reason, "pin": pin}
    with observing("bringing the exports in step"):
        published = change_served_version(workspace, key, decide, announce, warn, **options)
    if published and published.files:
        show(f"{exports_folder(workspace, key)} now holds version {published.version}")
