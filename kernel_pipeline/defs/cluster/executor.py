"""Dagster's Celery executor, with steps routed by device and sent again if their worker dies."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dagster as dg
from celery.result import AsyncResult
from dagster._core.execution.retries import RetryMode
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor, _submit_task

from kernel_pipeline.common.files import write_text
from kernel_pipeline.defs.project import PARTITION_TAG, plain_failures
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.workspace.leases import (
    clear_leases,
    count_leases,
    has_worker_for,
    hold_lease,
    queue_for,
)
from kernel_pipeline.workspace.workspace import Workspace

_NEVER = 10 * 365 * 24 * 3600


def celery_settings(workspace: Workspace) -> dict[str, Any]:
    url = workspace.settings.cluster.broker_url
    return {
        "broker_url": url,
        "result_backend": url,
        # A worker takes no task before it is free, and only RetriedTask sends a lost one again.
        "worker_prefetch_multiplier": 1,
        "task_acks_late": True,
        "broker_transport_options": {"visibility_timeout": _NEVER},
        "broker_connection_retry_on_startup": True,
    }


def cancellation_path(workspace: Workspace, task_id: str) -> Path:
    return workspace.root / "running" / "cancelled" / task_id


class RetriedTask:
    """Stands for a Celery result, which would wait for ever on a dead or missing worker."""

    _result: AsyncResult
    _device: str | None

    def __init__(
        self, workspace: Workspace, submit: Callable[[str], AsyncResult], device: str | None
    ) -> None:
        """Sends the task. If no host has `device`, a CPU worker takes it and reports the lack."""
        self._workspace = workspace
        self._submit = submit
        self._wanted_device = device
        self._wait_seconds = workspace.settings.cluster.worker_wait_seconds
        self._attempts = 0
        self._error = ""
        self._send()

    def ready(self) -> bool:
        alive, dead = count_leases(self._workspace, self._result.id)
        if self._error or self._result.ready():
            return True
        if dead:
            clear_leases(self._workspace, self._result.id)
            self._send()
        elif alive or has_worker_for(self._workspace, self._device):
            self._served_at = time.monotonic()
        elif self._device:
            self._cancel()
            self._send()
        elif time.monotonic() - self._served_at > self._wait_seconds:
            self._cancel()
            self._error = "no worker takes CPU steps: start `kernel-pipeline worker` on some host"
        return False

    def get(self) -> Any:
        if self._error:
            raise PipelineError(self._error)
        return self._result.get()

    def revoke(self) -> None:
        self._cancel()
        self._error = "the run was stopped"

    def _cancel(self) -> None:
        """Revokes the task. Celery tells only running workers, so a file tells later ones."""
        write_text(cancellation_path(self._workspace, self._result.id), "")
        self._result.revoke()

    def _send(self) -> None:
        self._attempts += 1
        self._served_at = time.monotonic()
        if self._attempts > self._workspace.settings.schedule.attempts:
            self._error = f"its worker was lost {counted(self._attempts - 1, 'time')}"
            return
        self._device = (
            self._wanted_device if has_worker_for(self._workspace, self._wanted_device) else None
        )
        self._result = self._submit(queue_for(self._workspace, self._device))


class RoutingExecutor(CeleryExecutor):
    """Chooses a step's queue by its partition. Dagster's executor can go only by tags."""

    def __init__(self, workspace: Workspace) -> None:
        url = workspace.settings.cluster.broker_url
        super().__init__(RetryMode.DISABLED, url, url, config_source=celery_settings(workspace))
        self._workspace = workspace

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        with plain_failures(), hold_lease(self._workspace, plan_context.run_id):
            yield from core_celery_execution_loop(plan_context, execution_plan, self._submit)

    def _submit(
        self, app: Any, context: Any, step: Any, _: str, priority: int, known_state: Any
    ) -> RetriedTask:
        partition = context.dagster_run.tags.get(PARTITION_TAG, "")
        key = self._workspace.drops.ledger().keys.get(partition)
        device = key.device if key and step.key.endswith("hardware_validation") else None

        def send(queue: str) -> Any:
            return _submit_task(app, context, step, queue, priority, known_state)

        return RetriedTask(self._workspace, send, device)


def cluster_executor(workspace: Workspace) -> dg.ExecutorDefinition:
    return dg.executor("celery", requirements=dg.multiple_process_executor_requirements())(
        lambda _: RoutingExecutor(workspace)
    )
