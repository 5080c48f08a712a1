"""Reads a file for analysis, which needs a CU count but no device profile."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic import PrivateAttr

from kernel_pipeline.common.archs import bare_arch
from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.data.measurements import Normalized
from kernel_pipeline.data.source import Source
from kernel_pipeline.ingest.normalize import normalize_file
from kernel_pipeline.measure.identity import identify
from kernel_pipeline.measure.local_devices import probe
from kernel_pipeline.measure.messages import DeviceInfo, Failure
from kernel_pipeline.runtime.errors import PipelineError

_UNKNOWN = "unknown"


class LenientCatalog(Catalog):
    """Makes up a bare profile for a part that has none."""

    _cus: int | None = PrivateAttr(None)

    def assume(self, arch: str | None, cus: int | None, warn: Warn) -> Device:
        arch = None if arch == _UNKNOWN else arch and bare_arch(arch)
        if not (cus := cus or self._cus) and (card := _attached()) and arch in (None, card.arch):
            warn(f"the file gives no CU count, so that of the attached {card.product} is taken")
            device = identify(card, self).device
            return self.root.setdefault(device.name, device)
        if not (arch or cus):
            raise PipelineError(
                "it does not name its device, and no AMD GPU is attached: pass --device, or --c"
            )
        if not cus or (arch and self.with_arch(arch, cus)):
            return super().assume(arch, cus, warn)
        device = Device(name=f"{arch or _UNKNOWN}-{cus}cu", arch=arch or _UNKNOWN, num_cus=cus)
        return self.root.setdefault(device.name, device)


def read_for_analysis(
    path: Path, source: Source, settings: Settings, cus: int | None
) -> tuple[Normalized, Callable[[str], Device]]:
    """The rows, and the way from a key's device to its profile."""
    catalog = LenientCatalog.load(settings)
    catalog._cus = cus
    return normalize_file(
        path, source, settings, fallback_arch=_UNKNOWN, catalog=catalog
    ), catalog.named


@cache
def _attached() -> DeviceInfo | None:
    with suppress(Failure):
        return next(iter(probe("hip")), None)
    return None
