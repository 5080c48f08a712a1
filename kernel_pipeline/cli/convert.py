"""The `convert` command."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import show, warn
from kernel_pipeline.runtime.errors import WrongCall

_MERGE_HELP = "Also write OUTPUT_merged.parquet, with these files' rows after the input's."


def convert(
    context: typer.Context,
    input_file: Annotated[
        Path, typer.Option("--input", metavar="F", help="A benchmark file in any known format.")
    ],
    output: Annotated[Path, typer.Option(metavar="F.parquet")],
    device: o.DeviceOption = None,
    arch: o.ArchOption = None,
    op_type: o.OpTypeOption = None,
    variant: o.VariantOption = None,
    dtype: o.DtypeOption = None,
    layout: o.LayoutOption = None,
    family: o.FamilyOption = None,
    toolchain: o.ToolchainOption = None,
    kernel_pattern: o.PatternOption = None,
    merge_with: Annotated[
        list[Path] | None,
        typer.Option("--merge_with", "--merge-with", metavar="F...", help=_MERGE_HELP),
    ] = None,
    workspace: o.WorkspaceOption = None,
) -> None:
    """One benchmark file to normalized parquet. It needs no workspace."""
    from kernel_pipeline.ingest.summary import summarize
    from kernel_pipeline.pipeline.convert import convert_files
    from kernel_pipeline.store.workspace import Workspace

    if context.args and not merge_with:
        raise WrongCall(f"unexpected argument {context.args[0]!r}")
    given = [input_file, *(merge_with or []), *map(Path, context.args)]
    paths = [o.existing_file(path) for path in given]
    flags = o.source_of(
        device=device,
        arch=arch,
        op_type=op_type,
        variant=variant,
        dtype=dtype,
        layout=layout,
        family=family,
        toolchain=toolchain,
        kernel_pattern=kernel_pattern,
    )
    written = convert_files(paths, output, flags, Workspace.at(workspace).settings, warn)
    show("\n".join([*summarize(written.pop(output)).lines(), f"wrote {output}"]))
    for target, merged in written.items():
        show(f"wrote {target}: {len(merged.rows):,} rows")
