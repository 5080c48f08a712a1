"""Our best Triton GEMM beside the vendor BLAS, on the attached GPU. Needs PyTorch.

Both are timed in turns, in one process, by the product's own clock and cache flush. The best
configuration is chosen in one pass and timed again in another, so luck does not flatter it.
"""

import argparse
import tempfile
from functools import partial
from statistics import geometric_mean, median

import torch

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.backends import load_backend
from kernel_pipeline.measure.device_worker import Operands, time_in_turns
from kernel_pipeline.measure.messages import PrepareOperands, RepeatLimits
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.workspace.workspace import Workspace

# QKV, output, up and down projections of 8B and 70B Llama models, from decode to prefill.
WEIGHTS = [(6144, 4096), (4096, 4096), (14336, 4096), (4096, 14336), (10240, 8192), (8192, 28672)]
SHAPES = {
    "large": [(size, size, size) for size in (2048, 4096, 6144, 8192)],
    "LLM": [(m, n, k) for m in (1, 16, 64, 256, 1024, 4096) for n, k in WEIGHTS],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="fp16", choices=["fp16", "bf16"])
    parser.add_argument("--workspace", help="reuse this workspace's build cache")
    options = parser.parse_args()
    workspace = Workspace.open(options.workspace or tempfile.mkdtemp())
    target = choose_target(workspace, "triton", "gemm_universal", dtype=options.dtype, layout="rcr")
    cards = target.cards(Catalog.load(workspace.settings))
    kernels = target.kernels(cards[0].device)
    problems = {
        shape: target.problem(dict(zip("mnk", shape, strict=True)))
        for shapes in SHAPES.values()
        for shape in shapes
    }
    tasks = [(problem, kernels) for problem in problems.values()]
    dtype = torch.float16 if options.dtype == "fp16" else torch.bfloat16
    ratios = {}
    family = target.family
    device = cards[0].device
    with family.open(cards[:1], tasks, Observer(print)) as (runner,):
        backend = load_backend(runner.card.driver)
        backend.open(runner.card.index, 512 * 2**20)
        operands = Operands(backend)
        print(f"{runner.card.product}, {target.family.toolchain()}, torch {torch.__version__}")
        print(f"{'m × n × k':>22} {'ours':>7} {'vendor':>7} {'ratio':>6}  best (TFLOPS)")
        for (m, n, k), problem in problems.items():
            timed = runner.measure(problem, kernels, workspace.settings.validation.sweep_timing)
            measurements = dict(zip(kernels, timed, strict=True))
            wrong = [
                kernel
                for kernel, measurement in measurements.items()
                if measurement.failure and measurement.failure.kind != "unsupported"
            ]
            assert not wrong, f"{wrong[0].name}: {measurements[wrong[0]].failure}"
            best = min(
                measurements, key=lambda kernel: measurements[kernel].latency_ms or float("inf")
            )
            plan = family.plan(best, problem, device)
            comparer = family.builds.step(family.comparer(problem.dtype, device))
            operands.prepare(PrepareOperands(problem, plan.scratch_bytes, comparer))
            a, b = (torch.randn(rows, k, dtype=dtype, device="cuda") for rows in (m, n))
            c = torch.empty(m, n, dtype=dtype, device="cuda")
            calls = [operands.bind(plan), partial(torch.mm, a, b.T, out=c)]
            ours, vendor = map(
                median, time_in_turns(backend.time, calls, RepeatLimits(30, 25, 100))
            )
            ratios[m, n, k] = vendor / ours
            giga = 2 * m * n * k / 1e9
            print(
                f"{f'{m} × {n} × {k}':>22} {giga / ours:7.1f} {giga / vendor:7.1f} "
                f"{vendor / ours:6.2f}  {best.name}",
                flush=True,
            )
    for name, shapes in SHAPES.items():
        values = [ratios[shape] for shape in shapes]
        print(f"{name}: geometric mean {geometric_mean(values):.3f}, lowest {min(values):.3f}")


if __name__ == "__main__":
    main()
