"""A made-up device in place of the `cpu` family's worker, and timings of that family."""

from types import SimpleNamespace

import numpy as np

from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.runner import Measurement, Runner
from kernel_pipeline_tests.support import TILES, timings

NAMES = [f"cpu_gemm_fp32_rrr_{m // 32}x{n // 2}x{k}" for m, n, k in TILES]


def table(problems=80, seed=0):
    """Slow enough for any processor's peak."""
    rows = timings(problems, seed, kernels=NAMES)
    return rows.assign(latency_ms=rows["latency_ms"] * 1e4)


def true_ms(problem, kernel):
    """The law behind `table`, without its noise."""
    if kernel not in NAMES:
        return 1.0
    tm, tn, tk = TILES[NAMES.index(kernel)]
    rounds = np.ceil(np.ceil(problem["m"] / tm) * np.ceil(problem["n"] / tn) / 304)
    step = tm * tn * tk / 1.5e9 + (tm + tn) * tk / 5e7 + 2e-5
    return float(rounds * np.ceil(problem["k"] / tk) * step + 0.003) * 1e4


class Device(Runner):
    """Every kernel takes the time that `table` records, but where `special` says otherwise."""

    method = "made up"
    card = SimpleNamespace(
        product="stand-in", arch="cpu", bus_id="0", driver="none", driver_version="0"
    )

    def __init__(self):
        self.special = lambda problem, kernel: None

    def measure(self, problem, kernels, timing):
        pairs = [(problem.fields, kernel.name) for kernel in kernels]
        results = [self.special(*pair) or true_ms(*pair) for pair in pairs]
        return [
            Measurement(failure=ms) if isinstance(ms, Failure) else Measurement([ms] * 5)
            for ms in results
        ]
