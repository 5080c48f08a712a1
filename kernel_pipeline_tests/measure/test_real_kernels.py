"""The built-in kernels against numpy, on sizes that fit no tile."""

import pytest

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.pipeline.sweeps.candidates import subsample
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import LAYOUTS
from kernel_pipeline_tests.support import configure

GEMMS = [(1, 1, 1), (1, 264, 520), (129, 67, 33), (72, 136, 1032), (257, 8, 7)]
CONVS = [
    {"N": 1, "C": 1, "K": 1, "Hi": 1, "Wi": 1, "Y": 1, "X": 1},
    {"N": 3, "C": 3, "K": 17, "Hi": 13, "Wi": 9, "Y": 7, "X": 3, "pad_h": 3, "stride_w": 2},
    {"N": 2, "C": 72, "K": 120, "G": 3, "Hi": 11, "Wi": 14, "Y": 3, "X": 3, "pad_h": 1, "pad_w": 2},
    {
        "N": 2,
        "C": 272,
        "K": 10,
        "G": 2,
        "Hi": 17,
        "Wi": 17,
        "Y": 3,
        "X": 2,
        "dilation_h": 3,
        "dilation_w": 2,
        "stride_h": 3,
    },
    {"N": 5, "C": 16, "K": 16, "G": 16, "Hi": 8, "Wi": 8, "Y": 5, "X": 5, "pad_h": 2, "pad_w": 2},
]
TRITON_CASES = [
    *(("gemm", None, layout) for layout in LAYOUTS),
    ("gemm", "bf16", "rcr"),
    ("conv", "fp16", None),
    ("conv", "bf16", None),
]
CASES = [
    ("cpu", "gemm", None, LAYOUTS[0]),
    *(pytest.param("cpu", "gemm", None, layout, marks=pytest.mark.slow) for layout in LAYOUTS[1:]),
    ("cpu", "conv", None, None),
    *(pytest.param("triton", *case, marks=pytest.mark.slow) for case in TRITON_CASES),
]


@pytest.mark.parametrize(("family", "op", "dtype", "layout"), CASES)
def test_kernels_give_numpys_result(workspace, family, op, dtype, layout):
    timing = {"budget_ms": 1, "min_repeats": 3, "max_repeats": 3}
    configure(workspace, validation={"sweep_timing": timing})
    target = choose_target(workspace, family, op, dtype=dtype, layout=layout)
    try:
        target.check_ready()
        cards = target.cards(Catalog.load(workspace.settings))
    except PipelineError as error:
        pytest.skip(str(error))
    problems = CONVS if op == "conv" else [dict(zip("mnk", sizes, strict=True)) for sizes in GEMMS]
    kernels = subsample(target.kernels(cards[0].device), 5)
    tasks = [(target.problem(problem), kernels) for problem in problems]
    with target.family.open(cards, tasks, Observer()) as runners:
        for problem, _ in tasks:
            measurements = runners[0].measure(
                problem, kernels, workspace.settings.validation.sweep_timing
            )
            faults = [
                o.failure for o in measurements if o.failure and o.failure.kind != "unsupported"
            ]
            assert not faults, problem
            assert sum(bool(measurement.latency_ms) for measurement in measurements) >= 3
