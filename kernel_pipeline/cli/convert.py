"""The `convert` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import show, warn
from kernel_pipeline.common.files import require_file
from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.runtime.plurals import counted

if TYPE_CHECKING:
    from kernel_pipeline.timings.sidecar import Sidecar

_INPUT_HELP = f"A benchmark file in any known format. {o.REPEATS}"
_MERGE_HELP = "Also write OUTPUT_merged.parquet, with these files' rows after the input's."


@o.with_source_flags
def convert(
    context: typer.Context,
    inputs: Annotated[list[Path], typer.Option("--input", metavar="F", help=_INPUT_HELP)],
    output: Annotated[Path, typer.Option(metavar="F.parquet", help="The file to write.")],
    merge_with: Annotated[
        list[Path] | None,
        typer.Option("--merge_with", "--merge-with", metavar="F...", help=_MERGE_HELP),
    ] = None,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
    *,
    source: "Sidecar",
) -> None:
    """Convert a benchmark file to normalized parquet.

    It needs no workspace.
    """
    from kernel_pipeline.pipeline.convert import convert_files
    from kernel_pipeline.timings.summarize import summarize
    from kernel_pipeline.workspace.workspace import Workspace

    if context.args and not merge_with:
        raise WrongCall(f"unexpected argument {context.args[0]!r}")
    others = [*(merge_with or []), *map(Path, context.args)]
    for path in (*inputs, *others):
        if not path.is_dir():
            require_file(path)
    with observing(f"converting {inputs[0]}"):
        settings = Workspace.at(workspace).settings
        written = convert_files(inputs, others, output, source, settings, warn, force=force)
    show("\n".join([*summarize(written.pop(output)).lines(), f"wrote {output}"]))
    for target, merged in written.items():
        show(f"wrote {target}: {counted(len(merged.rows), 'row')}")
