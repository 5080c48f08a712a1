"""What the worker needs of a device."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from kernel_pipeline.measure.messages import DeviceInfo, Step

Call = Callable[[], object]


class Arguments:
    """A kernel's arguments as an array of pointers to values. It must outlive the launches."""

    def __init__(self, step: Step, buffers: Mapping[str, int]) -> None:
        self._values = [_c_value(argument, buffers) for argument in step.arguments]
        self._pointers = (ctypes.c_void_p * len(self._values))(*map(ctypes.addressof, self._values))
        self.address = ctypes.addressof(self._pointers)


def _c_value(
    argument: int | float | str, buffers: Mapping[str, int]
) -> ctypes.c_void_p | ctypes.c_float | ctypes.c_int32:
    if isinstance(argument, str):
        return ctypes.c_void_p(buffers[argument])
    return ctypes.c_float(argument) if isinstance(argument, float) else ctypes.c_int32(argument)


class Backend(ABC):
    """Drives one kind of device. Addresses are plain integers, and a failed call raises Failure."""

    @abstractmethod
    def cards(self) -> list[DeviceInfo]: ...

    @abstractmethod
    def open(self, index: int, flush_bytes: int) -> None: ...

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, array: np.ndarray) -> None: ...

    @abstractmethod
    def download(self, array: np.ndarray, address: int) -> None:
        """Copies device memory to the array, once the launches before it have ended."""

    @abstractmethod
    def fill(self, address: int, byte: int, size: int) -> None: ...

    @abstractmethod
    def bind(self, step: Step, buffers: Mapping[str, int]) -> Call:
        """Gives a call that launches the step, with all slow work done beforehand."""

    @abstractmethod
    def time(self, calls: Sequence[Call]) -> list[float]:
        """Runs each call once, in order, and gives the milliseconds of each."""
