"""AITER: its tuning tables, as timings and as picks."""
