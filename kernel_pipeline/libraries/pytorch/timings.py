"""PyTorch's profiler files, which hold no timings to learn from."""

from kernel_pipeline.libraries.benchmark_formats import USE_AS_PROBLEMS, BenchmarkFormats, NoTimings

FORMATS = BenchmarkFormats(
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
    ]
)
