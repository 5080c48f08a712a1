"""Builds every Triton configuration for AMD targets, and counts those that fit and that spill.

It needs no GPU. Nothing is run or timed.
"""

import argparse
import tempfile
from contextlib import suppress

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.workspace.workspace import Workspace

# Aligned sizes are pipelined most deeply, and so need the most shared memory.
PROBLEMS = {
    "gemm": {"m": 1024, "n": 1024, "k": 1024},
    "conv": {"N": 8, "C": 64, "K": 64, "Hi": 56, "Wi": 56, "Y": 3, "X": 3},
}


def count(target: BenchmarkTarget, device: Device, fields: dict[str, int]) -> str:
    problem = target.problem(fields)
    kernels = target.kernels(device)
    target.family.build(device, [(problem, kernels)], Observer())
    steps = []
    for kernel in kernels:
        with suppress(Failure):
            steps.append(target.family.plan(kernel, problem, device).steps[0])
    fit = sum(step.shared_bytes <= device.lds_capacity for step in steps)
    spill = sum(bool(step.spills) for step in steps)
    return f"{len(kernels)} listed, {len(steps)} built, {fit} fit, {spill} spill"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", default=["mi250x", "mi300x", "mi355x", "rx7900xtx"])
    parser.add_argument("--dtype", default="fp16")
    parser.add_argument("--layout", default="rcr", help="of the GEMM")
    parser.add_argument("--workspace", help="to keep the builds in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace.open(arguments.workspace or scratch)
        for device in map(Catalog.load(workspace.settings).named, arguments.devices):
            for op, fields in PROBLEMS.items():
                layout = arguments.layout if op == "gemm" else None
                target = choose_target(workspace, "triton", op, None, arguments.dtype, layout)
                counts = count(target, device, fields)
                print(f"{target.family.toolchain()}, {device.arch} {op}: {counts}", flush=True)


if __name__ == "__main__":
    main()
