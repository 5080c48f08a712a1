"""A timed search on the attached GPU, beside the best listed kernel and PyTorch. Needs PyTorch.

The search starts with an empty workspace and build cache. Its winners are then timed afresh, in
turns with their rivals, by the product's own clock and cache flush.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from statistics import median

import numpy as np
import torch

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.backends import load_backend
from kernel_pipeline.measure.device_worker import Operands, time_in_turns
from kernel_pipeline.measure.messages import PrepareOperands, RepeatLimits
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.pipeline.sweeps.request import SweepRequest
from kernel_pipeline.pipeline.sweeps.sweep import measure_plan, plan, sweep
from kernel_pipeline.workspace.workspace import Workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", help="its fp16 GEMMs of layout rcr are searched")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--workspace", help="a new folder in which to keep the drop")
    options = parser.parse_args()
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp()
    workspace = Workspace.open(options.workspace or tempfile.mkdtemp())
    observer = Observer(print)
    request = SweepRequest(
        family="triton", op="gemm", problems=(options.workload,), minutes=options.minutes
    )
    started, before = time.monotonic(), os.times()
    (result,) = sweep(workspace, request, observer, measure_plan)
    seconds = time.monotonic() - started
    own, _, children, *_ = np.subtract(os.times(), before)
    print(*result.search.remarks(), sep="\n")
    print(
        f"{result.rows} pairs, of which {result.failed_rows} failed, in {seconds:.0f} s. Choosing"
        f" took {own:.0f} s of CPU, and builds and timings kept {children / seconds:.1f} cores busy"
    )

    (planned,) = plan(workspace, request, lambda _: None)
    target = request.target(workspace)
    family, cards = target.family, target.cards(Catalog.load(workspace.settings))
    device, listed = cards[0].device, planned.kernels
    winners = [Kernel.named(winner.kernel) for winner in result.search.winners]
    tasks = [(p, [*listed, winner]) for p, winner in zip(planned.problems, winners, strict=True)]
    times = []
    with family.open(cards[:1], tasks, observer) as (runner,):
        backend = load_backend(runner.card.driver)
        backend.open(runner.card.index, 512 * 2**20)
        operands = Operands(backend)
        comparer = family.builds.step(family.comparer("fp16", device))
        print(f"{runner.card.product}, {family.toolchain()}, torch {torch.__version__}")
        print(f"{'m × n × k':>20} {'search':>7} {f'of {len(listed)}':>7} {'PyTorch':>7}  (µs)")
        for problem, winner in zip(planned.problems, winners, strict=True):
            timed = runner.measure(problem, listed, workspace.settings.validation.timing)
            best = listed[np.argmin([measurement.latency_ms or np.inf for measurement in timed])]
            plans = [family.plan(kernel, problem, device) for kernel in (winner, best)]
            scratch = max(launch.scratch_bytes for launch in plans)
            operands.prepare(PrepareOperands(problem, scratch, comparer))
            m, n, k = (problem.fields[name] for name in "mnk")
            a, b = (torch.randn(rows, k, dtype=torch.float16, device="cuda") for rows in (m, n))
            c = torch.empty(m, n, dtype=torch.float16, device="cuda")
            calls = [*map(operands.bind, plans), partial(torch.mm, a, b.T, out=c)]
            samples = time_in_turns(backend.time, calls, RepeatLimits(30, 50, 150))
            times.append(list(map(median, samples)))
            shown = " ".join(f"{1e3 * ms:7.1f}" for ms in times[-1])
            print(f"{f'{m} × {n} × {k}':>20} {shown}  {winner.name}", flush=True)
    ms = np.array(times)
    totals = np.array(planned.calls or np.ones(len(ms))) @ ms
    for column, rival in ((1, "the best listed"), (2, "PyTorch")):
        gains = ms[:, column] / ms[:, 0]
        print(
            f"against {rival}: {totals[column] / totals[0]:.3f}× on the workload; geometric mean"
            f" {np.exp(np.log(gains).mean()):.3f}×, from {gains.min():.3f}× to {gains.max():.3f}×"
        )


if __name__ == "__main__":
    main()
