"""PyTorch: profiler traces, and TraceLens' summary of one."""
