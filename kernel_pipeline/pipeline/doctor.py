"""Finds what this machine can build and run, and how to fix what it cannot."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.families.base import MeasurableFamily
from kernel_pipeline.measure.local_devices import LocalDevice, find_gpus, find_host
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.sweeps.candidates import subsample
from kernel_pipeline.pipeline.targets import family_names, load_family
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.workspace import Workspace

_VENDORS = {"hip": "AMD GPU (HIP)", "cuda": "NVIDIA GPU (CUDA)"}
_TRIAL_KERNELS = 8


@dataclass(frozen=True)
class DoctorFinding:
    topic: str
    ok: bool
    detail: str


def examine(workspace: Workspace) -> Iterator[DoctorFinding]:
    """Yields a finding on the processor, on each kind of GPU and on each family."""
    catalog = Catalog.load(workspace.settings)
    host = find_host(catalog)
    gpus = find_gpus(catalog)
    yield DoctorFinding("processor", True, host.device.name)
    for detail, count in Counter(_describe(gpu, gpus.usable) for gpu in gpus.usable).items():
        yield DoctorFinding("GPU" if count == 1 else f"{count} GPUs", True, detail)
    for driver, diagnosis in gpus.silent_drivers.items():
        # A machine with one vendor's card does not lack the other's.
        if diagnosis.suggests_a_card or not gpus.usable:
            yield DoctorFinding(_VENDORS[driver], False, str(diagnosis))
    with tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as build_cache:
        for name in family_names(workspace.settings):
            topic = f"{name} family"
            try:
                family = load_family(name, workspace.settings, Path(build_cache))
                if missing := family.missing():
                    yield from (DoctorFinding(topic, False, cause) for cause in missing)
                else:
                    cards = [host] if family.on_host else gpus.usable[:1]
                    yield _try_one_kernel(topic, family, cards)
            except PipelineError as error:
                yield DoctorFinding(topic, False, str(error))


def _describe(local: LocalDevice, gpus: list[LocalDevice]) -> str:
    card = local.card
    device = local.device
    parts = [
        f"{card.product} is {device.name} ({card.arch}, {device.num_cus} CUs), with"
        f" {card.driver.upper()} {card.driver_version}",
        local.remark(),
    ]
    if local.is_detected:
        parts.append("its profile is made from the driver's report")
    if sum(gpu.card.bus_id == card.bus_id for gpu in gpus) > 1:
        parts.append("the partitions of a card share its memory, so only one measures at a time")
    return "; ".join(filter(None, parts))


def _try_one_kernel(
    topic: str, family: MeasurableFamily, cards: list[LocalDevice]
) -> DoctorFinding:
    """Finds whether the family works, by running a kernel if the family lists any."""
    toolchain = family.toolchain()
    if not cards:
        can = "can build (sweep --build-only)" if family.names_give_key else "is all there"
        return DoctorFinding(topic, True, f"{toolchain} {can}; there is no GPU to run on")
    target = BenchmarkTarget.choose(family, next(iter(family.capabilities)))
    drawn = family.problems() or [{"m": 64, "n": 64, "k": 64}]
    problem = target.problem(min(drawn, key=_size))
    if not (kernels := subsample(target.kernels(cards[0].device), _TRIAL_KERNELS)):
        return DoctorFinding(topic, True, f"{toolchain} has all that it needs")
    for kernel in kernels:  # not every one need suit the problem
        with family.open(cards, [(problem, [kernel])], Observer()) as (runner,):
            (measurement,) = runner.measure(
                problem, [kernel], family.settings.validation.sweep_timing
            )
        if not measurement.failure:
            how = "right" if runner.checks_outputs else "with no check of its output"
            return DoctorFinding(
                topic, True, f"{toolchain}: a kernel ran {how} on {cards[0].device.name}"
            )
        if measurement.failure.kind != "unsupported":
            break
    return DoctorFinding(topic, False, f"a trial kernel failed ({measurement.failure})")


def _size(fields: dict[str, Any]) -> float:
    return prod(max(value, 1) for value in fields.values() if not isinstance(value, str))
