"""Dagster's Celery executor, with each validation sent to a host that has its device."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from dagster._core.execution.retries import RetryMode
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor, _submit_task

from kernel_pipeline.defs.cluster.queues import Watched, celery_settings
from kernel_pipeline.defs.project import PARTITION_TAG
from kernel_pipeline.workspace.drop_index import read_drop_index
from kernel_pipeline.workspace.leases import hold_lease
from kernel_pipeline.workspace.workspace import Workspace


class RoutingExecutor(CeleryExecutor):
    """Chooses a step's queue by its partition. Dagster's own goes by tags, which cannot."""

    def __init__(self, workspace: Workspace) -> None:
        url = workspace.settings.cluster.broker_url
        super().__init__(RetryMode.DISABLED, url, url, config_source=celery_settings(workspace))
        self._workspace = workspace

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        with hold_lease(self._workspace, plan_context.run_id):
            yield from core_celery_execution_loop(plan_context, execution_plan, self._submit)

    def _submit(
        self, app: Any, context: Any, step: Any, _: str, priority: int, known: Any
    ) -> Watched:
        partition = context.dagster_run.tags.get(PARTITION_TAG, "")
        key = read_drop_index(self._workspace).keys.get(partition)
        device = key.device if key and step.key.endswith("hardware_validation") else None

        def send(queue: str) -> Any:
            return _submit_task(app, context, step, queue, priority, known)

        return Watched(self._workspace, send, device)


def cluster_executor(workspace: Workspace) -> dg.ExecutorDefinition:
    return dg.executor("celery", requirements=dg.multiple_process_executor_requirements())(
        lambda _: RoutingExecutor(workspace)
    )
