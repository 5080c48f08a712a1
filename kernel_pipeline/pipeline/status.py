"""Reads a workspace's snapshot, and keeps its report, charts and analyses current.

Sensors import this module, so matplotlib is imported only where something is drawn.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from kernel_pipeline.pipeline.comparisons import read_comparison, update_comparisons
from kernel_pipeline.pipeline.workload import workload_findings, workspace_workload
from kernel_pipeline.report.status import Backlog, status_fields
from kernel_pipeline.runtime.errors import PipelineError, cause_of
from kernel_pipeline.timings.figures import has_figure
from kernel_pipeline.workspace.cache import CacheEntry
from kernel_pipeline.workspace.snapshot import ModelSnapshot, Snapshot
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kernel_pipeline.report.analysis_metrics import Analysis
    from kernel_pipeline.timings.training_set import TrainingSet

REPORT_ADDRESS = "/report.html"
"""Where `ui` serves the report."""


def read_snapshot(workspace: Workspace) -> Snapshot:
    return Snapshot(workspace, workspace_workload, read_comparison)


def read_backlog(snapshot: Snapshot) -> Backlog:
    from kernel_pipeline.pipeline.stages import INGEST, TRAIN  # which imports this module

    _ = snapshot.ledger  # raises if it is damaged: finding what waits would begin it again
    backlog = Backlog([], [], [])
    for stage, names in ((INGEST, backlog.files), (TRAIN, backlog.models)):
        try:
            names.extend(sorted(stage.due(snapshot.workspace)))
        except (PipelineError, OSError) as error:
            backlog.errors.append(f"it is not known what waits for {stage.name}: {cause_of(error)}")
    return backlog


def report_path(workspace: Workspace) -> Path:
    return workspace.root / "reports" / "report.html"


def report_entry(snapshot: Snapshot) -> CacheEntry:
    """Returns the report's entry in the cache. Its inputs cover all that the page shows."""
    histories = {
        model.key: [len(model.state.decisions), model.validation_files]
        for model in snapshot.all_models
    }
    inputs = [
        status_fields(snapshot),
        histories,
        [model.speed_digest for model in snapshot.fed_models],
        snapshot.settings.validation.good,
        snapshot.workload_digest,
        snapshot.baseline_digest,
    ]
    return snapshot.workspace.cache.entry("report", inputs, report_path(snapshot.workspace).parent)


def update_report(workspace: Workspace) -> Path:
    """Brings comparisons, histories and the report up to date, and returns the report's path."""
    from kernel_pipeline.pipeline.speed_history import update_histories  # `status` does without it

    failures = [*update_comparisons(workspace), *update_histories(workspace).values()]
    snapshot = read_snapshot(workspace)

    def write(folder: Path) -> None:
        from kernel_pipeline.report.page import render_page

        charts = {
            model.key: cached_charts(model, model.served)
            for model in snapshot.models
            if model.served and not model.damage
        }
        page = render_page(snapshot, charts, [*workload_findings(workspace), *failures])
        (folder / report_path(workspace).name).write_text(page, encoding="utf-8")

    report_entry(snapshot).get(write)
    return report_path(workspace)


def cached_charts(model: ModelSnapshot, version: Version) -> dict[str, bytes]:
    """Returns an intact version's charts as PNG, by name. They are drawn only once."""
    if not version.figures:
        return {}

    def draw(folder: Path) -> None:
        from kernel_pipeline.report.charts import version_charts

        for name, image in version_charts(version, model.read_held_out_picks(version)).items():
            (folder / f"{name}.png").write_bytes(image)

    cache = model.snapshot.workspace.cache
    folder = cache.get(f"plots/{model.key}/v{version.number}", version.files, draw)
    return {path.stem: path.read_bytes() for path in folder.glob("*.png")}


def update_analysis(
    workspace: Workspace, data: "TrainingSet", inputs_digest: str
) -> tuple["Analysis", Path]:
    """Analyzes each problem's best kernel. Also returns the folder with the plots and metrics."""
    from kernel_pipeline.report.analysis_metrics import analyze_training_set, metrics_text

    analysis = analyze_training_set(data)

    def write(folder: Path) -> None:
        if has_figure(len(analysis.rows)):  # a few points show nothing
            from kernel_pipeline.report.analysis_plots import draw_plots

            for name, image in draw_plots(analysis, "all").items():
                (folder / name).write_bytes(image)
        text = metrics_text({("training set", str(analysis.key)): analysis})
        (folder / "metrics.csv").write_text(text, encoding="utf-8")

    name = f"analysis/{analysis.key}"
    return analysis, workspace.cache.entry(name, inputs_digest, workspace.root / name).get(write)
