"""Sets `kernel_pipeline.autotune` beside `triton.autotune`, on the example's attention kernel.

It needs a GPU and PyTorch. `tune` fills the workspace and trains; `compare` then takes new shapes.
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
import triton

import kernel_pipeline

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "attention"))
from attention import CONFIGS, SIZES, attend, attention, expected, operands, shapes

KEY = attention.keys


def fresh_kernel() -> Any:
    """Returns the kernel with nothing compiled in memory, as a new process has it."""
    return triton.jit(attention.base_fn, do_not_specialize=SIZES)


def compile_one(place: int, head_dim: int, causal: bool) -> None:
    try:
        attend(operands(4, 64, 64, head_dim), causal, attention.fn, **CONFIGS[place].all_kwargs())
    except triton.OutOfResources:
        return


def warm_the_compile_cache() -> None:
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.starmap(compile_one, product(range(len(CONFIGS)), (64, 128), (False, True)))


def tune(count: int) -> None:
    briefly = partial(triton.testing.do_bench, warmup=1, rep=5)
    kernel = kernel_pipeline.autotune(CONFIGS, KEY, model=False, do_bench=briefly)(fresh_kernel())
    start = time.perf_counter()
    for *sizes, causal in shapes(count, seed=0):
        attend(operands(*sizes), causal, kernel)
    print(f"{count} shapes were tuned in {time.perf_counter() - start:.0f} s", flush=True)
    subprocess.run([sys.executable, "-m", "kernel_pipeline", "run"], check=True)


def seconds_for(call: Any, repeats: int = 1) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def compare(count: int) -> None:
    tuners = {
        "top=1": kernel_pipeline.autotune(CONFIGS, KEY)(fresh_kernel()),
        "top=3": kernel_pipeline.autotune(CONFIGS, KEY, top=3)(fresh_kernel()),
        "triton": triton.autotune(CONFIGS, KEY)(fresh_kernel()),
    }
    compile_one(0, 64, False)  # Triton's own start falls on none of them
    waits: dict[str, list[float]] = {name: [] for name in tuners}
    speeds: dict[str, list[float]] = {name: [] for name in tuners}
    timed: dict[str, list[int]] = {name: [] for name in tuners if name != "triton"}
    for *sizes, causal in shapes(count, seed=1):
        tensors = operands(*sizes)
        right = expected(tensors, causal)
        calls = {name: partial(attend, tensors, causal, tuner) for name, tuner in tuners.items()}
        for name, call in calls.items():
            tensors[-1].zero_()
            waits[name].append(seconds_for(call))
            torch.testing.assert_close(tensors[-1], right, atol=5e-3, rtol=1e-2)
        for name, counts in timed.items():
            counts.append(len(tuners[name].timed))
        # Each choice is timed again, in turns: the winner of 90 short timings is a lucky one.
        rounds = [
            {n: triton.testing.do_bench(c, 2, 20, return_mode="median") for n, c in calls.items()}
            for _ in range(5)
        ]
        ms = {name: statistics.median(config[name] for config in rounds) for name in tuners}
        for name in tuners:
            speeds[name].append(ms["triton"] / ms[name])
        shown = (f"{n} {waits[n][-1]:.3f} s {speeds[n][-1]:.3f}" for n in tuners)
        print((*sizes, causal), *shown, sep="  ", flush=True)

    tiny = operands(4, 16, 64, 64)
    calls = {name: partial(attend, tiny, False, tuner) for name, tuner in tuners.items()}
    rounds = [{name: seconds_for(call, 1000) for name, call in calls.items()} for _ in range(16)]
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}")
    for name, counts in timed.items():
        print(
            f"{name}: {statistics.mean(counts):.1f} of {len(CONFIGS)} configurations timed a shape;"
            f" none on {counts.count(0)} of {count} shapes, and all on {counts.count(len(CONFIGS))}"
        )
    for name in tuners:
        sooner = [
            stock / learned for stock, learned in zip(waits["triton"], waits[name], strict=True)
        ]
        print(
            f"{name}: speed {statistics.mean(speeds[name]):.3f} (lowest {min(speeds[name]):.3f});"
            f" first shape {waits[name][0]:.3f} s; a new shape {statistics.median(waits[name]):.4f} s,"
            f" {statistics.median(sooner):.0f} times sooner (least {min(sooner):.0f}, all together"
            f" {sum(waits['triton']) / sum(waits[name]):.0f}); a repeated call"
            f" {1e6 * statistics.median(config[name] for config in rounds[1:]):.1f} µs"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["tune", "compare"])
    parser.add_argument("--shapes", type=int)
    options = parser.parse_args()
    warm_the_compile_cache()
    if options.step == "tune":
        tune(options.shapes or 150)
    else:
        compare(options.shapes or 30)
