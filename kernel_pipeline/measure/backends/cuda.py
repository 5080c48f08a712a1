"""NVIDIA GPUs, through cuda-bindings."""

from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from kernel_pipeline.measure.backends.base import GpuBackend, text, unwrap
from kernel_pipeline.measure.messages import DeviceInfo, LaunchStep


def _card(index: int) -> DeviceInfo:
    device = unwrap(cu.cuDeviceGet(index))
    version = unwrap(cu.cuDriverGetVersion())

    def fact(name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return unwrap(cu.cuDeviceGetAttribute(attribute, device))

    return DeviceInfo(
        driver="cuda",
        index=index,
        product=text(unwrap(cu.cuDeviceGetName(256, device))),
        arch=f"sm_{fact('COMPUTE_CAPABILITY_MAJOR')}{fact('COMPUTE_CAPABILITY_MINOR')}",
        cus=fact("MULTIPROCESSOR_COUNT"),
        wave_size=fact("WARP_SIZE"),
        max_shared_bytes=fact("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        bus_id=f"{fact('PCI_DOMAIN_ID'):04x}-{fact('PCI_BUS_ID'):02x}-{fact('PCI_DEVICE_ID'):02x}",
        driver_version=f"{version // 1000}.{version % 1000 // 10}",
        memory_bytes=unwrap(cu.cuDeviceTotalMem(device)),
        l2_bytes=fact("L2_CACHE_SIZE"),
        clock_mhz=fact("CLOCK_RATE") // 1000,
    )


class CudaBackend(GpuBackend):
    def cards(self) -> list[DeviceInfo]:
        unwrap(cu.cuInit(0))
        return [_card(index) for index in range(unwrap(cu.cuDeviceGetCount()))]

    def allocate(self, size: int) -> int:
        return int(unwrap(cu.cuMemAlloc(size)))

    def free(self, address: int) -> None:
        unwrap(cu.cuMemFree(address))

    def upload(self, address: int, array: np.ndarray) -> None:
        unwrap(cu.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))

    def download(self, array: np.ndarray, address: int) -> None:
        unwrap(cu.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))

    def fill(self, address: int, byte: int, size: int) -> None:
        unwrap(cu.cuMemsetD8Async(address, byte, size, 0))

    def _select(self, index: int) -> None:
        unwrap(cu.cuInit(0))
        context = unwrap(cu.cuDevicePrimaryCtxRetain(unwrap(cu.cuDeviceGet(index))))
        unwrap(cu.cuCtxSetCurrent(context))

    def _load(self, image: bytes, entry: bytes, shared_bytes: int) -> Any:
        function = unwrap(cu.cuModuleGetFunction(unwrap(cu.cuModuleLoadData(image)), entry))
        # Without this, a launch may ask for 48 KiB at most.
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        unwrap(cu.cuFuncSetAttribute(function, limit, shared_bytes))
        return function

    def _launch(self, function: Any, step: LaunchStep, arguments: int) -> None:
        shape = (*step.grid, step.threads, 1, 1)
        unwrap(cu.cuLaunchKernel(function, *shape, step.shared_bytes, 0, arguments, 0))

    def _new_event(self) -> Any:
        return unwrap(cu.cuEventCreate(0))

    def _record(self, event: Any) -> None:
        unwrap(cu.cuEventRecord(event, 0))

    def _elapsed_ms(self, start: Any, stop: Any) -> float:
        return unwrap(cu.cuEventElapsedTime(start, stop))

    def _synchronize(self) -> None:
        unwrap(cu.cuCtxSynchronize())
