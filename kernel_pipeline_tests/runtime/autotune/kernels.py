"""The kernel under test. As a program, it tunes a few shapes: `kernels.py SEED [PACKAGE]`."""

import sys
from importlib import import_module

import numpy as np
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"BLOCK": block}, num_warps=warps)
    for block in (64, 256, 1024, 4096)
    for warps in (1, 2, 4, 8)
]
KEY = ["rows", "cols"]


@triton.jit(do_not_specialize=KEY)
def count(out, rows, cols, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, 1), rows + cols + BLOCK)


@triton.jit(do_not_specialize=KEY)
def with_mode(out, rows, cols, MODE: tl.constexpr, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, 1), rows + cols + BLOCK)


def shapes(number, seed):
    sizes = np.exp(np.random.default_rng(seed).uniform(np.log(32), np.log(8192), (number, 2)))
    return sizes.astype(int).tolist()


if __name__ == "__main__":
    from triton_driver import Driver, Tensor

    triton.runtime.driver.set_active(driver := Driver())
    tuned = import_module([*sys.argv, "kernel_pipeline"][2]).autotune(CONFIGS, KEY)(count)
    for rows, cols in shapes(5, int(sys.argv[1])):
        tuned[(1,)](Tensor(), rows, cols)
    print(driver.timed, "pandas" in sys.modules, "pydantic" in sys.modules)
