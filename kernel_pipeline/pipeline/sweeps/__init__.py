"""Sweeps: timing a family of kernels, and writing the timings as a drop.

A `SweepRequest` (request.py) becomes one `SweepPlan` a model key, which lists the candidate kernels
and problems. A strategy (strategies.py) chooses the pairs among them, and sweep.py measures those.
"""
