"""The file of vLLM's tuner, which holds no timings to learn from."""

from kernel_pipeline.libraries.benchmark_formats import BenchmarkFormats, NoTimings

FORMATS = BenchmarkFormats(
    without_timings=[
        NoTimings(
            r'"[0-9]+"\s*:\s*\{[^{}]*"BLOCK_SIZE_M"',
            "a configuration of vLLM's fused MoE, with winners and no timings",
            "Give it as --like to `export --format vllm`",
            has_problems=False,
        )
    ]
)
