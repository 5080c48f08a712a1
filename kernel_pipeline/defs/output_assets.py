"""The assets that follow from a model: its analysis, its exports and the report."""

import dagster as dg
from pydantic import Field

from kernel_pipeline.defs.metadata import bullets, check, images, table
from kernel_pipeline.defs.project import Step, asset
from kernel_pipeline.pipeline.inputs import all_inputs, training_set
from kernel_pipeline.pipeline.stages import EXPORT, TRAIN
from kernel_pipeline.report import tables
from kernel_pipeline.store.exports import EXPORTS_VERSION, exports_folder
from kernel_pipeline.store.ship_answer import ship_answer
from kernel_pipeline.store.status import read_status
from kernel_pipeline.store.validations import standing_validation
from kernel_pipeline.store.versions import read_version


class ExportConfig(dg.Config):
    """What is set here lasts for this model, also when a sensor exports it."""

    namespace: str | None = Field(
        None, description="The header's C++ namespace. At first, kernel_selector."
    )
    within: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The set keeps each problem within this share of its best. At first, 0.95.",
    )
    candidates: str | None = Field(
        None,
        description="A kernel set's name, or a file. At first, and for '', every measured kernel.",
    )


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
    config=ExportConfig,
    code_version=EXPORTS_VERSION,
)
def exports(step: Step) -> dg.MaterializeResult:
    """The version in service as a C++ header and a Python package, and the kernels to compile."""
    from kernel_pipeline.pipeline.publish import publish

    workspace = step.workspace
    found = publish(
        workspace,
        step.partition,
        step.context.log.warning,
        **step.config.model_dump(exclude_none=True),
    )
    if found is None or not found.files:
        why = found.problem if found else "no version is in service"
        return dg.MaterializeResult(metadata={"nothing to export": why})
    header = found.header.describe() if found.header and not found.problem else found.problem
    within = found.options["within"]
    return dg.MaterializeResult(
        metadata={
            "version": found.version,
            "path": dg.MetadataValue.path(exports_folder(workspace, step.partition)),
            "files": ", ".join(found.files),
            "the header": header,
            "kernels that the header scores": found.shortlist,
            f"kernels that keep every problem within {within:.0%}": len(found.kernels),
            "caveat": read_version(workspace, step.partition, found.version).caveat() or "none",
            "efficiency against kernels": table(tables.curve_rows(found.curve)),
        }
    )


@asset(
    "ship",
    {"json"},
    checks={"sets_valid": "Passes if each set loads, and has a kernel that can be built."},
)
def kernel_sets(step: Step) -> dg.MaterializeResult:
    """The sets in assets_config/kernel_sets, which give candidates to select, export and sweep."""
    from kernel_pipeline.pipeline.outputs import check_kernel_sets

    rows, faults = check_kernel_sets(step.workspace)
    return dg.MaterializeResult(
        metadata={"sets": table(rows), "faults": bullets(faults)},
        check_results=[check("sets_valid", faults, f"{len(rows)} sets are sound")],
    )


@asset("ship", {"html"}, deps_on_all=["hardware_validation"])
def report(step: Step) -> dg.MaterializeResult:
    """One page that answers "can I ship this model?" for every model."""
    from kernel_pipeline.pipeline.outputs import update_report

    path = update_report(step.workspace)
    rows = []
    for model in read_status(step.workspace).models:
        verdict = standing_validation(step.workspace, model.key, model.version or 0)
        answer, _, why = ship_answer(model, verdict, step.workspace.settings.validation.good)
        rows.append({"model": model.key, "ship?": answer, "why": why})
    return dg.MaterializeResult(
        metadata={"path": dg.MetadataValue.path(path), "models": table(rows)}
    )


ASSETS = [analysis, exports, kernel_sets, report]
