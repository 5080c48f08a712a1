"""The assets that train a model and validate it."""

from typing import Literal

import dagster as dg
from pydantic import Field

from kernel_pipeline.defs import views
from kernel_pipeline.defs.launchpad import Options
from kernel_pipeline.defs.steps import Step, asset
from kernel_pipeline.pipeline.inputs import TRAINING_VERSION, all_inputs
from kernel_pipeline.pipeline.stages import TRAIN, VALIDATE
from kernel_pipeline.pipeline.validation.dispatch import validate_model
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.registry import read_entry, read_registry
from kernel_pipeline.workspace.workspace import Workspace


class TrainingOptions(Options):
    even_if_unchanged: bool = Field(
        False, description="Train a new version although data and settings are the same."
    )


class ValidationOptions(Options):
    problems: int | None = Field(
        None, gt=0, description="How many, from 1. If empty, as in validation.yaml."
    )
    sample: Literal["default", "held_out", "training", "fresh"] = Field(
        "default",
        description="fresh times every kernel on problems that were never measured. default is as"
        " in validation.yaml.",
    )
    version: int | None = Field(
        None, ge=0, description="If empty, the one that waits for validation, or else serves."
    )
    only_if_missing: bool = Field(
        False, description="Keep an earlier verdict, unless another is due."
    )

    def check(self, workspace: Workspace) -> None:
        # The partition is not known before the run.
        newest = max((entry.latest for entry in read_registry(workspace).values()), default=0)
        if (self.version or 0) > newest:
            raise PipelineError(f"no model has a version {self.version}")


@asset("train", {"pandas", "parquet"}, TRAIN, deps_on_all=["normalized"])
def training_set(step: Step) -> dg.MaterializeResult:
    """One model key's drops that passed the screen: repeats merged, old toolchains replaced."""
    from kernel_pipeline.pipeline.train import admit_drops

    return views.of_training_set(
        step.workspace, admit_drops(step.workspace, step.partition)
    ).result()


@asset(
    "train",
    {"xgboost", "scikitlearn"},
    TRAIN,
    deps=["training_set", "workload"],
    config=TrainingOptions,
    code_version=TRAINING_VERSION,
)
def model(step: Step) -> dg.MaterializeResult:
    """The selector, judged on problems that it never saw. Unchanged data trains nothing."""
    from kernel_pipeline.pipeline.train import update_model

    workspace = step.workspace
    key = step.partition
    made = update_model(workspace, key, step.observer, again=step.config.even_if_unchanged)
    for decision in made:
        step.context.log.info(decision.describe())
    if any(decision.action == "refused" for decision in made):  # it may have quarantined a drop
        left = views.of_training_set(workspace, all_inputs(workspace).get(key))
        step.context.log_event(left.event(step.project.key("training_set"), key))
    view = views.of_model(step.project, key) or views.nothing("nothing was trained", views.UNFED)
    return view.result()


@asset("validate", {"gpu"}, VALIDATE, deps=["model"], config=ValidationOptions)
def hardware_validation(step: Step) -> dg.MaterializeResult:
    """The model's picks and their oracles, built just now and timed on the attached device."""
    key = step.partition
    options = step.config.model_dump()
    if options["sample"] == "default":
        options["sample"] = None
    # Asked for alone, it is meant. As a part of "Materialize all", it is done only if due.
    if not step.is_configured and (step.is_in_backfill or step.runs_with("model")):
        options["only_if_missing"] = True
    entry = read_entry(step.workspace, key)
    if not (options["version"] or entry.to_validate or entry.is_lost):
        return views.nothing("nothing to validate", views.UNSERVED).result()
    done = validate_model(step.workspace, key, step.observer, **options)
    outcome = f"; {done.decision.describe()}" if done.decision else ""
    step.context.log.info(done.validation.summary() + outcome)
    return views.of_validation(step.project, done.validation).result()


ASSETS = [training_set, model, hardware_validation]
