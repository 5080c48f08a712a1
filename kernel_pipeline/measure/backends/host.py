"""The host's processor: shared libraries, called on one thread."""

import ctypes
import platform
from collections.abc import Mapping, Sequence
from time import perf_counter_ns

import numpy as np

from kernel_pipeline.common.hardware import host_device_name
from kernel_pipeline.measure.backends.base import Arguments, Backend, Call
from kernel_pipeline.measure.messages import DeviceInfo, LaunchStep

_ALIGNMENT = 4096


class HostBackend(Backend):
    def cards(self) -> list[DeviceInfo]:
        name = host_device_name()
        return [DeviceInfo("host", 0, name, "cpu", 1, 1, 0, "cpu", platform.release())]

    def open(self, index: int, flush_bytes: int) -> None:
        self._memory: dict[int, np.ndarray] = {}
        self._libraries: dict[str, ctypes.CDLL] = {}

    def allocate(self, size: int) -> int:
        block = np.zeros(size + _ALIGNMENT, np.uint8)
        address = block.ctypes.data + -block.ctypes.data % _ALIGNMENT
        self._memory[address] = block
        return address

    def free(self, address: int) -> None:
        del self._memory[address]

    def upload(self, address: int, array: np.ndarray) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array: np.ndarray, address: int) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def fill(self, address: int, byte: int, size: int) -> None:
        ctypes.memset(address, byte, size)

    def bind(self, step: LaunchStep, buffers: Mapping[str, int]) -> Call:
        if step.binary not in self._libraries:
            self._libraries[step.binary] = ctypes.CDLL(step.binary)
        function = self._libraries[step.binary][step.entry]
        function.argtypes = [ctypes.c_void_p]
        function.restype = None
        arguments = Arguments(step, buffers)
        return lambda: function(arguments.address)

    def time(self, calls: Sequence[Call]) -> list[float]:
        # Caches stay warm: a CPU GEMM of these sizes is called on data that was just written.
        times = []
        for call in calls:
            start = perf_counter_ns()
            call()
            times.append((perf_counter_ns() - start) / 1e6)
        return times
