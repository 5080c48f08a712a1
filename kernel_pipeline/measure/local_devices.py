"""This machine's cards, which part each one is, and the lock for measuring on one."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from kernel_pipeline.common.devices import Catalog, Device, likeliest
from kernel_pipeline.common.hardware import arch_defaults, is_rdna
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.measure.backends import GPU_DRIVERS, load_backend
from kernel_pipeline.measure.diagnosis import Diagnosis, diagnose
from kernel_pipeline.measure.messages import DeviceInfo, Failure, ListCards
from kernel_pipeline.measure.process import WorkerProcess
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import DeviceProperties

WORKER = "kernel_pipeline.measure.device_worker"
# Not TMPDIR: every user and workspace on the host must find the same lock.
LOCK_FOLDER = Path("/tmp/kernel-pipeline-locks")
_PROBE_SECONDS = 60
_VISIBLE = {
    "hip": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "cuda": ("CUDA_VISIBLE_DEVICES",),
}
_BRAND_WORDS = frozenset(
    ("amd", "radeon", "instinct", "nvidia", "geforce", "tesla", "pro", "graphics", "gpu", "tm")
)
_MIN_FLUSH_BYTES = 256 * 2**20
_MEMORY_SLACK = 0.12  # drivers keep some of it, and vendors round


class NotAttached(PipelineError):
    """This machine lacks the device."""


@dataclass(frozen=True)
class LocalDevice:
    card: DeviceInfo
    device: Device
    """The part that the card is taken for."""
    others: tuple[Device, ...] = ()
    """Other parts that fit the card equally well."""
    doubt: str | None = None
    """Why the part is uncertain, if it was assumed."""
    is_detected: bool = False
    """Whether the profile was made from the driver's report."""

    @property
    def names(self) -> list[str]:
        return [part.name for part in (self.device, *self.others)]

    @property
    def flush_bytes(self) -> int:
        """The bytes to write so that the caches hold nothing of a kernel's operands."""
        cache_kb = max(self.device.l2_cache_kb or 0, self.device.l3_cache_kb or 0)
        return max(_MIN_FLUSH_BYTES, 2 * 1024 * cache_kb)

    def taken_as(self, name: str) -> "LocalDevice":
        """Returns the card as one of the parts in `names`."""
        parts = {part.name: part for part in (self.device, *self.others)}
        device = parts.pop(name)
        return replace(self, device=device, others=tuple(parts.values()))

    def remark(self) -> str | None:
        return f"{self.doubt}; it is taken as {self.device.name}" if self.doubt else None


@dataclass(frozen=True)
class Gpus:
    usable: list[LocalDevice]
    silent_drivers: dict[str, Diagnosis]
    """Why each driver found nothing."""

    def faults(self) -> list[str]:
        """Lists what keeps each driver from a card that this machine seems to have."""
        return [
            f"{name}: {why}" for name, why in self.silent_drivers.items() if why.suggests_a_card
        ]

    def why_none(self) -> str:
        if faults := self.faults():
            return f"no GPU can be used ({'; '.join(faults)})"
        return "no GPU was found (`kernel-pipeline doctor` says why)"


def find_host(catalog: Catalog) -> LocalDevice:
    card = load_backend("host").cards()[0]
    return LocalDevice(card, catalog.named(card.product))


def probe(driver: str) -> list[DeviceInfo]:
    """Asks a driver for its cards, in a child process. Raises Failure if it finds none."""
    with WorkerProcess(WORKER, {"OPENBLAS_NUM_THREADS": "1"}) as worker:
        return msgspec.convert(worker.ask(ListCards(driver), _PROBE_SECONDS), list[DeviceInfo])


