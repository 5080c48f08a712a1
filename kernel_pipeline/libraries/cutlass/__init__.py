"""CUTLASS: its profiler's timings."""
