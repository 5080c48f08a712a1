"""Drivers load, launch and time code. Each is imported on first use, in the worker only."""

from importlib import import_module

from kernel_pipeline.measure.backends.base import Driver

GPU_DRIVERS = ("hip", "cuda")
_CLASSES = {"hip": "HipDriver", "cuda": "CudaDriver", "host": "HostDriver"}


def load_driver(name: str) -> Driver:
    return getattr(import_module(f"{__name__}.{name}"), _CLASSES[name])()
