"""The assets that follow from a model: its analysis, its exports and the report."""

from typing import get_args

import dagster as dg
from pydantic import Field

from kernel_pipeline.common.settings import KeptFormat, Namespace
from kernel_pipeline.defs import views
from kernel_pipeline.defs.metadata import images, table
from kernel_pipeline.defs.overview import of_all_models
from kernel_pipeline.defs.steps import Options, Step, asset
from kernel_pipeline.pipeline.inputs import all_inputs, training_set
from kernel_pipeline.pipeline.outputs import update_report
from kernel_pipeline.pipeline.stages import EXPORT, TRAIN
from kernel_pipeline.report import tables
from kernel_pipeline.workspace.export_settings import CLEARED, as_settings
from kernel_pipeline.workspace.exports import EXPORTS_VERSION
from kernel_pipeline.workspace.reports import has_stamp, report_stamp
from kernel_pipeline.workspace.workspace import Workspace

_LASTS = " It is saved in assets_config/exports/KEY.yaml. If empty, what is set there stays."
_CLEARS = f"{_LASTS} `{CLEARED}` takes it away."


class ExportOptions(Options):
    formats: list[KeptFormat] | None = Field(
        None,
        min_length=1,
        description=f"A list of some of {', '.join(get_args(KeptFormat))}.{_LASTS}",
    )
    namespace: Namespace | None = Field(None, description=f"The header's C++ namespace.{_LASTS}")
    within: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The few kernels keep each problem within this share of its oracle, such as"
        f" 0.95.{_LASTS}",
    )
    candidates: str | None = Field(
        None, description=f"A kernel set's name, or a path relative to assets_config.{_CLEARS}"
    )
    problems: str | None = Field(
        None,
        description="For the files of picks: a workload, relative to assets_config. By default,"
        f" the workspace's workload.{_CLEARS}",
    )
    like: str | None = Field(
        None, description=f"For a library's picks: a file that the target's build wrote.{_CLEARS}"
    )

    def check(self, workspace: Workspace) -> None:
        as_settings(workspace, self.model_dump(exclude_none=True))


@asset("train", {"pandas", "matplotlib"}, TRAIN, deps=["training_set"])
def analysis(step: Step) -> dg.MaterializeResult:
    """Arithmetic intensity, occupancy and work imbalance of each problem's best kernel."""
    from kernel_pipeline.pipeline.model_analysis import analyse_model

    workspace = step.workspace
    inputs = all_inputs(workspace).get(step.partition)
    data = training_set(workspace, inputs) if inputs else None
    if not inputs or not data or not data.works.any():
        return dg.MaterializeResult(metadata={"nothing to analyze": "there is no valid timing"})
    found, path = analyse_model(workspace, data, inputs.data_fingerprint)
    plots = [path / "roofline.png", path / "Occupancy_vs_perfconfig_params.png"]
    shown = {plot.name: plot.read_bytes() for plot in plots if plot.exists()}
    return dg.MaterializeResult(
        metadata={
            "path": dg.MetadataValue.path(path),
            "best kernels": table(tables.best_rows(found, 20)),
            **({"correlations": table(tables.correlation_rows(found))} if found.parameters else {}),
            **images("plots", shown),
        }
    )


@asset(
    "ship",
    {"cplusplus", "python"},
    EXPORT,
    deps=["model", "hardware_validation", "kernel_sets"],
    config=ExportOptions,
    code_version=EXPORTS_VERSION,
)
def exports(step: Step) -> dg.MaterializeResult:
    """The version in service as a header, a package or a library's picks; the kernels to build."""
    from kernel_pipeline.pipeline.publish import publish

    given = step.config.model_dump(exclude_none=True)
    publish(step.workspace, step.partition, step.context.log.warning, **given)
    view = views.of_exports(step.project, step.partition)
    return (view or views.nothing("nothing to export", views.UNSERVED)).result()


@asset("ship", {"json"})
def kernel_sets(step: Step) -> dg.MaterializeResult:
    """The sets in assets_config/kernel_sets, which give candidates to select, export and sweep."""
    return views.of_kernel_sets(step.workspace).result()


@asset("ship", {"html"}, deps=["baseline"], deps_on_all=["hardware_validation", "exports"])
def report(step: Step) -> dg.MaterializeResult:
    """All models in one table, and the report: can I ship them?"""
    if not has_stamp(step.workspace, report_stamp(step.workspace)):
        update_report(step.workspace)
    return of_all_models(step.project).result()


OUTPUT_ASSETS = [analysis, exports, kernel_sets, report]
