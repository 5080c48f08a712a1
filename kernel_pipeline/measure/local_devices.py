"""The devices of this machine, and the lock that allows one measurement at a time on each."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.measure.backends import GPU_DRIVERS, load_backend
from kernel_pipeline.measure.diagnosis import Diagnosis, diagnose
from kernel_pipeline.measure.identity import LocalDevice, identify
from kernel_pipeline.measure.messages import DeviceInfo, Failure, Probe
from kernel_pipeline.measure.worker.process import WorkerProcess
from kernel_pipeline.runtime.device import DeviceProperties
from kernel_pipeline.runtime.errors import PipelineError

WORKER = "kernel_pipeline.measure.worker.main"
# Not TMPDIR: every user and workspace on the host must find the same lock.
LOCK_FOLDER = Path("/tmp/kernel-pipeline-locks")
_PROBE_SECONDS = 60
_VISIBLE = {
    "hip": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "cuda": ("CUDA_VISIBLE_DEVICES",),
}


class NotAttached(PipelineError):
    """This machine lacks the device."""


@dataclass(frozen=True)
class Gpus:
    usable: list[LocalDevice]
    silent_drivers: dict[str, Diagnosis]
    """Why each driver found nothing."""

    def faults(self) -> list[str]:
        """Says what keeps each driver from a card that this machine seems to have."""
        return [
            f"{name}: {why}" for name, why in self.silent_drivers.items() if why.suggests_a_card
        ]

    def why_none(self) -> str:
        if faults := self.faults():
            return f"no GPU can be used ({'; '.join(faults)})"
        return "no GPU is attached (`kernel-pipeline doctor` says what was tried)"


def find_host(catalog: Catalog) -> LocalDevice:
    card = load_backend("host").cards()[0]
    return LocalDevice(card, catalog.named(card.product))


def probe(driver: str) -> list[DeviceInfo]:
    """Asks a driver for its cards, in a child process. Raises Failure if it finds none."""
    with WorkerProcess(WORKER) as worker:
        return msgspec.convert(worker.ask(Probe(driver), _PROBE_SECONDS), list[DeviceInfo])


def find_gpus(catalog: Catalog) -> Gpus:
    gpus = Gpus([], {})
    for driver in GPU_DRIVERS:
        try:
            cards = probe(driver)
        except Failure as failure:
            gpus.silent_drivers[driver] = diagnose(driver, failure.detail)
            continue
        seen = {each.card.bus_id for each in gpus.usable}
        gpus.usable.extend(identify(card, catalog) for card in cards if card.bus_id not in seen)
    # The first is the default, and a processor's own small GPU is often listed before the real one.
    gpus.usable.sort(key=lambda each: -each.device.num_cus)
    return gpus


def find_matching(device: Device | DeviceProperties, catalog: Catalog) -> list[LocalDevice]:
    """Finds the cards that may be this very part. Raises, with the reason, if there is none."""
    gpus = Gpus([], {}) if device.is_host else find_gpus(catalog)
    present = [find_host(catalog)] if device.is_host else gpus.usable
    if matching := [each.taken_as(device.name) for each in present if device.name in each.names]:
        return matching
    others = ", ".join(dict.fromkeys(each.device.name for each in present))
    why = f"this machine has {others}" if others else gpus.why_none()
    raise NotAttached(f"{device.name} is not attached: {why}")


def only_this_card(card: DeviceInfo) -> dict[str, str]:
    """Gives the environment in which another program sees just this card."""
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
            for each in cards:
                path = LOCK_FOLDER / f"{each.card.bus_id}.lock"
                lock = FileLock(path, mode=0o666, fallback_to_soft=False)
                with suppress(Timeout):
                    locks.enter_context(lock.acquire(blocking=False))
                    held.append(each)
            if held:
                break
            if not attempt:
                warn(f"waiting for another measurement on {cards[0].device.name} to end")
            time.sleep(0.2)
        if remark := held[0].remark():
            warn(f"{remark}. --device names another")
        yield held
