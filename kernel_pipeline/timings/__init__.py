"""Benchmark files to normalized rows: one small reader a format, then one normalization."""
