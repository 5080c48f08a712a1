import dagster as dg
from pydantic import Field

from kernel_pipeline.defs.metadata import bullets, check, images, table
from kernel_pipeline.defs.partitions import every_partition, model_keys
from kernel_pipeline.defs.resources import WorkspaceFolder
from kernel_pipeline.pipeline.inputs import all_inputs
from kernel_pipeline.report import tables
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.store.exports import exports_folder
from kernel_pipeline.store.status import read_status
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


@dg.asset(
    group_name="train",
    kinds={"pandas", "matplotlib"},
    partitions_def=model_keys,
    deps=["training_set"],
)
def analysis(context: dg.AssetExecutionContext, folder: WorkspaceFolder) -> dg.MaterializeResult:
    """Arithmetic intensity, occupancy and work imbalance of each problem's best kernel."""
    from kernel_pipeline.pipeline.inputs import training_set
    from kernel_pipeline.pipeline.model_analysis import analyse_model

    workspace = folder.open()
    inputs = all_inputs(workspace).get(context.partition_key)
    data = training_set(workspace, inputs) if inputs else None
    if not inputs or not data or not data.works.any():
        return dg.MaterializeResult(metadata={"nothing to analyze": "there is no valid timing"})
    found, path = analyse_model(workspace, data, inputs.data_fingerprint)
    shown = {
        name: (path / name).read_bytes()
        for name in ("roofline.png", "Occupancy_vs_perfconfig_params.png")
        if (path / name).exists()
    }
    return dg.MaterializeResult(
        metadata={
            "path": dg.MetadataValue.path(path),
            "best kernels": table(tables.best_rows(found, 20)),
            **({"correlations": table(tables.correlation_rows(found))} if found.parameters else {}),
            **images("plots", shown),
        }
    )


@dg.asset(
    group_name="ship",
    kinds={"cplusplus"},
    partitions_def=model_keys,
    deps=["model", "hardware_validation", "kernel_sets"],
)
def exports(
    context: dg.AssetExecutionContext, config: ExportConfig, folder: WorkspaceFolder
) -> dg.MaterializeResult:
    """The version in service as a C++ header, and the few kernels worth compiling."""
    from kernel_pipeline.pipeline.publish import publish

    workspace = folder.open()
    found = publish(workspace, context.partition_key, context.log.warning, **config.model_dump())
    if found is None or not found.files:
        return dg.MaterializeResult(
            metadata={"nothing to export": found.problem if found else "no version is in service"}
        )
    return dg.MaterializeResult(
        metadata={
            "version": found.version,
            "path": dg.MetadataValue.path(exports_folder(workspace, context.partition_key)),
            "files": ", ".join(found.files),
            "the header": found.header.describe()
            if found.header and not found.problem
            else found.problem,
            "kernels that the header scores": found.shortlist,
            f"kernels that keep every problem within {found.options['within']:.0%}": len(
                found.kernels
            ),
            "caveat": read_version(workspace, context.partition_key, found.version).caveat()
            or "none",
            "efficiency against kernels": table(tables.curve_rows(found.curve)),
        }
    )


@dg.asset(
    group_name="ship",
    kinds={"json"},
    check_specs=[
        dg.AssetCheckSpec(
            "sets_valid",
            asset="kernel_sets",
            description="Passes if each set loads, and has a kernel that can be built.",
        )
    ],
)
def kernel_sets(folder: WorkspaceFolder) -> dg.MaterializeResult:
    """The sets in assets_config/kernel_sets. By name, they give candidates to select, export and
    sweep.
    """
    from kernel_pipeline.kernel_sets.reading import Context, read_set
    from kernel_pipeline.kernel_sets.rules import sift
    from kernel_pipeline.kernel_sets.tables import Tables
    from kernel_pipeline.pipeline.kernel_lists import named_sets

    workspace, rows, faults = folder.open(), [], []
    rules = Tables.load(workspace.settings)
    for name, path in named_sets(workspace).items():
        try:
            found = read_set(path, rules, Context())
            sifted = sift(found, rules, 0)
        except PipelineError as error:
            faults.append(str(error))
            continue
        faults += [f"{name}: no kernel is valid"] * (not sifted.valid)
        commonest = max(sifted.reasons, key=sifted.reasons.__getitem__, default=None)
        rows.append(
            {
                "set": name,
                "targets": ", ".join(found.targets),
                "kernels": f"{found.count:,}",
                "valid": f"{sifted.valid:,}",
                "commonest fault": commonest,
            }
        )
    return dg.MaterializeResult(
        metadata={"sets": table(rows), "faults": bullets(faults)},
        check_results=[check("sets_valid", faults, f"{len(rows)} sets are sound")],
    )


@dg.asset(group_name="ship", kinds={"html"}, deps=[every_partition("hardware_validation")])
def report(folder: WorkspaceFolder) -> dg.MaterializeResult:
    """One page that answers "can I ship this model?" for every model."""
    from kernel_pipeline.report.page import ship_answer, write_report
    from kernel_pipeline.store.validations import standing_validation

    workspace = folder.open()
    path, good, rows = write_report(workspace), workspace.settings.validation.good, []
    for model in read_status(workspace).models:
        answer, _, why = ship_answer(
            model, standing_validation(workspace, model.key, model.version or 0), good
        )
        rows.append({"model": model.key, "ship?": answer, "why": why})
    return dg.MaterializeResult(
        metadata={"path": dg.MetadataValue.path(path), "models": table(rows)}
    )
