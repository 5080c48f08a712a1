"""Sweeps: timing a family of kernels, and writing the timings as a drop.

A `SweepRequest` (request.py) becomes one `SweepPlan` a model key, which gives the kernels and the
problems. sweep.py measures every pair of it, unless it is a search: then search.py chooses pairs,
rounds.py builds and times them, and winners.py confirms the fastest.
"""
