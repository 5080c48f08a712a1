"""TEMPORARY: `distill` as tests and benchmarks still call it."""

from functools import partial

from kernel_pipeline.export.cpp import distillation
from kernel_pipeline.training.student import fit_networks, fit_student  # noqa: F401

distill = partial(distillation.distill, fit=fit_student)
