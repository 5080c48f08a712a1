"""PyTorch's files: Inductor's log, and the profiler's, which hold no timings to learn from."""

from kernel_pipeline.libraries.benchmark_formats import (
    USE_AS_PROBLEMS,
    BenchmarkFormats,
    BenchmarkReader,
    NoTimings,
)
from kernel_pipeline.libraries.pytorch import inductor, inductor_log

FORMATS = BenchmarkFormats(
    readers=[
        BenchmarkReader("Inductor log", inductor.recognises, inductor.read, inductor_log.MARK)
    ],
    without_timings=[
        NoTimings(
            r'"traceEvents"\s*:|"deviceProperties"\s*:',
            "a PyTorch profiler trace, which shows only the kernel that ran",
            USE_AS_PROBLEMS,
        ),
        NoTimings(
            r"(?i)param: ?M\b.*param: ?N\b",
            "TraceLens' table of a trace's GEMMs, which shows only the kernel that ran",
            USE_AS_PROBLEMS,
        ),
    ],
)
