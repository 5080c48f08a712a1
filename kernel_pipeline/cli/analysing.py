"""The work of `analyze`: several files, each split by model key."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kernel_pipeline.cli.options import existing_file
from kernel_pipeline.cli.terminal import show, show_table, tell, warn
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.data.source import Source
from kernel_pipeline.ingest.device_resolution import source_beside
from kernel_pipeline.report.analysis.metrics import METRICS, Analysis, analyse
from kernel_pipeline.report.analysis.reading import read_for_analysis
from kernel_pipeline.report.tables import best_rows, correlation_rows
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import safe_name

Analyses = dict[tuple[str, str], Analysis]
_ROWS_SHOWN = 20


def analyse_files(
    paths: list[Path],
    flags: Source,
    settings: Settings,
    threshold: str,
    percent: float,
    cus: int | None,
) -> Analyses:
    found: Analyses = {}
    for path in dict.fromkeys(map(existing_file, paths)):
        try:
            table, profile = read_for_analysis(
                path, source_beside(path, flags, Catalog.load(settings)), settings, cus
            )
        except PipelineError as error:
            raise PipelineError(f"{path}: {error}") from None
        for warning in (each for each in table.warnings if "--arch unknown" not in each):
            warn(f"{path}: {warning}")
        for key, part in table.by_key():
            if not part.rows["is_valid"].any():
                warn(f"{path}: {key} has no valid row")
                continue
            analysis = found[str(path), str(key)] = analyse(
                key, profile(key.device), part, threshold, percent, cus
            )
            if lacking := [metric for metric in METRICS if analysis.rows[metric].isna().all()]:
                warn(
                    f"{path}: {key} has no {', '.join(lacking)}: they need a GEMM, convolution or"
                    " attention, a dtype, and tile_m and tile_n (see --kernel-pattern)"
                )
    if not found:
        raise PipelineError("there is no valid row to analyze")
    return found


def show_analysis(file: str, analysis: Analysis) -> None:
    device = analysis.device
    show(f"{file}: {analysis.key}, {device.num_cus} CUs × {device.simds_per_cu} SIMDs")
    show(
        f"{len(analysis.rows):,} of {analysis.valid_rows:,} valid rows are the best for"
        f" {analysis.problems:,} problems\n"
    )
    show_table(best_rows(analysis, _ROWS_SHOWN))
    if len(analysis.rows) > _ROWS_SHOWN:
        show(f"and {len(analysis.rows) - _ROWS_SHOWN:,} more")
    if analysis.parameters:
        show("\nCorrelation, over those rows:")
        show_table(correlation_rows(analysis))
    show()


def write_analyses(analyses: Analyses, plots: Sequence[str], folder: Path) -> None:
    """With several files or keys, each one's plots get a folder."""
    from kernel_pipeline.report.analysis.output import write_metrics, write_plots

    files = {file: Path(file).name.partition(".")[0] for file, _ in analyses}
    uses = Counter(files.values())
    names = {
        file: safe_name(stem) + f"-{place}" * (uses[stem] > 1)
        for place, (file, stem) in enumerate(files.items(), 1)
    }
    for (file, key), analysis in analyses.items():
        write_plots(
            analysis, list(plots), folder if len(analyses) == 1 else folder / names[file] / key
        )
    write_metrics(analyses, folder / "metrics.csv")
    tell(f"wrote the plots and metrics.csv to {folder}")
