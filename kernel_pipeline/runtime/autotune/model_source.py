"""Where a decorated kernel's models come from and its timings go, by GPU and dtype."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ..code_hash import KernelOrigin
from ..errors import PipelineError
from ..model_file import SUFFIX
from ..model_key import DeviceProperties
from ..selector import Selector
from ..values import Value

_PART = re.compile(r"(mi|rtx|rx|gh|gb|[abhlvw])[0-9]{2,5}[a-z]*")


@dataclass(frozen=True)
class Gpu:
    """The device that Triton launches on."""

    arch: str
    cus: int = 0
    """The driver's count of compute units, or 0 if it reports none."""
    product: str = ""

    @property
    def is_host(self) -> bool:
        return self.arch == "cpu"

    def __str__(self) -> str:
        return "the CPU" if self.is_host else self.product or self.arch

    def may_be(self, device: DeviceProperties) -> bool:
        """Returns whether the driver's report is consistent with this part."""
        # On RDNA, HIP counts pairs of CUs.
        if device.arch != self.arch or self.cus not in (0, device.num_cus, device.num_cus / 2):
            return False
        # An H100 and an H200 differ only in their memory, and so in their names.
        part = device.name.partition("-")[0]
        product = re.sub(r"[^a-z0-9]", "", self.product.lower())
        return not (_PART.fullmatch(part) and _PART.search(product)) or part in product


HOST = Gpu("cpu")


@dataclass(frozen=True)
class KernelTarget:
    """A kernel on one device and dtype. Each target has a separate model."""

    op_type: str
    dtype: str | None
    gpu: Gpu


@dataclass(frozen=True)
class TuningResult:
    """What was timed on one problem."""

    target: KernelTarget
    toolchain: str
    problem: dict[str, Value]
    by_position: dict[str, Value]
    """The problem with unnamed keys, as in Triton's cache."""
    latency_ms: dict[str, float]
    """Time by kernel name, infinite for a failure."""
    absent: str | None
    """The sidecar's `absent`: what it means that a configuration was not timed."""


class ModelSource:
    """The models that the caller passed. With no workspace, timings are not stored."""

    def __init__(self, model: Any) -> None:
        self.choices = list(model) if isinstance(model, list | tuple) else [model]

    def models(self, model: Any, target: KernelTarget) -> Iterator[Selector]:
        """Yields the selectors for one of `choices`, likeliest first. Raises if unreadable."""
        if isinstance(model, ModuleType):
            yield model.selector
        elif hasattr(model, "rank"):  # it may be of an exported package's own class
            yield model
        elif is_file(model):
            yield Selector.from_file(model)
        else:
            yield from self.stored(model, target)

    def stored(self, words: str | None, target: KernelTarget) -> Iterator[Selector]:
        raise PipelineError(f"there is no model file {words}")

    def device_names(self, gpu: Gpu) -> list[str]:
        """Names the parts that the GPU is known to be."""
        return []

    def unique_target(
        self, target: KernelTarget, origin: KernelOrigin, *, is_named: bool
    ) -> KernelTarget:
        """Renames the target if another kernel has its name, unless the caller chose it."""
        return target

    @property
    def keeps_timings(self) -> bool:
        return False

    def keep(self, tuned: TuningResult) -> None:
        """Stores timings, if there is a place for them."""


def gpu_of(driver: Any) -> Gpu:
    """Asks Triton's active driver for the current device."""
    target = driver.get_current_target()
    if target.backend == "cpu":
        return HOST
    arch = f"sm_{target.arch}" if target.backend == "cuda" else str(target.arch)
    cus = 0
    product = ""
    # Neither call is part of every back end.
    with suppress(Exception):
        cus = driver.utils.get_device_properties(driver.get_current_device())[
            "multiprocessor_count"
        ]
    with suppress(Exception):
        product = driver.get_device_interface().get_device_name(driver.get_current_device())
    return Gpu(arch, int(cus), str(product))


def is_file(model: object) -> bool:
    """Returns whether `model` is a path, and not words of a model key."""
    is_text = isinstance(model, str) and (model.endswith(SUFFIX) or os.sep in model)
    return is_text or isinstance(model, os.PathLike)
