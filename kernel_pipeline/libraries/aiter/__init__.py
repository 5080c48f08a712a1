"""AITER: its tuning tables as timings and as picks, its log of misses, and its tuners' input."""
