"""The assets that train a model and validate it."""

from typing import Literal

import dagster as dg
from pydantic import Field

from kernel_pipeline.data.versions import TOO_LITTLE_DATA
from kernel_pipeline.defs import model_metadata
from kernel_pipeline.defs.metadata import bullets, check, table
from kernel_pipeline.defs.project import Project, Step, asset
from kernel_pipeline.pipeline import inputs as model_inputs
from kernel_pipeline.pipeline.stages import TRAIN, VALIDATE
from kernel_pipeline.pipeline.validation.dispatch import Validated, validate_model
from kernel_pipeline.store.drop_index import read_drop_index
from kernel_pipeline.store.registry import read_entry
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


@asset(
    "train",
    {"pandas", "parquet"},
    TRAIN,
    deps_on_all=["normalized"],
    checks={
        "timings_plausible": "Passes if there is no lone spike, and no two kernels time alike."
    },
)
def training_set(step: Step) -> dg.MaterializeResult:
    """One model key's drops that passed the screen: repeats merged, old toolchains replaced."""
    from kernel_pipeline.pipeline.train import admit_drops

    if step.partition not in read_drop_index(step.workspace).feeding():
        raise dg.Failure(f"no file in the inbox feeds {step.partition}", allow_retries=False)
    if (inputs := admit_drops(step.workspace, step.partition)) is None:
        faults = ["no drop is left to train on: see `status`"]
        return dg.MaterializeResult(check_results=[check("timings_plausible", faults, "")])
    data = model_inputs.training_set(step.workspace, inputs)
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


@asset(
    "train",
    {"xgboost", "scikitlearn"},
    TRAIN,
    deps=["training_set"],
    checks={
        "promotion": "Passes if the new version is no worse than the one in service.",
        "enough_data": "Passes if enough problems were held out, and enough kernels timed on each.",
    },
    config=TrainingConfig,
    code_version=model_inputs.TRAINING_VERSION,
)
def model(step: Step) -> dg.MaterializeResult:
    """The selector, judged on problems that it never saw. Unchanged data trains nothing."""
    from kernel_pipeline.pipeline.train import update_model

    workspace = step.workspace
    key = step.partition
    made = update_model(workspace, key, step.observer, again=step.config.even_if_unchanged)
    entry = read_entry(workspace, key)
    # The step before this one may have quarantined a drop.
    record = step.context.instance.get_run_record_by_id(step.context.run.run_id)
    began = (record and record.start_time) or float("inf")
    decisions = [
        each
        for each in entry.decisions
        if each in made or (each.by == "gate" and each.time.timestamp() >= began)
    ]
    lines = [decision.describe() for decision in decisions]
    for line in lines:
        step.context.log.info(line)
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


@asset(
    "validate",
    {"gpu"},
    VALIDATE,
    deps=["model"],
    checks={"hardware_verdict": "Passes if the picks come close to the oracle on the device."},
    config=ValidationConfig,
)
def hardware_validation(step: Step) -> dg.MaterializeResult:
    """The model's picks and their oracles, built just now and timed on the attached device."""
    options = step.config.model_dump()
    if options["sample"] == "default":
        options["sample"] = None
    done = validate_model(step.workspace, step.partition, step.observer, **options)
    outcome = f"; {done.decision.describe()}" if done.decision else ""
    step.context.log.info(done.validation.summary() + outcome)
    return dg.MaterializeResult(
        metadata=model_metadata.of_validation(done), check_results=[_verdict_check(done)]
    )


def record_validation(project: Project, instance: dg.DagsterInstance, done: Validated) -> None:
    """Shows a validation that was made outside any run, just as the asset would."""
    asset_key = project.key("hardware_validation")
    verdict = _verdict_check(done)
    project.add_partitions(instance, VALIDATE, [done.validation.key])
    instance.report_runless_asset_event(
        dg.AssetMaterialization(
            asset_key, partition=done.validation.key, metadata=model_metadata.of_validation(done)
        )
    )
    instance.report_runless_asset_event(
        dg.AssetCheckEvaluation(
            asset_key,
            str(verdict.check_name),
            verdict.passed,
            verdict.metadata,
            severity=verdict.severity,
            description=verdict.description,
        )
    )


def _verdict_check(done: Validated) -> dg.AssetCheckResult:
    summary = done.standing.summary()
    faults = [] if done.standing.status == "passed" else [summary]
    return check("hardware_verdict", faults, summary, severe=done.standing.condemns)


ASSETS = [training_set, model, hardware_validation]
