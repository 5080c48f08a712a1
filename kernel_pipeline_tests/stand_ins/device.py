"""A made-up device in place of the `cpu` family's worker, and timings of that family."""

from types import SimpleNamespace

from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.runner import Measurement, Runner
from kernel_pipeline_tests.support import TILES, timings

NAMES = [f"cpu_gemm_fp32_rrr_{m // 32}x{n // 2}x{k}" for m, n, k in TILES]


def table(problems=80, seed=0):
    """Slow enough for any processor's peak."""
    rows = timings(problems, seed, kernels=NAMES)
    return rows.assign(latency_ms=rows["latency_ms"] * 1e4)


class Device(Runner):
    """Every kernel takes 1 ms, but where `special` says otherwise."""

    method = "made up"
    card = SimpleNamespace(
        product="stand-in", arch="cpu", bus_id="0", driver="none", driver_version="0"
    )

    def __init__(self):
        self.special = lambda problem, kernel: None

    def measure(self, problem, kernels, timing):
        found = [self.special(problem.fields, kernel.name) or 1.0 for kernel in kernels]
        return [
            Measurement(failure=ms) if isinstance(ms, Failure) else Measurement([ms] * 5)
            for ms in found
        ]
