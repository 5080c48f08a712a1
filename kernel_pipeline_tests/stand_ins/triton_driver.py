"""A driver for the real Triton, which compiles for an H100 as ever and then launches nothing.

A launch adds 1 to its first tensor, and its time follows a made-up law.
"""

import os
from types import SimpleNamespace

import numpy as np
from triton.backends.compiler import GPUTarget


class Tensor:
    def __init__(self, value=0, dtype="torch.float16"):
        self.value = value
        self.dtype = dtype

    def data_ptr(self):
        return 4096

    def zero_(self):
        self.value = 0

    def clone(self):
        return Tensor(self.value, self.dtype)

    def copy_(self, other):
        self.value = other.value


def made_up_ms(rows, cols, block, warps):
    steps = np.ceil(cols / block)
    return float(0.003 + np.ceil(rows / 132) * steps * (block / warps + 24 * warps) * 1e-6)


class Driver:
    def __init__(self, product="NVIDIA H100 80GB HBM3"):
        self.launches = []
        self.timed = 0
        self.most_threads = 1024
        self._product = product
        self.utils = SimpleNamespace(
            get_device_properties=lambda _: {"max_shared_mem": 232448, "multiprocessor_count": 132},
            load_binary=lambda *_: ("module", "function", 32, 0, self.most_threads),
            unload_module=lambda _: None,
        )

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, _):
        return 0

    def get_device_interface(self):
        return SimpleNamespace(get_device_name=lambda _: self._product)

    def launcher_cls(self, source, metadata):
        def launch(*arguments):
            by_name = dict(zip(source.fn.arg_names, arguments[9:], strict=True))
            arguments[9].value += 1
            self._launch(by_name | {"num_warps": metadata.num_warps})

        return launch

    def _launch(self, arguments):
        self.launches.append(arguments)

    def skip_compiler(self, kernel):
        """Makes a jitted function launch with no compiling, for tests of many shapes or kernels."""

        def run(*arguments, **settings):
            if not settings.get("warmup"):
                self._launch(dict(zip(kernel.arg_names, arguments, strict=False)) | settings)

        kernel.run = run
        return kernel

    def get_benchmarker(self):
        def do_bench(call, quantiles):
            call()
            call()
            self.timed += 1
            last = self.launches[-1]
            ms = made_up_ms(last["rows"], last["cols"], last["BLOCK"], last["num_warps"])
            return [ms, 0.99 * ms, 1.01 * ms]

        return do_bench


class ClockedDriver(Driver):
    """Also has events and graph capture. Like a real driver, it fails in a forked child."""

    def __init__(self, target=None, disturbance=lambda _: 1):
        super().__init__("AMD Instinct MI300X" if target else "NVIDIA H100 80GB HBM3")
        self.is_capturing = False
        self.flush_buffers = 0
        self._target = target or super().get_current_target()
        self._disturbance = disturbance
        self._now = 0
        self._process = os.getpid()
        self._do_bench = super().get_benchmarker()

    def _launch(self, arguments):
        super()._launch(arguments)
        ms = made_up_ms(*(arguments[name] for name in ("rows", "cols", "BLOCK", "num_warps")))
        self._now += ms * self._disturbance(arguments)

    def _refuse_a_fork(self):
        if os.getpid() != self._process:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")

    def _synchronize(self):
        assert not self.is_capturing, "operation not permitted when stream is capturing"

    def get_current_target(self):
        self._refuse_a_fork()
        return self._target

    def get_current_device(self):
        self._refuse_a_fork()
        return 0

    def get_benchmarker(self):
        return self._do_bench

    def get_empty_cache_for_benchmark(self):
        self.flush_buffers += 1
        return Tensor()

    def clear_cache(self, _):
        self._now += 0.08

    def get_device_interface(self):
        def event(enable_timing):
            self._synchronize()
            made = SimpleNamespace(elapsed_time=lambda end: end.ms - made.ms)
            made.record = lambda: setattr(made, "ms", self._now)
            return made

        return SimpleNamespace(
            get_device_name=lambda _: self._product,
            Event=event,
            synchronize=self._synchronize,
            is_current_stream_capturing=lambda: self.is_capturing,
        )
