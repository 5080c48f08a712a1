"""A worker, and the sweeps that are sent to one."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from celery import Celery, Task, signals
from dagster._grpc.types import ExecuteStepArgs
from dagster._serdes import unpack_value
from dagster_celery.tasks import create_task

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.defs.cluster.executor import RetriedTask, cancellation_path, celery_settings
from kernel_pipeline.measure.local_devices import find_gpus, find_host
from kernel_pipeline.pipeline.sweeps.request import SweepPlan
from kernel_pipeline.pipeline.sweeps.sweep import SweepResult, measure_plan
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.leases import count_leases, has_worker_for, hold_lease, queue_for
from kernel_pipeline.workspace.workspace import ENVIRONMENT_VARIABLE, Workspace

_SWEEP_TASK = "kernel_pipeline.sweep"


class _IfStillWanted(Task):
    """Refuses to start a task that was given up while it waited in Redis for a worker."""

    throws = (PipelineError,)

    def before_start(self, task_id: str, args: Any, kwargs: dict[str, Any]) -> None:
        workspace = Workspace.open()
        if (marker := cancellation_path(workspace, task_id)).exists():
            marker.unlink()
            raise PipelineError("the task was cancelled before a worker took it")
        # A run that was killed could cancel nothing.
        step = kwargs.get("execute_step_args_packed")
        if step and not count_leases(workspace, unpack_value(step, ExecuteStepArgs).run_id)[0]:
            raise PipelineError("the step's run ended before a worker took it")


def serve(
    workspace: Workspace, tell: Callable[[str], None], *, cpu_steps: bool, measuring: bool
) -> None:
    """Takes tasks one at a time, in this very process, so that a measurement never shares it."""
    os.environ |= {
        ENVIRONMENT_VARIABLE: str(workspace.root),
        "DAGSTER_HOME": str(workspace.dagster_home()),
    }
    devices: list[str | None] = []
    if measuring:
        catalog = Catalog.load(workspace.settings)
        cards = [find_host(catalog), *find_gpus(catalog).usable]
        devices += dict.fromkeys(name for card in cards for name in card.names)
    if cpu_steps:
        devices.append(None)
    app = _app(workspace)
    queues = [queue_for(workspace, device) for device in devices]
    create_task(app, base=_IfStillWanted)
    app.task(name=_SWEEP_TASK, base=_IfStillWanted)(_sweep)
    with ExitStack() as serving, ExitStack() as task:
        signals.task_prerun.connect(
            lambda task_id, **_: task.enter_context(hold_lease(workspace, task_id)), weak=False
        )
        signals.task_postrun.connect(lambda **_: task.close(), weak=False)
        for queue in queues:
            serving.enter_context(hold_lease(workspace, queue))
        name = f"worker-{os.getpid()}@{socket.gethostname()}"
        tell(f"{name} serves {', '.join(device or 'CPU steps' for device in devices)}")
        app.Worker(
            hostname=name,
            queues=queues,
            pool_cls="solo",
            concurrency=1,
            without_gossip=True,
            without_mingle=True,
            quiet=True,
        ).start()


def sweep_on_worker(workspace: Workspace, plan: SweepPlan) -> SweepResult:
    """Sends a sweep to a worker that has its device, and waits for the result."""
    device = plan.device.name
    if not has_worker_for(workspace, device):
        raise PipelineError(f"{device} is not attached, and no worker has one")
    arguments = [plan.to_builtins()]
    app = _app(workspace)
    result = RetriedTask(
        workspace, lambda q: app.send_task(_SWEEP_TASK, arguments, queue=q), device
    )
    try:
        while not result.ready():
            time.sleep(0.5)
    except KeyboardInterrupt:
        result.revoke()
        raise
    reply = result.get()
    if "error" in reply:
        raise PipelineError(reply["error"])
    return SweepResult.from_builtins(reply)


def _sweep(plan: Any) -> dict[str, Any]:
    try:
        result = measure_plan(Workspace.open(), SweepPlan.from_builtins(plan), Observer(print))
    except PipelineError as error:
        return {"error": str(error)}
    return result.to_builtins()


def _app(workspace: Workspace) -> Celery:
    return Celery("dagster", config_source=celery_settings(workspace))
