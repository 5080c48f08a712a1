"""The jobs that a person starts from the launchpad: the commands that change a workspace."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import existing_file
from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.common.text import counted
from kernel_pipeline.defs.launcher import JobLauncher
from kernel_pipeline.defs.project import UPDATE_ALL, Project
from kernel_pipeline.defs.reconcile import reconcile
from kernel_pipeline.defs.steps import Options, config_schema
from kernel_pipeline.pipeline import NO_REASON, promotion
from kernel_pipeline.pipeline.kernel_lists import find_list
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.problems.synthetic import KINDS
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.registry import Decision, matching_keys, one_key, read_entry
from kernel_pipeline.workspace.workspace import Workspace

_PROGRESS_LINES = 10


@dataclass(frozen=True)
class Call:
    """What an action is given."""

    project: Project
    instance: dg.DagsterInstance
    observer: Observer
    tell: Callable[[str], None]


class Action(Options):
    """A job's settings, with what it does. The docstring is the job's description."""

    def do(self, call: Call) -> None:
        raise NotImplementedError


class UpdateAll(Action):
    """Brings everything up to date, as `kernel-pipeline run` does, and does only what is due."""

    validate_on_hardware: bool = Field(True, description="If false, the hardware is left alone.")

    def do(self, call: Call) -> None:
        from kernel_pipeline.pipeline.run import bring_up_to_date

        # Each stage is a run of its own job. Those bring their executor and logger.
        launcher = JobLauncher(replace(call.project, is_merged=False), call.instance)
        with closing(launcher):
            result = bring_up_to_date(
                call.project.workspace,
                launcher.execute_all,
                [],
                lambda so_far: call.tell(f"{counted(len(so_far.files), 'file')} came or went"),
                validate=self.validate_on_hardware,
            )
        for key, decision in result.decisions:
            call.tell(f"{key}: {decision.describe()}")
        reconcile(call.project, call.instance)
        if result.failures:
            raise PipelineError("; ".join(dict.fromkeys(result.failures)))


class Sweep(Action):
    """Measures a family of kernels on the attached device, and puts the drop in the inbox."""

    family: str | None = Field(
        None,
        description="triton, cpu, ck, or one in assets_config/families. A shortlist needs none.",
    )
    op: str | None = Field(
        None, description="For a built-in family: gemm_universal, batched_gemm or grouped_conv."
    )
    variant: str | None = Field(None, description="For a convolution, such as forward or bwd_data.")
    dtype: str | None = Field(None, description="Such as fp16. If empty, the family's first.")
    layout: str | None = Field(None, description="Such as rcr. If empty, the family's first.")
    config: str | None = Field(
        None,
        description="A kernel set, or a file in the workspace with one kernel name a line. If"
        " empty, the whole family.",
    )
    device: str | None = Field(None, description="Such as mi300x. If empty, the attached one.")
    problems: str | None = Field(
        None,
        description=f"A file in the workspace, or one of {', '.join(KINDS)}. If empty, a mix.",
    )
    limit: int | None = Field(None, gt=0, description="At most this many kernels. If empty, all.")
    budget: int | None = Field(
        None,
        gt=0,
        description="Measure only this many pairs, those that teach most. If empty, all.",
    )
    start_from: str | None = Field(
        None, description="With a budget: any part of the key of a related model to plan from."
    )
    shortlist: bool = Field(
        False, description="Time only each served model's shortlist, by default on the workload."
    )

    def check(self, workspace: Workspace) -> None:
        if self.shortlist and self.budget:
            raise PipelineError("give either a budget or shortlist")
        if self.start_from and not self.budget:
            raise PipelineError("start_from needs a budget")
        if self.start_from:
            matching_keys(workspace, self.start_from)
        if not self.shortlist:
            if not self.family:
                raise PipelineError("a sweep needs a family, such as triton")
            choose_target(workspace, self.family, self.op, self.variant, self.dtype, self.layout)
        if self.device:
            Catalog.load(workspace.settings).named(self.device)
        if (config := _located(workspace, self.config)) and not Path(config).is_dir():
            find_list(workspace, config)
        if self.problems and self.problems not in KINDS:
            existing_file(workspace.root / self.problems)

    def do(self, call: Call) -> None:
        from kernel_pipeline.defs.sweeping import sweep_where_attached
        from kernel_pipeline.pipeline.sweeps.shortlists import plan_shortlists
        from kernel_pipeline.pipeline.sweeps.spec import plan_sweep

        workspace = call.project.workspace
        parts = (self.op, self.variant, self.dtype, self.layout)
        flags: dict[str, Any] = {"device": self.device, "limit": self.limit}
        for name in ("config", "problems"):
            flags[name] = list(filter(None, [_located(workspace, getattr(self, name))]))
        warn = flags["warn"] = call.observer.warn
        if self.shortlist:
            lists = plan_shortlists(workspace, None, self.family, *parts, **flags)
            specs = [each.as_sweep(workspace, warn) for each in lists]
        else:
            planned = plan_sweep(workspace, str(self.family), *parts, **flags)
            specs = [replace(planned, source=self.start_from)]
        for spec in specs:
            result = sweep_where_attached(workspace, spec, call.observer, self.budget)
            call.tell(
                f"{counted(result.rows, 'pair')} measured on {result.device}, of which"
                f" {result.failed_rows:,} failed: {result.drop}"
            )


class _Move(Action):
    model: str | None = Field(
        None, description="Any unambiguous part of a model key. It may be empty if there is one."
    )
    version: int | None = None
    reason: str = Field(NO_REASON, description="It is recorded with the decision.")
    pin: bool = Field(False, description="Keep it in service until the next promote or rollback.")

    def move(self, call: Call, how: Callable[..., Decision]) -> None:
        workspace = call.project.workspace
        key = one_key(workspace, self.model)
        promotion.change_champion(
            workspace,
            key,
            how,
            lambda decision: call.tell(f"{key}: {decision.describe()}"),
            call.observer.warn,
            number=self.version,
            reason=self.reason,
            pin=self.pin,
        )


class Promote(_Move):
    """Puts a version in service, whatever the gate said. Its drops leave quarantine."""

    version: int | None = Field(None, gt=0, description="If empty, the newest.")

    def check(self, workspace: Workspace) -> None:
        entry = read_entry(workspace, one_key(workspace, self.model))
        promotion.version_to_promote(workspace, entry, self.version)

    def do(self, call: Call) -> None:
        self.move(call, promotion.promote)


class Rollback(_Move):
    """Puts an earlier version back in service."""

    version: int | None = Field(None, gt=0, description="If empty, the one that served before.")

    def check(self, workspace: Workspace) -> None:
        entry = read_entry(workspace, one_key(workspace, self.model))
        promotion.version_to_restore(workspace, entry, self.version)

    def do(self, call: Call) -> None:
        self.move(call, promotion.roll_back)


class Release(Action):
    """Vouches for a quarantined drop, so that the next training uses it."""

    drop: str = Field("", description="Needed: its name or id, as the promotion check gives it.")
    reason: str = Field(NO_REASON, description="It is recorded with the decision.")

    def check(self, workspace: Workspace) -> None:
        promotion.quarantined_drop(workspace, self.drop)

    def do(self, call: Call) -> None:
        for key in promotion.release(call.project.workspace, self.drop, self.reason):
            call.tell(f"{self.drop} feeds {key} again, from its next training")


ACTIONS: dict[str, type[Action]] = {
    UPDATE_ALL: UpdateAll,
    "sweep": Sweep,
    "promote": Promote,
    "rollback": Rollback,
    "release": Release,
}


def action_job(project: Project, name: str) -> dg.JobDefinition:
    """Defines a job of one step, which has the job's name."""
    action = ACTIONS[name]

    @dg.op(
        name=project.name(f"{name}_step"),  # an op may not share its job's name, but an alias may
        description=action.__doc__,
        config_schema=config_schema(action, project.workspace),
        required_resource_keys={project.name("folder")},
        out=dg.Out(dg.Nothing),
    )
    def step(context: dg.OpExecutionContext) -> None:
        def progress(work: Work, done: int, total: int) -> None:
            if total and (done == total or done % max(1, total // _PROGRESS_LINES) == 0):
                context.log.info(work.describe(done, total))

        observer = Observer(context.log.warning, progress)
        action.read(context.op_config).do(
            Call(project, context.instance, observer, context.log.info)
        )

    @dg.job(
        name=project.name(name),
        description=action.__doc__,
        executor_def=dg.in_process_executor,
        tags=project.tags(),
    )
    def job() -> None:
        step.alias(project.name(name))()

    return job


def _located(workspace: Workspace, given: str | None) -> str | None:
    """Gives the path of a file in the workspace, and anything else as it is."""
    return str(workspace.root / given) if given and (workspace.root / given).exists() else given
