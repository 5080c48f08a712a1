"""The devices of this machine, and the lock that allows one measurement at a time on each."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from kernel_pipeline.errors import PipelineError
from kernel_pipeline.hardware.devices import Catalog, Device, Warn
from kernel_pipeline.measure.child import Child
from kernel_pipeline.measure.drivers import GPU_DRIVERS, load_driver
from kernel_pipeline.measure.messages import Card, Failure, Probe

WORKER = "kernel_pipeline.measure.worker"
# Not TMPDIR: every user and workspace on the host must find the same lock.
LOCK_FOLDER = Path("/tmp/kernel-pipeline-locks")
_PROBE_SECONDS = 60


@dataclass(frozen=True)
class Attached:
    card: Card
    device: Device


@dataclass(frozen=True)
class Gpus:
    usable: list[Attached]
    unprofiled: list[str]
    """For each card that matches no profile, how to add one."""
    silent_drivers: dict[str, str]
    """Why each driver found nothing."""

    def why_none(self) -> str:
        drivers = "; ".join(f"{name}: {why}" for name, why in self.silent_drivers.items())
        return " ".join(self.unprofiled) or f"no GPU is attached ({drivers})"


def find_host(catalog: Catalog) -> Attached:
    card = load_driver("host").cards()[0]
    return Attached(card, catalog.named(card.product))


def find_gpus(catalog: Catalog) -> Gpus:
    gpus, seen = Gpus([], [], {}), set[str]()
    for driver in GPU_DRIVERS:
        try:
            with Child(WORKER) as child:
                cards = msgspec.convert(child.ask(Probe(driver), _PROBE_SECONDS), list[Card])
        except Failure as failure:
            gpus.silent_drivers[driver] = _in_plain_words(failure.detail)
            continue
        for card in (card for card in cards if card.bus_id not in seen):
            try:
                gpus.usable.append(
                    Attached(card, catalog.identify(card.product, card.arch, card.cus))
                )
            except PipelineError as error:
                gpus.unprofiled.append(f"{card.product} is attached, but is an {error}")
        seen |= {card.bus_id for card in cards}
    return gpus


def find_matching(device: Device, catalog: Catalog) -> list[Attached]:
    """The attached cards that are this very part. Raises, with the reason, if there is none."""
    if device.is_host:
        present, absent = [find_host(catalog)], ""
    else:
        gpus = find_gpus(catalog)
        present, absent = gpus.usable, gpus.why_none()
    if matching := [each for each in present if each.device.name == device.name]:
        return matching
    others = ", ".join(dict.fromkeys(each.device.name for each in present))
    raise PipelineError(
        f"{device.name} is not attached: {f'this machine has {others}' if others else absent}"
    )


@contextmanager
def exclusive(choices: list[Attached], warn: Warn) -> Iterator[Attached]:
    """Hold the first of these cards that is free. The kernel frees a dead process's lock."""
    with suppress(FileExistsError):
        LOCK_FOLDER.mkdir()
        LOCK_FOLDER.chmod(0o777)
    locks = [FileLock(LOCK_FOLDER / f"{each.card.bus_id}.lock", mode=0o666) for each in choices]
    patience = 0.0
    while True:
        for choice, lock in zip(choices, locks, strict=True):
            try:
                held = lock.acquire(timeout=patience)
            except Timeout:
                continue
            with held:
                yield choice
            return
        if not patience:
            warn(f"waiting for another measurement on {choices[0].device.name} to end")
        patience = 0.2


def _in_plain_words(detail: str) -> str:
    if "No module named" in detail:
        return "its Python bindings are not installed"
    if "NoDevice" in detail or "NO_DEVICE" in detail:
        return "no device"
    return (
        "its runtime library was not found"
        if "libamdhip" in detail or "libcuda" in detail
        else detail
    )
