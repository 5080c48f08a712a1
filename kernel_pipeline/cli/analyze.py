"""The `analyze` command."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import show, show_table, tell, warn
from kernel_pipeline.common.files import require_file
from kernel_pipeline.runtime.plurals import counted, out_of

if TYPE_CHECKING:
    from kernel_pipeline.timings.sidecar import Sidecar

_ROWS_SHOWN = 20
_PLOT_HELP = "The plot: intensity, occupancy, imbalance, or sizes."
_THRESHOLD_HELP = "Keep each problem's best (m), those within n% of it (mn), or its top n% (qn)."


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


@o.with_source_flags
def analyze(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Benchmark files in any known format.")
    ],
    n: Annotated[
        float, typer.Option("--n", min=0, max=100, help="The percentage for --t mn and qn.")
    ] = 5,
    plot: Annotated[
        Plot, typer.Option("--m", metavar="ai|oc|wi|nmk|all", help=_PLOT_HELP)
    ] = Plot.ALL,
    threshold: Annotated[
        Threshold, typer.Option("--t", metavar="m|mn|qn", help=_THRESHOLD_HELP)
    ] = Threshold.M,
    folder: Annotated[
        Path | None,
        typer.Option("--o", metavar="DIR", help="Write the plots and metrics.csv here."),
    ] = None,
    cus: Annotated[
        int | None, typer.Option("--c", min=1, help="The CU count, whatever the file says.")
    ] = None,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
    *,
    source: "Sidecar",
) -> None:
    """Show the intensity, occupancy and imbalance of the best kernels."""
    from kernel_pipeline.pipeline.analyze import analyze_files, write_analyses
    from kernel_pipeline.report.analysis_metrics import best_rows, correlation_rows
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.workspace.workspace import Workspace

    paths = [require_file(path) for path in files]
    settings = Workspace.at(workspace).settings
    with observing("reading the timings"):
        analyses = analyze_files(paths, source, settings, threshold, n, cus, warn)
    for (file, key), analysis in analyses.items():
        device = analysis.device
        size = f"{counted(device.num_cus, 'CU')} × {counted(device.simds_per_cu, 'SIMD')}"
        show(f"{file}: {key}, {size}")
        best = out_of(len(analysis.rows), analysis.valid_rows, "valid row", "is")
        show(f"{best} the best for {counted(analysis.problems, 'problem')}\n")
        show_table(best_rows(analysis, _ROWS_SHOWN))
        if len(analysis.rows) > _ROWS_SHOWN:
            show(f"and {len(analysis.rows) - _ROWS_SHOWN:,} more")
        if analysis.parameters:
            show("\nCorrelation, over those rows:")
            show_table(correlation_rows(analysis))
        show()
    if folder:
        with observing("drawing the plots"):
            write_analyses(analyses, plot, folder, Guard(paths, force))
        tell(f"wrote the plots and metrics.csv to {folder}")
    else:
        tell("pass --o DIR for the plots and for every chosen row")
