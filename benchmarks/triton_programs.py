"""Forward and backward steps of real libraries, for `triton_start.py`. It knows nothing of us.

`triton_programs.py first OP RESULT SIZE...` calls the op at each BATCHxLENGTH, and saves how long the
last call took, its outputs, and each autotuner's choice. `steps OP RESULT...` times those choices.
"""

import gc
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import triton
from torch.nn import functional

Step = Callable[[], list[torch.Tensor]]


def _random(*shape: int, scale: float = 1) -> torch.Tensor:
    return scale * torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def _step(forward: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> Step:
    leaves = [tensor.requires_grad_() for tensor in inputs]
    upstream = _random(*leaves[0].shape)

    def step() -> list[torch.Tensor]:
        output = forward(*leaves)
        return [output.detach(), *torch.autograd.grad(output, leaves, upstream)]

    return step


def chunk_gla(batch: int, length: int) -> Step:
    from fla.ops.gla import chunk_gla

    q, k, v, g = (_random(batch, length, 12, 128) for _ in range(4))
    return _step(lambda *x: chunk_gla(*x)[0], q, k, v, functional.logsigmoid(g))


def chunk_delta_rule(batch: int, length: int) -> Step:
    from fla.ops.delta_rule import chunk_delta_rule

    q, k, v = (_random(batch, length, 12, 128) for _ in range(3))
    beta = _random(batch, length, 12).sigmoid()
    return _step(lambda *x: chunk_delta_rule(*x)[0], q, functional.normalize(k, dim=-1), v, beta)


def liger_mlp(batch: int, length: int) -> Step:
    from liger_kernel.ops.mlp import LigerMLPFunction

    weights = [_random(*shape, scale=0.02) for shape in ((4096, 1536), (4096, 1536), (1536, 4096))]
    return _step(LigerMLPFunction.apply, _random(batch, length, 1536), *weights)


OPS = {op.__name__: op for op in (chunk_gla, chunk_delta_rule, liger_mlp)}


def _tuners() -> dict[str, Any]:
    found = (x for x in gc.get_objects() if issubclass(type(x), triton.runtime.Autotuner))
    return {f"{tuner.base_fn.__module__}.{tuner.base_fn.__name__}": tuner for tuner in found}


def _seconds(step: Step, repeats: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def first(op: str, path: str, *sizes: str) -> None:
    for size in sizes:
        torch.manual_seed(0)
        batch, length = map(int, size.split("x"))
        step = OPS[op](batch, length)
        torch.cuda.reset_peak_memory_stats()
        seconds = _seconds(step, 1)
    result = {
        "size": (batch, length),
        "seconds": seconds,
        "peak": torch.cuda.max_memory_allocated(),
        "outputs": step(),
        "step": statistics.median(_seconds(step, 20) for _ in range(9)),
        "choices": {
            name: {key: tuner.configs.index(config) for key, config in tuner.cache.items()}
            for name, tuner in _tuners().items()
        },
    }
    torch.save(result, path)


def steps(op: str, *paths: str) -> None:
    """Times each run's choices in turns, in one process. The first run is the reference."""
    runs = {path: torch.load(path, weights_only=False) for path in paths}
    stock = runs[paths[0]]
    step = OPS[op](*stock["size"])
    tuners = _tuners()
    rounds: dict[str, list[float]] = {path: [] for path in runs}
    for _ in range(15):
        for path, run in runs.items():
            for name, tuner in tuners.items():
                choices = run["choices"].get(name, {})
                tuner.cache = {key: tuner.configs[place] for key, place in choices.items()}
            step()
            rounds[path].append(_seconds(step, 20))
    print(f"{op} on {torch.cuda.get_device_name()}, Triton {triton.__version__}")
    for path, run in runs.items():
        ratios = [a / b for a, b in zip(rounds[paths[0]], rounds[path], strict=True)]
        pairs = zip(run["outputs"], stock["outputs"], strict=True)
        error = max(float((a - b).float().norm() / b.float().norm()) for a, b in pairs)
        print(
            f"  {path}: first call {run['seconds']:.2f} s, peak {run['peak'] / 2**20:.0f} MB, its own"
            f" step {1e3 * run['step']:.3f} ms; in turns {1e3 * statistics.median(rounds[path]):.3f}"
            f" ms, {statistics.median(ratios):.3f} of the speed; outputs differ by {error:.1e}"
        )


if __name__ == "__main__":
    {"first": first, "steps": steps}[sys.argv[1]](*sys.argv[2:])
