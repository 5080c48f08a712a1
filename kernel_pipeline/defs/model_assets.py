from typing import Literal

import dagster as dg
from pydantic import Field

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.data.versions import TOO_LITTLE_DATA
from kernel_pipeline.defs import model_metadata
from kernel_pipeline.defs.metadata import bullets, check, table
from kernel_pipeline.defs.partitions import every_partition, model_keys
from kernel_pipeline.defs.resources import WorkspaceFolder
from kernel_pipeline.pipeline.inputs import all_inputs
from kernel_pipeline.pipeline.inputs import training_set as gathered
from kernel_pipeline.store.registry import read_entry
from kernel_pipeline.store.validations import not_run, standing_validation, unvalidated
from kernel_pipeline.store.versions import read_version


class TrainingConfig(dg.Config):
    even_if_unchanged: bool = Field(
        False, description="Train a new version although data and settings are the same."
    )


class ValidationConfig(dg.Config):
    problems: int | None = Field(
        None, gt=0, description="How many. By default, as in validation.yaml."
    )
    sample: Literal["default", "held_out", "training", "fresh"] = Field(
        "default", description="fresh times every kernel on problems that were never measured."
    )
    version: int | None = Field(None, description="By default, the one in service.")
    only_if_missing: bool = Field(False, description="Keep an earlier verdict, if there is one.")


@dg.asset(
    group_name="train",
    kinds={"pandas", "parquet"},
    partitions_def=model_keys,
    deps=[every_partition("normalized")],
    check_specs=[
        dg.AssetCheckSpec(
            "timings_plausible",
            asset="training_set",
            description="Passes if there is no lone spike, and no two kernels time exactly alike.",
        )
    ],
)
def training_set(
    context: dg.AssetExecutionContext, folder: WorkspaceFolder
) -> dg.MaterializeResult:
    """All that was measured for one model key, with repeats merged and old toolchains replaced."""
    workspace = folder.open()
    if (inputs := all_inputs(workspace).get(context.partition_key)) is None:
        raise dg.Failure(f"no file in the inbox feeds {context.partition_key}", allow_retries=False)
    data = gathered(workspace, inputs)
    quality = data.about.quality
    return dg.MaterializeResult(
        data_version=dg.DataVersion(inputs.data_fingerprint),
        metadata={
            "dagster/row_count": len(data.pairs),
            "problems": len(data.problems),
            "kernels": len(data.kernels),
            "failed pairs": int((~data.works).sum()),
            "drops": table(
                {
                    "file": d.name,
                    "time": f"{d.time:%Y-%m-%d %H:%M}",
                    "toolchain": d.toolchain,
                    "valid rows": f"{d.valid_rows:,}",
                }
                for d in inputs.drops
            ),
            "remarks": bullets(quality.remarks()),
        },
        check_results=[check("timings_plausible", quality.oddities(), "nothing stands out")],
    )


@dg.asset(
    group_name="train",
    kinds={"xgboost", "scikitlearn"},
    partitions_def=model_keys,
    deps=[training_set],
    check_specs=[
        dg.AssetCheckSpec(
            "promotion",
            asset="model",
            description="Passes if the new version is no worse than the one in service.",
        ),
        dg.AssetCheckSpec(
            "enough_data",
            asset="model",
            description=(
                "Passes if enough problems were held out, with enough kernels timed on each."
            ),
        ),
    ],
)
def model(
    context: dg.AssetExecutionContext,
    config: TrainingConfig,
    folder: WorkspaceFolder,
    observer: dg.ResourceParam[Observer],
) -> dg.MaterializeResult:
    """The selector, judged on problems that it never saw. Unchanged data trains nothing."""
    from kernel_pipeline.pipeline.train import update_model

    workspace, key = folder.open(), context.partition_key
    decisions = update_model(
        workspace,
        key,
        lambda *counts: observer.progress(f"training {key}", *counts),
        again=config.even_if_unchanged,
        warn=observer.warn,
    )
    entry = read_entry(workspace, key)
    lines = [decision.describe() for decision in decisions]
    for line in lines:
        context.log.info(line)
    standing = decisions or entry.decisions[-1:]
    refusals = [decision.describe() for decision in standing if decision.action == "refused"]
    number = entry.champion or entry.awaiting_validation
    version = read_version(workspace, key, number) if number else None
    thin = version.notes_of(TOO_LITTLE_DATA) if version else ["there is no model"]
    if version and (caveat := version.caveat()):
        thin.append(caveat)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(version.fingerprint if version else "none"),
        metadata={
            "decision": bullets(lines or ["up to date: nothing was trained"]),
            **(model_metadata.of_version(workspace, version) if version else {}),
        },
        check_results=[
            check("promotion", refusals, lines[-1] if lines else "up to date", severe=True),
            check("enough_data", thin, "enough problems were held out"),
        ],
    )


@dg.asset(
    group_name="validate",
    kinds={"gpu"},
    partitions_def=model_keys,
    deps=[model],
    check_specs=[
        dg.AssetCheckSpec(
            "hardware_verdict",
            asset="hardware_validation",
            description="Passes if the picks come close to the oracle on the device.",
        )
    ],
)
def hardware_validation(
    context: dg.AssetExecutionContext,
    config: ValidationConfig,
    folder: WorkspaceFolder,
    observer: dg.ResourceParam[Observer],
) -> dg.MaterializeResult:
    """The model's picks and their oracles, built just now and timed on the attached device."""
    from kernel_pipeline.pipeline.validation.validate import validate

    workspace, key = folder.open(), context.partition_key
    with workspace.lock(f"validate-{key}"):
        entry, result = read_entry(workspace, key), None
        number = entry.awaiting_validation or entry.champion
        if (
            config.only_if_missing
            and number
            and key not in unvalidated(workspace) | not_run(workspace)
        ):
            result = standing_validation(workspace, key, number)
        if result is None:
            sample = None if config.sample == "default" else config.sample
            result, decision = validate(
                workspace,
                key,
                observer,
                version=config.version,
                sample=sample,
                problems=config.problems,
            )
            context.log.info(result.summary() + (f"; {decision.describe()}" if decision else ""))
        # A spot check leaves the colour of a larger verdict as it is.
        standing = standing_validation(workspace, key, result.version) or result
    faults = [] if standing.status == "passed" else [standing.summary()]
    return dg.MaterializeResult(
        metadata=model_metadata.of_validation(result) | {"verdict that stands": standing.summary()},
        check_results=[
            check("hardware_verdict", faults, standing.summary(), severe=standing.condemns)
        ],
    )
