"""What a sweep is asked to do, and its three ways of doing it."""

from dataclasses import dataclass
from pathlib import Path

from kernel_pipeline.cli.options import existing_file
from kernel_pipeline.cli.terminal import show, tell, warn
from kernel_pipeline.errors import PipelineError
from kernel_pipeline.hardware.devices import Catalog, Device
from kernel_pipeline.ingest.problem_lists import read_problems
from kernel_pipeline.measure.messages import Failure, Work
from kernel_pipeline.measure.session import Observer, Task
from kernel_pipeline.measure.spreads import KINDS, spread
from kernel_pipeline.measure.subject import Subject, thinned
from kernel_pipeline.measure.sweep import sweep
from kernel_pipeline.model.domain import Domain
from kernel_pipeline.ops import OPS
from kernel_pipeline.store.retired import read_names, retired_kernels
from kernel_pipeline.store.workspace import Workspace


@dataclass(frozen=True)
class Order:
    subject: Subject
    catalog: Catalog
    device_name: str | None
    kernels: list[str]
    works: list[Work]

    @property
    def tasks(self) -> list[Task]:
        return [(work, self.kernels) for work in self.works]

    def device(self) -> Device:
        """The named one, which need not be attached."""
        if self.device_name:
            return self.subject.suited(self.catalog.named(self.device_name))
        return self.subject.cards(self.catalog, None)[0].device


def read_order(
    workspace: Workspace,
    family: str,
    op: str,
    variant: str | None,
    dtype: str | None,
    layout: str | None,
    config: str | None,
    device: str | None,
    problems: str | None,
    limit: int | None,
) -> Order:
    subject = Subject.choose(workspace, family, op, variant, dtype, layout)
    names = read_names(existing_file(Path(config))) if config else subject.kernels()
    retired = set(retired_kernels(workspace))
    kernels = thinned([name for name in names if name not in retired], limit)
    if not kernels:
        raise PipelineError("there is no kernel to measure")
    return Order(
        subject, Catalog.load(workspace.settings), device, kernels, _works(subject, problems)
    )


def build(order: Order, observer: Observer) -> None:
    device = order.device()
    order.subject.check_ready()
    results = order.subject.family.build(device, order.tasks, observer)
    for name, result in results.items():
        warn(f"{name}: {result}") if isinstance(result, Failure) else show(str(result))
    failed = sum(isinstance(result, Failure) for result in results.values())
    if failed or not results:
        raise PipelineError(
            f"{failed} of {len(results)} builds failed"
            if results
            else "no kernel is of this family"
        )


def measure(order: Order, budget: int | None, observer: Observer) -> None:
    cards = order.subject.cards(order.catalog, order.device_name)
    swept = sweep(order.subject, cards, order.tasks, observer)
    tell(
        f"{swept.rows:,} pairs were measured on {swept.device}, and {swept.failed_rows:,} failed."
        " `kernel-pipeline run` trains on them"
    )
    show(str(swept.drop))


def _works(subject: Subject, given: str | None) -> list[Work]:
    if given is None or (given in KINDS and not Path(given).exists()):
        return [
            subject.work(p)
            for p in spread(subject.op_type, on_host=subject.family.on_host, kind=given)
        ]
    op = OPS[subject.op_type]
    asked = read_problems(existing_file(Path(given)), op.required)
    try:
        fields = Domain(bounds={}, levels={}, optional=[], flops=None).read(
            asked.columns, op, asked.places
        )
        rows = dict.fromkeys(
            zip(*(values.astype(int).tolist() for values in fields.values()), strict=True)
        )
        return [subject.work(dict(zip(fields, row, strict=True))) for row in rows]
    except PipelineError as error:
        raise PipelineError(f"{given}: {error}") from None
