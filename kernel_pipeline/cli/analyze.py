"""The `analyze` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import tell


class Plot(StrEnum):
    AI = "ai"
    OC = "oc"
    WI = "wi"
    NMK = "nmk"
    ALL = "all"


class Threshold(StrEnum):
    M = "m"
    MN = "mn"
    QN = "qn"


def analyze(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Benchmark files in any known format.")
    ],
    n: Annotated[
        float, typer.Option("--n", min=0, max=100, help="The percentage for --t mn and qn.")
    ] = 5,
    plot: Annotated[
        Plot, typer.Option("--m", help="The plot: intensity, occupancy, imbalance, or sizes.")
    ] = Plot.ALL,
    threshold: Annotated[
        Threshold,
        typer.Option(
            "--t",
            help="Keep each problem's best (m), those within n% of it (mn), or its top n% (qn).",
        ),
    ] = Threshold.M,
    folder: Annotated[
        Path | None,
        typer.Option("--o", metavar="DIR", help="Write the plots and metrics.csv here."),
    ] = None,
    cus: Annotated[
        int | None, typer.Option("--c", min=1, help="The CU count, whatever the file says.")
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
    workspace: o.WorkspaceOption = None,
) -> None:
    """Arithmetic intensity, occupancy and work imbalance of each problem's best kernels."""
    from kernel_pipeline.cli.analysing import analyse_files, show_analysis, write_analyses
    from kernel_pipeline.store.workspace import Workspace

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
    analyses = analyse_files(files, flags, Workspace.at(workspace).settings, threshold, n, cus)
    for (file, _), analysis in analyses.items():
        show_analysis(file, analysis)
    if folder:
        write_analyses(
            analyses,
            [each for each in Plot if each != Plot.ALL] if plot == Plot.ALL else [plot],
            folder,
        )
    else:
        tell("pass --o DIR for the plots and for every chosen row")
