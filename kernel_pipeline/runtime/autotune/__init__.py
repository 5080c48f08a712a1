"""A learned `triton.autotune`. Only `tuner` imports Triton, and only once a kernel is decorated."""
