"""The device that Triton launches on, and whether a model is for it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..device import DeviceProperties

_PART = re.compile(r"(mi|rtx|rx|gh|gb|[abhlvw])[0-9]{2,5}[a-z]*")


@dataclass(frozen=True)
class Card:
    arch: str
    cus: int = 0
    """As the driver counts them. 0 where it does not tell, as the product may be empty."""
    product: str = ""

    @property
    def is_host(self) -> bool:
        return self.arch == "cpu"

    def __str__(self) -> str:
        return "the CPU" if self.is_host else self.product or self.arch

    def may_be(self, device: DeviceProperties) -> bool:
        """Tells whether nothing that the driver reports speaks against this part."""
        # On RDNA, HIP counts pairs of CUs.
        if device.arch != self.arch or self.cus not in (0, device.num_cus, device.num_cus / 2):
            return False
        # An H100 and an H200 differ only in their memory, and so in their names.
        part = device.name.partition("-")[0]
        product = re.sub(r"[^a-z0-9]", "", self.product.lower())
        return not (_PART.fullmatch(part) and _PART.search(product)) or part in product


HOST = Card("cpu")


def card_of(driver: Any) -> Card:
    """Asks Triton's active driver for the current device."""
    target = driver.get_current_target()
    if target.backend == "cpu":
        return HOST
    arch = f"sm_{target.arch}" if target.backend == "cuda" else str(target.arch)
    cus = 0
    product = ""
    # Neither call is part of every back end.
    with suppress(Exception):
        cus = driver.utils.get_device_properties(driver.get_current_device())[
            "multiprocessor_count"
        ]
    with suppress(Exception):
        product = driver.get_device_interface().get_device_name(driver.get_current_device())
    return Card(arch, int(cus), str(product))
