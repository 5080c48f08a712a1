"""Triton: its autotune cache."""
