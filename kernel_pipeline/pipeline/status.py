"""TODO."""

import os
from pathlib import Path

from kernel_pipeline.common.files import write_text
from kernel_pipeline.pipeline.evaluation.findings import workload_findings
from kernel_pipeline.report.analysis_metrics import Analysis, analyze, metrics_text
from kernel_pipeline.report.analysis_plots import PLOT_FILES, draw_plots
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.reports import has_stamp, report_stamp
from kernel_pipeline.workspace.workspace import Workspace

REPORT_ADDRESS = "/report.html"
"""Where `ui` serves it."""


def report_path(workspace: Workspace) -> Path:
    return workspace.root / "reports" / "report.html"


def update_report(workspace: Workspace) -> Path:
    """Writes the report. A workspace that cannot be written to hands out its own, if current."""
    # Slow imports, which sensors do without.
    from kernel_pipeline.pipeline.evaluation.comparisons import update_comparisons
    from kernel_pipeline.report.page import write_report

    if not os.access(workspace.root, os.W_OK) and has_stamp(workspace, report_stamp(workspace)):
        return report_path(workspace)
    update_comparisons(workspace)
    return write_report(workspace, workload_findings(workspace))


def analyse_model(
    workspace: Workspace, data: TrainingSet, fingerprint: str
) -> tuple[Analysis, Path]:
    """Analyzes each problem's best kernel. Also gives the folder with the plots and metrics."""
    best = data.with_pairs(data.efficiency() == 1)
    fields = data.problems.iloc[best.problem].reset_index(drop=True)
    kernels = data.kernels.iloc[best.kernel].reset_index()
    latency = best.pairs["latency_ms"]
    rows = fields.assign(**{name: kernels[name] for name in kernels if name not in fields})
    rows = rows.assign(latency_ms=latency, tflops=best.pairs["gflop"] / latency, is_valid=True)
    parameters = [name for name in data.kernels if name not in fields]
    table = Normalized(rows, list(data.problems), parameters)
    found = analyze(data.about.key, data.about.device, table)
    folder = workspace.root / "analysis" / str(found.key)
    stamp = folder / ".fingerprint"
    with workspace.lock(f"analysis-{found.key}"):
        if not stamp.exists() or stamp.read_text() != fingerprint:
            images = draw_plots(found, "all")
            for name, image in images.items():
                with atomic(folder / name) as draft:
                    draft.write_bytes(image)
            for outdated in set(PLOT_FILES) - set(images):
                (folder / outdated).unlink(missing_ok=True)
            text = metrics_text({("training set", str(found.key)): found})
            write_text(folder / "metrics.csv", text)
            write_text(stamp, fingerprint)
    return found, folder
