"""The queues, and tasks that outlive the worker that took them."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from celery.result import AsyncResult

from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.text import counted
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.leases import clear_leases, count_leases, is_served, queue_for
from kernel_pipeline.workspace.workspace import Workspace

_NEVER = 10 * 365 * 24 * 3600


def celery_settings(workspace: Workspace) -> dict[str, Any]:
    url = workspace.settings.cluster.broker_url
    return {
        "broker_url": url,
        "result_backend": url,
        # A worker takes no task before it is free, and a lost one is sent again by Watched alone.
        "worker_prefetch_multiplier": 1,
        "task_acks_late": True,
        "broker_transport_options": {"visibility_timeout": _NEVER},
        "broker_connection_retry_on_startup": True,
    }


def cancel_mark(workspace: Workspace, task_id: str) -> Path:
    return workspace.root / "running" / "cancelled" / task_id


class Watched:
    """A Celery result. Celery itself would wait for ever on a dead worker or an unserved queue."""

    _result: AsyncResult
    _device: str | None

    def __init__(
        self, workspace: Workspace, submit: Callable[[str], AsyncResult], device: str | None
    ) -> None:
        """Sends the task. If no host has `device`, a CPU worker takes it and reports the lack."""
        self._workspace = workspace
        self._submit = submit
        self._wanted = device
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
        elif alive or is_served(self._workspace, self._device):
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
        write_text(cancel_mark(self._workspace, self._result.id), "")
        self._result.revoke()

    def _send(self) -> None:
        self._attempts += 1
        self._served_at = time.monotonic()
        if self._attempts > self._workspace.settings.schedule.attempts:
            self._error = f"its worker was lost {counted(self._attempts - 1, 'time')}"
            return
        self._device = self._wanted if is_served(self._workspace, self._wanted) else None
        self._result = self._submit(queue_for(self._workspace, self._device))
