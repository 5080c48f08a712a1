"""Kernel names, kernel sets, and what can run."""
