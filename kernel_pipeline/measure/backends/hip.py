"""AMD GPUs, through hip-python."""

from typing import Any

import numpy as np
from hip import hip

from kernel_pipeline.measure.backends.base import GpuBackend, text, unwrap
from kernel_pipeline.measure.messages import DeviceInfo, Failure, LaunchStep


def _properties(index: int) -> Any:
    try:
        return unwrap(hip.hipGetDeviceProperties(index))
    except TypeError:  # hip-python 6 and 7 fill a structure that the caller brings
        properties = hip.hipDeviceProp_t()
        unwrap(hip.hipGetDeviceProperties(properties, index))  # type: ignore[call-arg, unused-ignore]
        return properties


def _chip_id(index: int) -> int:
    """Returns the PCI device id, or 0: older bindings and runtimes do not have it."""
    try:
        attribute = hip.hipDeviceAttribute_t.hipDeviceAttributePciChipId
        return unwrap(hip.hipDeviceGetAttribute(attribute, index))
    except (AttributeError, RuntimeError, Failure):
        return 0


def _runtime_version() -> str:
    major, rest = divmod(unwrap(hip.hipRuntimeGetVersion()), 10**7)
    minor, patch = divmod(rest, 10**5)
    return f"{major}.{minor}.{patch}"


class HipBackend(GpuBackend):
    def cards(self) -> list[DeviceInfo]:
        all_properties = [_properties(index) for index in range(unwrap(hip.hipGetDeviceCount()))]
        return [
            DeviceInfo(
                driver="hip",
                index=index,
                product=text(properties.name),
                arch=text(properties.gcnArchName).split(":")[0],
                cus=properties.multiProcessorCount,
                wave_size=properties.warpSize,
                max_shared_bytes=properties.sharedMemPerBlock,
                # The partitions of a card differ only in the PCI function, so they share this.
                bus_id=f"{properties.pciDomainID:04x}-{properties.pciBusID:02x}-{properties.pciDeviceID:02x}",
                driver_version=_runtime_version(),
                memory_bytes=properties.totalGlobalMem,
                l2_bytes=properties.l2CacheSize,
                clock_mhz=properties.clockRate // 1000,
                chip_id=_chip_id(index),
            )
            for index, properties in enumerate(all_properties)
        ]

    def allocate(self, size: int) -> int:
        return int(unwrap(hip.hipMalloc(size)))

    def free(self, address: int) -> None:
        unwrap(hip.hipFree(address))

    def upload(self, address: int, array: np.ndarray) -> None:
        unwrap(hip.hipMemcpyHtoD(address, array.ctypes.data, array.nbytes))

    def download(self, array: np.ndarray, address: int) -> None:
        unwrap(hip.hipMemcpyDtoH(array.ctypes.data, address, array.nbytes))

    def fill(self, address: int, byte: int, size: int) -> None:
        unwrap(hip.hipMemsetAsync(address, byte, size, None))

    def _select(self, index: int) -> None:
        unwrap(hip.hipSetDevice(index))
        self._loaded: list[tuple[bytes, Any]] = []

    def _load(self, image: bytes, entry: bytes, shared_bytes: int) -> Any:
        module = unwrap(hip.hipModuleLoadData(image))
        self._loaded.append((image, module))  # HIP may read the image as late as the first launch
        return unwrap(hip.hipModuleGetFunction(module, entry))

    def _launch(self, function: Any, step: LaunchStep, arguments: int) -> None:
        shape = (*step.grid, step.threads, 1, 1)
        unwrap(
            hip.hipModuleLaunchKernel(function, *shape, step.shared_bytes, None, arguments, None)
        )

    def _new_event(self) -> Any:
        return unwrap(hip.hipEventCreate())

    def _record(self, event: Any) -> None:
        unwrap(hip.hipEventRecord(event, None))

    def _elapsed_ms(self, start: Any, stop: Any) -> float:
        return unwrap(hip.hipEventElapsedTime(start, stop))

    def _synchronize(self) -> None:
        unwrap(hip.hipDeviceSynchronize())