def find_gpus(catalog: Catalog) -> Gpus:
    gpus = Gpus([], {})
    for driver in GPU_DRIVERS:
        try:
            cards = probe(driver)
        except Failure as failure:
            gpus.silent_drivers[driver] = diagnose(driver, failure.detail)
            continue
        seen = {gpu.card.bus_id for gpu in gpus.usable}
        gpus.usable.extend(identify(card, catalog) for card in cards if card.bus_id not in seen)
    # The first is the default, and a processor's own small GPU is often listed before the real one.
    gpus.usable.sort(key=lambda gpu: -gpu.device.num_cus)
    return gpus


def find_matching(device: Device | DeviceProperties, catalog: Catalog) -> list[LocalDevice]:
    """Finds the cards that may be this very part. Raises, with the reason, if there is none."""
    gpus = Gpus([], {}) if device.is_host else find_gpus(catalog)
    present = [find_host(catalog)] if device.is_host else gpus.usable
    if matching := [local.taken_as(device.name) for local in present if device.name in local.names]:
        return matching
    others = ", ".join(dict.fromkeys(local.device.name for local in present))
    why = f"this machine has {others}" if others else gpus.why_none()
    raise NotAttached(f"{device.name} is not attached: {why}")


def identify(card: DeviceInfo, catalog: Catalog) -> LocalDevice:
    """Finds the part that a card is: by its name, then its chip id, then its memory."""
    fitting = _fitting(list(catalog.root.values()), card)
    user_parts = [part for part in fitting if part.is_users]
    user_parts.sort(key=lambda part: not _has_memory_of(card, part))
    named = _fitting(catalog.in_product(card.product), card)
    parts = named or [part for part in fitting if card.chip_id in part.chip_ids]
    doubt = None
    if not parts and not _model_name(card):
        known = [part for part in fitting if part not in user_parts]
        parts = [part for part in known if _has_memory_of(card, part)]
        is_unique = len(parts) == 1
        parts = parts or known
        if parts and not is_unique:
            doubt = (
                f'the card reports only "{card.product}", {card.arch} and {card.cus} CUs, which'
                f" fits {', '.join(part.name for part in parts)}"
            )
    parts = [*parts, *(part for part in user_parts if part not in parts)]
    if not parts:
        return _detected(card, catalog)
    device = likeliest(parts)
    others = tuple(part for part in parts if part is not device)
    return LocalDevice(card, device, others, None if device in user_parts else doubt)


def _fitting(parts: list[Device], card: DeviceInfo) -> list[Device]:
    return [reported for part in parts if (reported := part.as_reported(card.arch, card.cus))]


def _model_name(card: DeviceInfo) -> str:
    """Returns rx7900xt for "AMD Radeon RX 7900 XT", and nothing for "AMD Radeon Graphics"."""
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


def only_this_card(card: DeviceInfo) -> dict[str, str]:
    """Returns the environment in which another program sees just this card."""
    if card.driver not in _VISIBLE:
        return {}
    names = _VISIBLE[card.driver]
    # A card's index counts only those that the caller left visible.
    visible = next(filter(None, map(os.environ.get, names)), None)
    return {names[0]: visible.split(",")[card.index].strip() if visible else str(card.index)}


@contextmanager
def exclusive(cards: list[LocalDevice], warn: Warn) -> Iterator[list[LocalDevice]]:
    """Holds those of the cards that are free, waiting if none is. A dead process holds no lock."""
    with suppress(FileExistsError):
        LOCK_FOLDER.mkdir()
        LOCK_FOLDER.chmod(0o777)
    held: list[LocalDevice] = []
    with ExitStack() as locks:
        for attempt in count():
            for local in cards:
                path = LOCK_FOLDER / f"{local.card.bus_id}.lock"
                lock = FileLock(path, mode=0o666, fallback_to_soft=False)
                with suppress(Timeout):
                    locks.enter_context(lock.acquire(blocking=False))
                    held.append(local)
            if held:
                break
            if not attempt:
                warn(f"waiting for another measurement on {cards[0].device.name} to end")
            time.sleep(0.2)
        if remark := held[0].remark():
            warn(f"{remark}. --device names another")
        yield held
