"""CK's benchmark files: those of its drivers, of tile_engine and of ckProfiler."""

from kernel_pipeline.libraries.benchmark_formats import BenchmarkFormats
from kernel_pipeline.libraries.ck.timings import drivers, profiler, tile_engine

FORMATS = BenchmarkFormats(
    readers=[
        drivers.SWEEP_JSON,
        tile_engine.RUNNER_JSON,
        tile_engine.CSV,
        tile_engine.LOG,
        drivers.FAILURES_CSV,
        drivers.FMHA_CSV,
        profiler.OUTPUT,
    ],
    adjust_table=drivers.move_budget_to_names,
)
