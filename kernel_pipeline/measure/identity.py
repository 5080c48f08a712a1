"""Finds out which part an attached card is, from what its driver reports."""

import re
from dataclasses import dataclass, replace

from kernel_pipeline.common.archs import arch_defaults, is_rdna
from kernel_pipeline.common.devices import Catalog, Device, likeliest
from kernel_pipeline.measure.messages import DeviceInfo

_BRAND_WORDS = frozenset(
    ("amd", "radeon", "instinct", "nvidia", "geforce", "tesla", "pro", "graphics", "gpu", "tm")
)
_MIN_FLUSH_BYTES = 256 * 2**20
_MEMORY_SLACK = 0.12  # drivers keep some of it, and vendors round


@dataclass(frozen=True)
class LocalDevice:
    card: DeviceInfo
    device: Device
    """The part that it is taken for."""
    others: tuple[Device, ...] = ()
    """Parts that it may be just as well."""
    doubt: str | None = None
    """Says so if the part was assumed."""
    is_detected: bool = False
    """Its profile was made from the driver's report."""

    @property
    def names(self) -> list[str]:
        return [part.name for part in (self.device, *self.others)]

    @property
    def flush_bytes(self) -> int:
        """Says how much to write so that the caches hold nothing of a kernel's operands."""
        cache_kb = max(self.device.l2_cache_kb or 0, self.device.l3_cache_kb or 0)
        return max(_MIN_FLUSH_BYTES, 2 * 1024 * cache_kb)

    def taken_as(self, name: str) -> "LocalDevice":
        """Gives the card as one of the parts in `names`."""
        parts = {part.name: part for part in (self.device, *self.others)}
        device = parts.pop(name)
        return replace(self, device=device, others=tuple(parts.values()))

    def remark(self) -> str | None:
        return self.doubt and f"{self.doubt}; it is taken as {self.device.name}"


def identify(card: DeviceInfo, catalog: Catalog) -> LocalDevice:
    """Finds the part that a card is: by its name, then its chip id, then its memory."""
    fitting = _fitting(list(catalog.root.values()), card)
    own = [part for part in fitting if part.is_users]
    own.sort(key=lambda part: not _has_memory_of(card, part))
    named = _fitting(catalog.in_product(card.product), card)
    parts = named or [part for part in fitting if card.chip_id in part.chip_ids]
    doubt = None
    if not parts and not _model_name(card):
        known = [part for part in fitting if part not in own]
        parts = [part for part in known if _has_memory_of(card, part)]
        is_told_apart = len(parts) == 1
        parts = parts or known
        if parts and not is_told_apart:
            doubt = (
                f'the card reports only "{card.product}", {card.arch} and {card.cus} CUs, which'
                f" fits {', '.join(part.name for part in parts)}"
            )
    parts = [*parts, *(part for part in own if part not in parts)]
    if not parts:
        return _detected(card, catalog)
    device = likeliest(parts)
    others = tuple(part for part in parts if part is not device)
    return LocalDevice(card, device, others, None if device in own else doubt)


def _fitting(parts: list[Device], card: DeviceInfo) -> list[Device]:
    return [found for part in parts if (found := part.as_reported(card.arch, card.cus))]


def _model_name(card: DeviceInfo) -> str:
    """Gives rx7900xt for "AMD Radeon RX 7900 XT", and nothing for "AMD Radeon Graphics"."""
    words = re.findall(r"[a-z0-9]+", card.product.lower())
    return "".join(word for word in words if word not in _BRAND_WORDS)[:24]


def _has_memory_of(card: DeviceInfo, part: Device) -> bool:
    size = (part.memory_gb or 0) * 2**30
    return abs(card.memory_bytes - size) < _MEMORY_SLACK * size


def _detected(card: DeviceInfo, catalog: Catalog) -> LocalDevice:
    """Makes a profile from the report. Its name spells out enough to stand without it."""
    cus = 2 * card.cus if is_rdna(card.arch) else card.cus
    nameless = f"{card.arch}-{cus}cu"
    name = f"{model}-{nameless}" if (model := _model_name(card)) else nameless
    # Where the L2 is split over XCDs, HIP reports one XCD's, and not how many there are.
    has_one_l2 = "l3_cache_kb" not in arch_defaults(card.arch)
    reported = {
        "wavefront_size": card.wave_size,
        "lds_capacity": card.max_shared_bytes,
        "max_clock_mhz": card.clock_mhz,
        "l2_cache_kb": card.l2_bytes // 1024 if has_one_l2 else 0,
        "memory_gb": round(card.memory_bytes / 2**30),
        "chip_ids": (card.chip_id,) if card.chip_id > 0 else (),
    }
    figures = {field: value for field, value in reported.items() if value}
    device = catalog.root.get(name) or Device.model_validate(
        {"name": name, "arch": card.arch, "num_cus": cus, "assumed_last": True, **figures}
    )
    others = (device.model_copy(update={"name": nameless}),) if model else ()
    return LocalDevice(card, device, others, is_detected=True)
