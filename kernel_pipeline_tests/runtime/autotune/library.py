"""A library that tunes with stock Triton, and knows nothing of us. Its key leaves `cols` out."""

import triton
from kernels import CONFIGS, count
from triton_driver import ClockedDriver, Tensor

triton.runtime.driver.set_active(gpu := ClockedDriver())


def kernel():
    return gpu.skip_compiler(triton.jit(count.fn))


tuned = triton.autotune(CONFIGS, ["rows"])(kernel())


def launch(rows=8000, cols=8000, tuner=tuned):
    """Prints the choice, and who timed for it."""
    gpu.launches.clear()
    gpu.timed = 0
    tuner[(1,)](Tensor(), rows, cols)
    timer = "stock" if gpu.timed else "raced" if len(gpu.launches) > 1 else "untimed"
    last = gpu.launches[-1]
    assert tuner.best_config.kwargs["BLOCK"] == last["BLOCK"]
    print(f"{last['BLOCK']}x{last['num_warps']}:{timer}", flush=True)
