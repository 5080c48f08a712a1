"""The `examples` command."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli.terminal import show, warn
from kernel_pipeline.common.text import counted
from kernel_pipeline.runtime.errors import some_of

_FOLDER = "Where to put them. By default, ./examples."


def examples(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help=_FOLDER)] = Path("examples"),
) -> None:
    """Copy out the files that the manual's how-tos start from.

    A file that is there already is left as it is.
    """
    from kernel_pipeline.pipeline.examples import copy_examples

    copied, changed = copy_examples(folder)
    if changed:
        warn(f"left alone, though not as shipped: {some_of(changed)}")
    show(f"{counted(len(copied), 'file', 'was')} copied to {folder}")
