"""The `exec` command."""

import os
import signal
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import tell, warn

# As it was before `main` added what suits only this program.
_ENVIRONMENT = dict(os.environ)
_FROZEN = "Time nothing where a model or a recorded winner exists. All ranks make the same choice."
_BY_SIZE = "Choose again for each power of two of a call's sizes, such as its length."
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as a shell has them


def exec(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The program, with its arguments.")
    ],
    frozen: Annotated[bool, typer.Option("--frozen", help=_FROZEN)] = False,
    by_size: Annotated[bool, typer.Option("--by-size", help=_BY_SIZE)] = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Run a program with every triton.autotune replaced by a faster tuner, which learns."""
    from kernel_pipeline.pipeline.autotuning import switch_options

    options = switch_options(workspace, warn, frozen=frozen, by_size=by_size)
    # Python ignores these two, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        # The program becomes this process, so its signals and its exit status are its own.
        os.execvpe(command[0], command, _ENVIRONMENT | options.variables(_ENVIRONMENT))
    except (OSError, ValueError) as error:
        tell(f"error: cannot run {command[0]!r}: {getattr(error, 'strerror', error)}")
        is_missing = isinstance(error, FileNotFoundError)
        raise typer.Exit(_NOT_FOUND if is_missing else _NOT_EXECUTABLE) from None
