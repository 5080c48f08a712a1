"""The `run` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import observing, tell
from kernel_pipeline.common.text import as_one_line
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, cause_of


def run(
    files: Annotated[
        list[Path] | None,
        # A file that cannot be read is no wrong call: it costs only itself.
        typer.Argument(
            metavar="[FILE]...", readable=False, help="Benchmark files to add as drops."
        ),
    ] = None,
    device: o.DeviceOption = None,
    arch: o.ArchOption = None,
    op_type: o.OpTypeOption = None,
    variant: o.VariantOption = None,
    dtype: o.DtypeOption = None,
    layout: o.LayoutOption = None,
    family: o.FamilyOption = None,
    toolchain: o.ToolchainOption = None,
    kernel_pattern: o.PatternOption = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Replace the inbox's files of the same name, under any device."
        ),
    ] = False,
    no_validate: Annotated[
        bool, typer.Option("--no-validate", help="Leave the hardware alone.")
    ] = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Add files as drops, then bring every stale asset up to date."""
    from kernel_pipeline.cli.catching_up import catch_up
    from kernel_pipeline.cli.corrections import warn_of_namesakes
    from kernel_pipeline.ingest.companions import companion_of
    from kernel_pipeline.ingest.sidecars import is_sidecar
    from kernel_pipeline.store import inbox
    from kernel_pipeline.store.workspace import Workspace

    source = o.source_of(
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
    if source.given() and not files:
        raise WrongCall(
            "source flags apply to the files that are named; for a file in the inbox, name it or"
            " write a sidecar"
        )
    if replace and not files:
        raise WrongCall("--replace needs the corrected file: `kernel-pipeline run FILE --replace`")
    place, added, all_well = Workspace.open(workspace), [], True
    companions = {companion_of(path) for path in filter(os.path.isfile, files or [])}
    for path in files or []:
        try:
            if not is_sidecar(o.existing_file(path).name) and path not in companions:
                added.append(inbox.add(place, path, source, overwrite=not replace))
        except (PipelineError, OSError) as error:
            cause = cause_of(error)
            named = cause if str(path) in cause else f"{path}: {cause}"
            tell(f"error: {as_one_line(named)}")
            all_well = False
    if not replace:
        warn_of_namesakes(place, added)
    with observing() as observer:
        corrections = files if replace else None
        all_well &= catch_up(
            place, added, observer, validate=not no_validate, corrections=corrections
        )
    raise typer.Exit(0 if all_well else 1)
