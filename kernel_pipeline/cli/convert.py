"""The `convert` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import show, warn
from kernel_pipeline.common.files import existing_file
from kernel_pipeline.common.text import counted
from kernel_pipeline.runtime.errors import WrongCall

if TYPE_CHECKING:
    from kernel_pipeline.data.source import Source

_MERGE_HELP = "Also write OUTPUT_merged.parquet, with these files' rows after the input's."


@o.with_source_flags
def convert(
    context: typer.Context,
    input_file: Annotated[
        Path, typer.Option("--input", metavar="F", help="A benchmark file in any known format.")
    ],
    output: Annotated[Path, typer.Option(metavar="F.parquet", help="The file to write.")],
    merge_with: Annotated[
        list[Path] | None,
        typer.Option("--merge_with", "--merge-with", metavar="F...", help=_MERGE_HELP),
    ] = None,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
    *,
    source: "Source",
) -> None:
    """Convert a benchmark file to normalized parquet.

    It needs no workspace.
    """
    from kernel_pipeline.ingest.summary import summarize
    from kernel_pipeline.pipeline.convert import convert_files
    from kernel_pipeline.store.workspace import Workspace

    if context.args and not merge_with:
        raise WrongCall(f"unexpected argument {context.args[0]!r}")
    given = [input_file, *(merge_with or []), *map(Path, context.args)]
    paths = [path if path.is_dir() else existing_file(path) for path in given]
    with observing(f"converting {input_file}"):
        settings = Workspace.at(workspace).settings
        written = convert_files(paths, output, source, settings, warn, force=force)
    show("\n".join([*summarize(written.pop(output)).lines(), f"wrote {output}"]))
    for target, merged in written.items():
        show(f"wrote {target}: {counted(len(merged.rows), 'row')}")
