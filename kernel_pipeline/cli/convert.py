"""The `convert` command."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import show, warn
from kernel_pipeline.runtime.errors import PipelineError, WrongCall

_DEFAULT_ARCH = "gfx950"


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
        typer.Option(
            "--merge_with",
            "--merge-with",
            metavar="F...",
            help="Also write OUTPUT_merged.parquet, with these files' rows after the input's.",
        ),
    ] = None,
    workspace: o.WorkspaceOption = None,
) -> None:
    """One benchmark file to normalized parquet. It needs no workspace."""
    from kernel_pipeline.common.devices import Catalog
    from kernel_pipeline.data.measurements import Normalized
    from kernel_pipeline.data.source import Source
    from kernel_pipeline.ingest.device_resolution import source_beside
    from kernel_pipeline.ingest.normalize import combine, normalize_file
    from kernel_pipeline.ingest.summary import summarize
    from kernel_pipeline.store.workspace import Workspace

    if context.args and not merge_with:
        raise WrongCall(f"unexpected argument {context.args[0]!r}")
    others = [o.existing_file(path) for path in [*(merge_with or []), *map(Path, context.args)]]
    if output.is_dir() or (
        output.exists() and any(map(output.samefile, [o.existing_file(input_file), *others]))
    ):
        raise PipelineError(
            f"{output}: {'a folder' if output.is_dir() else 'the output would replace an input'}"
        )
    settings = Workspace.at(workspace).settings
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

    def read(path: Path, given: Source) -> Normalized:
        try:
            source = source_beside(path, given, Catalog.load(settings))
            table = normalize_file(path, source, settings, fallback_arch=arch or _DEFAULT_ARCH)
        except PipelineError as error:
            raise PipelineError(f"{path}: {error}") from None
        for warning in table.warnings:
            warn(f"{path}: {warning}")
        return table

    table = read(o.existing_file(input_file), flags)
    rest = []
    for path in others:
        try:
            rest.append(read(path, Source(device=device)))
        except PipelineError:  # a file from another device keeps its own
            rest.append(read(path, Source()))
    table.write(output)
    show("\n".join([*summarize(table).lines(), f"wrote {output}"]))
    if rest:
        merged, target = combine([table, *rest]), output.with_name(f"{output.stem}_merged.parquet")
        merged.write(target)
        show(f"wrote {target}: {len(merged.rows):,} rows")
