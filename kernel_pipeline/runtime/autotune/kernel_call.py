"""A call of an autotuned kernel, as the model and the journal see it."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np

from ..model_key import DeviceProperties
from ..values import Value, plain_value
from . import triton_config
from .faults import ignoring_faults

Arguments = Mapping[str, Any]
ELEMENTS = "elements"
_SCALARS = (int, str, np.integer, Enum)
_PART = re.compile(r"(mi|rtx|rx|gh|gb|[abhlvw])[0-9]{2,5}[a-z]*")
_NO_SIZE = re.compile(r"(?i)stride|seed|offset|ptr|pointer|^ld[a-z]$")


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
        if self.is_host:
            return device.is_host
        # On RDNA, HIP counts pairs of CUs.
        if device.arch != self.arch or self.cus not in (0, device.num_cus, device.num_cus / 2):
            return False
        # An H100 and an H200 differ only in their memory, and so in their names.
        part = device.name.partition("-")[0]
        product = re.sub(r"[^a-z0-9]", "", self.product.lower())
        return not (_PART.fullmatch(part) and _PART.search(product)) or part in product


HOST = Gpu("cpu")


def gpu_of(driver: Any) -> Gpu:
    """Asks Triton's active driver for the current device."""
    target = driver.get_current_target()
    if target.backend == "cpu":
        return HOST
    arch = f"sm_{target.arch}" if target.backend == "cuda" else str(target.arch)
    cus = 0
    product = ""
    # Neither call is part of every back end.
    with ignoring_faults():
        cus = driver.utils.get_device_properties(driver.get_current_device())[
            "multiprocessor_count"
        ]
    with ignoring_faults():
        product = driver.get_device_interface().get_device_name(driver.get_current_device())
    return Gpu(arch, int(cus), str(product))


@dataclass(frozen=True)
class KernelTarget:
    """A kernel on one device and dtype. Each target has a separate model."""

    name: str
    dtype: str | None
    gpu: Gpu
    is_named: bool = False
    """Whether the caller chose the name."""


@dataclass(frozen=True)
class KernelCall:
    target: KernelTarget
    arguments: Arguments
    key: dict[str, Value]
    by_position: dict[str, Value]
    """The key with unnamed fields, as in Triton's cache."""
    sizes: dict[str, Value]
    dtypes: list[str]

    @classmethod
    def of(
        cls, name: str, gpu: Gpu, arguments: Arguments, key: Sequence[str], *, is_named: bool
    ) -> "KernelCall":
        tensors = (v for v in arguments.values() if hasattr(v, "dtype") and not np.isscalar(v))
        dtypes = triton_config.dtypes_of(tensor.dtype for tensor in tensors)
        named = {field: arguments[field] for field in key if field in arguments}
        unnamed = {triton_config.unnamed_key(n): value for n, value in enumerate(named.values())}
        return cls(
            KernelTarget(name.lower(), triton_config.main_dtype(dtypes), gpu, is_named),
            arguments,
            triton_config.problem_of(named, dtypes),
            triton_config.problem_of(unnamed, dtypes),
            triton_config.fields_of(sizes_of(arguments, key)),
            dtypes,
        )

    @property
    def problem(self) -> dict[str, Value]:
        return self.key | self.sizes

    @property
    def is_empty(self) -> bool:
        """Whether there is no work, as in an empty batch. Its timings say nothing of any other."""
        return self.sizes.get(ELEMENTS) == 0 or bool(triton_config.impossible_fields(self.problem))


def sizes_of(arguments: Arguments, key: Sequence[str]) -> dict[str, Any]:
    """Finds what the key leaves out: other integers, flags and texts, and the data's size.

    A batch often shows in no argument. So the first tensor's elements are counted, unless the key
    has each of its dimensions.
    """
    sizes = {}
    shape = None
    for name, value in arguments.items():
        if isinstance(value, _SCALARS):
            if name not in key and _may_be_size(name):
                sizes[name] = value if type(value) is int else plain_value(value)
        elif shape is None:
            shape = getattr(value, "shape", None) or None
    if shape is not None:
        others = list(shape)
        for name in key:
            if (size := plain_value(arguments.get(name))) in others:
                others.remove(size)
        if math.prod(others) != 1:
            sizes[ELEMENTS] = math.prod(shape)
    return sizes


def bucket_of(sizes: Mapping[str, Any]) -> tuple[int, ...]:
    """Rounds each size up to a power of two, and numbers those from 1. A size of 0 stays 0."""
    numbers = [size for size in sizes.values() if isinstance(size, int)]
    return tuple([(size - 1).bit_length() + 1 if size > 0 else 0 for size in numbers])


@lru_cache(maxsize=4096)
def _may_be_size(name: str) -> bool:
    return not _NO_SIZE.search(name)
