"""What this machine can build and run, and how to mend what it cannot."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.families.builtin import OwnFamily
from kernel_pipeline.measure.families.table import FAMILIES
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.local_devices import find_gpus, find_host
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.store.workspace import Workspace

_VENDORS = {"hip": "AMD GPU (HIP)", "cuda": "NVIDIA GPU (CUDA)"}


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str


def examine(workspace: Workspace) -> Iterator[Finding]:
    catalog = Catalog.load(workspace.settings)
    host, gpus = find_host(catalog), find_gpus(catalog)
    yield Finding("processor", True, host.device.name)
    for detail, count in Counter(_describe(each, gpus.usable) for each in gpus.usable).items():
        yield Finding("GPU" if count == 1 else f"{count} GPUs", True, detail)
    for driver, diagnosis in gpus.silent_drivers.items():
        # A machine with one vendor's card does not lack the other's.
        if diagnosis.suggests_a_card or not gpus.usable:
            yield Finding(_VENDORS[driver], False, str(diagnosis))
    for name, kind in FAMILIES.items():
        family, subject = kind(workspace), f"{name} family"
        cards = [host] if family.on_host else gpus.usable[:1]
        if missing := family.missing():
            yield from (Finding(subject, False, cause) for cause in missing)
        elif not cards:
            yield Finding(
                subject,
                True,
                f"{family.toolchain()} can build (sweep --build-only); there is no GPU to run on",
            )
        elif isinstance(family, OwnFamily):
            failure = _try_one_kernel(name, cards)
            yield Finding(
                subject,
                not failure,
                failure or f"{family.toolchain()}: a kernel ran right on {cards[0].device.name}",
            )
        else:
            yield Finding(subject, True, f"{family.toolchain()} has all that it needs")


def _describe(attached: LocalDevice, everyone: list[LocalDevice]) -> str:
    card, device = attached.card, attached.device
    parts = [
        f"{card.product} is {device.name} ({card.arch}, {device.num_cus} CUs), with"
        f" {card.driver.upper()} {card.driver_version}",
        attached.remark(),
    ]
    if attached.is_detected:
        parts.append("its profile is made from the driver's report")
    if sum(each.card.bus_id == card.bus_id for each in everyone) > 1:
        parts.append("the partitions of a card share its memory, so only one measures at a time")
    return "; ".join(filter(None, parts))


def _try_one_kernel(family: str, cards: list[LocalDevice]) -> str | None:
    with tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as folder:
        scratch = Workspace(Path(folder))
        subject = BenchmarkTarget.choose(scratch, family, "gemm")
        task = (subject.work({"m": 64, "n": 64, "k": 64}), subject.kernels(cards[0].device)[:1])
        try:
            with subject.family.open(cards, [task], Observer()) as sessions:
                failure = (
                    sessions[0].measure(*task, scratch.settings.validation.sweep_timing)[0].failure
                )
        except PipelineError as error:
            return str(error)
    return f"a trial kernel failed ({failure})" if failure else None
