"""A sweep as it was asked for."""

from dataclasses import dataclass

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.local_devices import find_matching
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Task
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.sweeps.sweep import Swept, sweep


@dataclass(frozen=True)
class SweepSpec:
    subject: BenchmarkTarget
    device: Device
    """It need not be attached."""
    kernels: list[str]
    works: list[ProblemSpec]

    @property
    def tasks(self) -> list[Task]:
        return [(work, self.kernels) for work in self.works]

    def carry_out(self, budget: int | None, observer: Observer) -> Swept:
        """Raises NotAttached if this machine lacks the device."""
        self.subject.check_dtype()
        cards = find_matching(self.device, Catalog.load(self.subject.family.workspace.settings))
        if not budget:
            return sweep(self.subject, cards, self.tasks, observer)
        from kernel_pipeline.pipeline.sweeps.tuning import Pool, budget_sweep

        return budget_sweep(
            Pool(self.subject, self.device, self.works, self.kernels), cards, budget, observer
        )
