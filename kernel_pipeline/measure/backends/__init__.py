"""Back ends load, launch and time code, each through one driver. Each is imported on first use."""

from importlib import import_module

from kernel_pipeline.measure.backends.base import Backend

GPU_DRIVERS = ("hip", "cuda")
_CLASSES = {"hip": "HipBackend", "cuda": "CudaBackend", "host": "HostBackend"}


def load_backend(driver: str) -> Backend:
    return getattr(import_module(f"{__name__}.{driver}"), _CLASSES[driver])()
