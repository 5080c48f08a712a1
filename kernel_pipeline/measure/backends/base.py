"""What the worker needs of a device, and all that the HIP and CUDA back ends share."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernel_pipeline.measure.messages import DeviceInfo, Failure, LaunchStep

Call = Callable[[], object]


class Arguments:
    """A kernel's arguments as an array of pointers to values. It must outlive the launches."""

    def __init__(self, step: LaunchStep, buffers: Mapping[str, int]) -> None:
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
    def bind(self, step: LaunchStep, buffers: Mapping[str, int]) -> Call:
        """Returns a call that launches the step, with all slow work done beforehand."""

    @abstractmethod
    def time(self, calls: Sequence[Call]) -> list[float]:
        """Runs each call once, in order, and returns the milliseconds of each."""


def unwrap(answer: tuple[Any, ...]) -> Any:
    """Returns the value of a binding's (status, value…), and raises Failure for a bad status."""
    status, *values = answer
    if int(status) != 0:
        raise Failure("launch", getattr(status, "name", str(status)))
    return values[0] if len(values) == 1 else values


def text(value: bytes | str) -> str:
    return (value.decode() if isinstance(value, bytes) else str(value)).split("\0")[0].strip()


class GpuBackend(Backend):
    def open(self, index: int, flush_bytes: int) -> None:
        self._select(index)
        self._functions: dict[tuple[str, str], Any] = {}
        self._events: list[tuple[Any, Any]] = []
        self._flush = (self.allocate(flush_bytes), 0, flush_bytes)

    def bind(self, step: LaunchStep, buffers: Mapping[str, int]) -> Call:
        name = (step.binary, step.entry)
        if name not in self._functions:
            image = Path(step.binary).read_bytes()
            self._functions[name] = self._load(image, step.entry.encode(), step.shared_bytes)
        function = self._functions[name]
        arguments = Arguments(step, buffers)
        return lambda: self._launch(function, step, arguments.address)

    def time(self, calls: Sequence[Call]) -> list[float]:
        while len(self._events) < len(calls):
            self._events.append((self._new_event(), self._new_event()))
        events = self._events[: len(calls)]
        for call, (start, stop) in zip(calls, events, strict=True):
            # The flush empties the caches. It also keeps the device busy while the launch is
            # queued, so the host's time stays out of the interval.
            self.fill(*self._flush)
            self._record(start)
            call()
            self._record(stop)
        self._synchronize()
        return [self._elapsed_ms(start, stop) for start, stop in events]

    @abstractmethod
    def _select(self, index: int) -> None: ...

    @abstractmethod
    def _load(self, image: bytes, entry: bytes, shared_bytes: int) -> Any: ...

    @abstractmethod
    def _launch(self, function: Any, step: LaunchStep, arguments: int) -> None: ...

    @abstractmethod
    def _new_event(self) -> Any: ...

    @abstractmethod
    def _record(self, event: Any) -> None: ...

    @abstractmethod
    def _elapsed_ms(self, start: Any, stop: Any) -> float: ...

    @abstractmethod
    def _synchronize(self) -> None: ...
