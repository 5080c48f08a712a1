"""The jobs that a person starts from the launchpad: the commands that change a workspace.

Dagster shows the docstring of each job's function as its description.
"""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import dagster as dg
from pydantic import BaseModel, Field

from kernel_pipeline.common.config import Strict
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.defs.launcher import JobLauncher
from kernel_pipeline.defs.project import UPDATE_ALL, Project, plain_failures
from kernel_pipeline.defs.steps import config_schema, read_options
from kernel_pipeline.defs.sync import reconcile
from kernel_pipeline.pipeline import NO_REASON, promotion
from kernel_pipeline.pipeline.sweeps.request import SweepRequest
from kernel_pipeline.problems.synthetic import KINDS
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.workspace.keys import one_key
from kernel_pipeline.workspace.state import Decision

_PROGRESS_LINES = 10


class _JobContext(NamedTuple):
    project: Project
    instance: dg.DagsterInstance
    observer: Observer
    log: Callable[[str], None]


class UpdateOptions(Strict):
    validate_on_hardware: bool = Field(True, description="If false, the hardware is left alone.")


def update_all(context: _JobContext, options: UpdateOptions) -> None:
    """Brings everything up to date, as `kernel-pipeline run` does, and does only what is due."""
    from kernel_pipeline.pipeline.run import bring_up_to_date

    # Each stage is a separate run, whose job brings its executor and logger.
    launcher = JobLauncher(replace(context.project, is_merged=False), context.instance)
    with closing(launcher):
        result = bring_up_to_date(
            context.project.workspace,
            launcher.execute_all,
            [],
            lambda result: context.log(f"{counted(len(result.files), 'file')} came or went"),
            validate=options.validate_on_hardware,
        )
    for key, decision in result.decisions:
        context.log(f"{key}: {decision.describe()}")
    reconcile(context.project, context.instance)
    if result.failures:
        raise PipelineError("; ".join(dict.fromkeys(result.failures)))


# The fields of SweepRequest that the launchpad offers.
_SWEEP_DESCRIPTIONS = {
    "family": "triton, cpu, ck, or one in assets_config/families. A shortlist needs none.",
    "op": "For a built-in family: gemm_universal, batched_gemm or grouped_conv.",
    "variant": "For a convolution, such as forward or bwd_data.",
    "dtype": "Such as fp16. If empty, the family's first.",
    "layout": "Such as rcr. If empty, the family's first.",
    "config": "A kernel set, or a file in the workspace with one kernel name a line. If empty,"
    " the whole family.",
    "device": "Such as mi300x. If empty, the attached one.",
    "problems": f"A file in the workspace, or one of {', '.join(KINDS)}. If empty, a mix.",
    "problem": "One problem, such as m=64,n=4096,k=4096.",
    "limit": "At most this many kernels. If empty, all.",
    "builds": "Search the whole space for each problem's winner, with at most this many builds.",
    "minutes": "Search as `builds` does, and stop after this many minutes.",
    "budget": "Measure only this many pairs, those that teach most. If empty, all.",
    "start_from": "In a search: any part of the key of a related model to start from.",
    "shortlist": "Time only each served model's shortlist, by default on the workload.",
}


def sweep(context: _JobContext, request: SweepRequest) -> None:
    """Measures a family of kernels on the attached device, and puts the drop in the inbox."""
    from kernel_pipeline.defs.sweeping import sweep_anywhere
    from kernel_pipeline.pipeline.sweeps.sweep import SweepResult

    workspace = context.project.workspace
    for result in sweep_anywhere(workspace, request.relative_to(workspace.root), context.observer):
        if isinstance(result, SweepResult):
            if search := result.search:
                winners = ("; ".join(map(": ".join, row.items())) for row in search.rows())
                context.log("\n".join([*winners, *search.remarks()]))
            context.log(
                f"{counted(result.rows, 'pair')} measured on {result.device}, of which"
                f" {result.failed_rows:,} failed: {result.drop}"
            )


