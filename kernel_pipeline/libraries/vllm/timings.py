"""The file of vLLM's tuner, which holds no timings to learn from."""

from kernel_pipeline.libraries.benchmark_formats import BenchmarkFormats, NoTimings

CONFIGURATION = r'"[0-9]+"\s*:\s*\{[^{}]*"BLOCK_SIZE_M"'
FORMATS = BenchmarkFormats(
    without_timings=[
        NoTimings(
            CONFIGURATION,
            "a configuration of vLLM's fused MoE, with winners and no timings",
            "Give it as --baseline to `evaluate`, or as --into to `export --format vllm`",
            has_problems=False,
        )
    ]
)
