from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Self

import dagster as dg

from kernel_pipeline.store.leases import hold_lease
from kernel_pipeline.store.workspace import Workspace


class WorkspaceFolder(dg.ConfigurableResource):
    """The folder that holds the inbox, the models and their verdicts."""

    path: str

    def open(self) -> Workspace:
        return Workspace.open(self.path)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        with hold_lease(self.open(), context.run.run_id) if context.run else nullcontext():
            yield self