class PromoteOptions(Strict):
    model: str | None = Field(
        None, description="Any unambiguous part of a model key. It may be empty if there is one."
    )
    version: int | None = Field(None, gt=0, description="If empty, the newest.")
    reason: str = Field(NO_REASON, description="It is recorded with the decision.")
    pin: bool = Field(False, description="Keep it in service until the next promote or rollback.")


class RollbackOptions(PromoteOptions):
    version: int | None = Field(None, gt=0, description="If empty, the one that served before.")


def promote(context: _JobContext, options: PromoteOptions) -> None:
    """Puts a version in service, whatever the gate said. Its drops leave quarantine."""
    _change_served_version(context, options, promotion.promote)


def rollback(context: _JobContext, options: RollbackOptions) -> None:
    """Puts an earlier version back in service."""
    _change_served_version(context, options, promotion.roll_back)


def _change_served_version(
    context: _JobContext, options: PromoteOptions, decide: Callable[..., Decision]
) -> None:
    workspace = context.project.workspace
    key = one_key(workspace, options.model)
    promotion.change_served_version(
        workspace,
        key,
        decide,
        lambda decision: context.log(f"{key}: {decision.describe()}"),
        context.observer.warn,
        number=options.version,
        reason=options.reason,
        pin=options.pin,
    )


class ReleaseOptions(Strict):
    drop: str = Field("", description="Needed: its name or id, as the promotion check gives it.")
    reason: str = Field(NO_REASON, description="It is recorded with the decision.")


def release(context: _JobContext, options: ReleaseOptions) -> None:
    """Vouches for a quarantined drop, so that the next training uses it."""
    for key in promotion.release(context.project.workspace, options.drop, options.reason):
        context.log(f"{options.drop} feeds {key} again, from its next training")


class AcceptOptions(Strict):
    model: str | None = Field(None, description="Any part of a model key. If empty, all models.")
    reason: str = Field("", description="Needed: why the slowdown is acceptable. It is recorded.")


def accept(context: _JobContext, options: AcceptOptions) -> None:
    """Accepts a slowdown, so that later drops are compared with the slower times."""
    from kernel_pipeline.pipeline import speed_history

    for line in speed_history.accept(context.project.workspace, options.model, options.reason):
        context.log(f"accepted for {line}")


class _Action(NamedTuple):
    do: Callable[[_JobContext, Any], None]
    options: type[BaseModel]
    descriptions: Mapping[str, str] | None = None


ACTIONS = {
    UPDATE_ALL: _Action(update_all, UpdateOptions),
    "sweep": _Action(sweep, SweepRequest, _SWEEP_DESCRIPTIONS),
    "promote": _Action(promote, PromoteOptions),
    "rollback": _Action(rollback, RollbackOptions),
    "release": _Action(release, ReleaseOptions),
    "accept": _Action(accept, AcceptOptions),
}


def action_job(project: Project, name: str) -> dg.JobDefinition:
    """Defines a job of one step, which has the job's name."""
    action = ACTIONS[name]

    @dg.op(
        name=project.name(f"{name}_step"),  # an op may not share its job's name, but an alias may
        description=action.do.__doc__,
        config_schema=config_schema(action.options, action.descriptions),
        required_resource_keys={project.name("folder")},
        out=dg.Out(dg.Nothing),
    )
    def step(context: dg.OpExecutionContext) -> None:
        def progress(work: Work, done: int, total: int) -> None:
            if total and (done == total or done % max(1, total // _PROGRESS_LINES) == 0):
                context.log.info(work.describe(done, total))

        observer = Observer(context.log.warning, progress)
        with plain_failures(action.descriptions or action.options.model_fields):
            options = read_options(action.options, context.op_config, project.workspace)
            action.do(_JobContext(project, context.instance, observer, context.log.info), options)

    @dg.job(
        name=project.name(name),
        description=action.do.__doc__,
        executor_def=dg.in_process_executor,
        tags=project.tags(),
    )
    def job() -> None:
        step.alias(project.name(name))()

    return job
