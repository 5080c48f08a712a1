"""Decides which device each row was measured on."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.common.devices import Catalog, Device, likeliest
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.faults import UNREADABLE
from kernel_pipeline.timings.frames import first_rows, group_codes, whole_numbers
from kernel_pipeline.timings.raw import RawTable
from kernel_pipeline.timings.sidecar import SIDECAR_SUFFIX, Sidecar

_ARCH = re.compile(r"(?i)(gfx[0-9a-f]+|sm_[0-9]+|cpu)(:.*)?")
_RUNTIME = re.compile(r"(?i)^(cuda|hip|gpu)[: ]?(?=[0-9]*$)")


class DeviceClaim(NamedTuple):
    """The device as a row names it."""

    name: str
    arch: str | None
    cus: int | None

    def __str__(self) -> str:
        cus = f"{self.cus} CUs" if self.cus else ""
        return ", ".join(filter(None, [self.name, self.arch, cus]))


class DeviceConflict(PipelineError):
    """The file names another device than the one given for it."""


class DeviceUnknown(PipelineError):
    """Nothing says which device the file was measured on."""


def mark_odd_archs(table: RawTable) -> None:
    """Marks the few damaged arch cells, so that they cost their rows and not the file."""
    if "arch" in table.rows:
        codes, texts = cells.distinct_text(table.rows["arch"])
        odd = np.array([bool(text) and not _ARCH.fullmatch(text) for text in texts])[codes]
        if odd.mean() < 0.5:
            table.mark_bad_cells(odd, "arch", table.rows["arch"], "an arch")


def are_device_numbers(column: pd.Series) -> bool:
    """Whether a column only says which of a host's cards ran, as 0 and cuda:0 do."""
    texts = cells.distinct_text(column).texts
    return not cells.numbers(texts.str.replace(_RUNTIME, "", regex=True)).bad.any()


def resolve_devices(
    table: RawTable, sidecar: Sidecar, catalog: Catalog, fallback_arch: str | None, warn: Warn
) -> tuple[np.ndarray, list[Device]]:
    """Returns each row's index into a list of devices, and takes the device columns away."""
    rows = table.rows
    mark_odd_archs(table)
    if "device" in rows and are_device_numbers(rows["device"]):
        numbers = cells.map_text(rows.pop("device"), lambda text: _RUNTIME.sub("", text))
        rows["device_index"] = whole_numbers(cells.numbers(numbers, table.decimal).values)
    claims = pd.DataFrame({n: rows.pop(n) for n in ("device", "arch", "num_cus") if n in rows})
    claims = claims.reindex(rows.index)
    if "num_cus" in claims:
        counts, bad = cells.numbers(claims["num_cus"], table.decimal)
        table.mark_bad_cells(bad | np.isinf(counts), "num_cus", claims["num_cus"], "a number")
        claims["num_cus"] = counts
    # An unreadable row may have any text in these columns, so it goes with the first readable row.
    readable = ~table.faults.of_kind(UNREADABLE)
    if not readable.all():
        claims = claims.iloc[np.where(readable, np.arange(len(rows)), readable.argmax())]
    codes = group_codes(claims, claims.columns)
    distinct = [_claim(claims.iloc[row]) for row in first_rows(codes)]
    devices: dict[int, Device] = {}
    errors: dict[int, PipelineError] = {}
    for code, claim in enumerate(distinct):
        try:
            devices[code] = _resolve(claim, sidecar, catalog, fallback_arch, warn)
        except PipelineError as error:
            errors[code] = error
    if not devices:
        raise errors[0]
    # The device that was given fits some rows, so the others are of the one that they name.
    for code, cause in errors.items():
        claim = distinct[code]
        if isinstance(cause, DeviceConflict):
            try:
                devices[code] = _resolve(claim, Sidecar(), catalog, None, warn)
                warn(f"the rows that say {claim} are taken as {devices[code].name}")
                continue
            except PipelineError as error:
                cause = error
        is_claimed = codes == code
        table.mark_unreadable(is_claimed, f": its device ({claim}) is not known")
        warn(f"{counted(int(is_claimed.sum()), 'row')} left out: {cause}")
    return codes, [devices.get(code, devices[min(devices)]) for code in range(len(distinct))]


def _claim(row: pd.Series) -> DeviceClaim:
    values = row.dropna()
    name, arch = (str(values.get(key, "")).strip() for key in ("device", "arch"))
    if _ARCH.fullmatch(name) and name != "cpu":
        name, arch = "", name
    return DeviceClaim(name, arch or None, int(values.get("num_cus", 0)) or None)


def _named_in_file(name: str, arch: str | None, cus: int | None, catalog: Catalog) -> list[Device]:
    """Returns the parts that fit a file's product name. If none does, those that contradict it."""
    parts = catalog.in_product(name)
    fitting = [device for part in parts if (device := part.as_reported(arch, cus))]
    # People shorten names: "MI250" with 110 CUs is an MI250X.
    return fitting or [part for part in parts if not part.assumed_last]


def _resolve(
    claim: DeviceClaim, sidecar: Sidecar, catalog: Catalog, fallback_arch: str | None, warn: Warn
) -> Device:
    name, arch, cus = claim
    named = _named_in_file(name, arch, cus, catalog)
    in_file = likeliest(catalog.with_users_twins(named)) if named else None
    if sidecar.device:
        device = catalog.named(sidecar.device)
        if not device.fits(sidecar.arch):
            raise PipelineError(f"device {device.name} is {device.arch}, not {sidecar.arch}")
    elif in_file:
        device = in_file
    elif sidecar.arch and arch and not any(d.fits(sidecar.arch) for d in catalog.with_arch(arch)):
        raise DeviceConflict(
            f"--arch is {sidecar.arch}, but the file says {arch}: drop the setting"
        )
    elif sidecar.arch or arch or cus or (catalog.needs_no_clue and not name):
        device = catalog.assume(sidecar.arch or arch, cus, warn)
    elif name:
        device = catalog.named(name)
    elif fallback_arch:
        warn(f"no device was given and the file names none: taking --arch {fallback_arch}")
        device = catalog.assume(fallback_arch, None, warn)
    else:
        raise DeviceUnknown(
            "the device is not known. Pass --device, put the file in a folder named after it "
            f"(such as inbox/mi300x/), or write `device: mi300x` in NAME{SIDECAR_SUFFIX} beside it"
        )
    is_other_part = bool(named) and device not in named
    # A user's own profile, or a commoner part of its arch, may well stand for a rarer one.
    if is_other_part and any(part.assumed_last and device.fits(part.arch) for part in named):
        warn(f"the file says {name}, and is taken as {device.name}")
        is_other_part = False
    if not device.fits(arch, cus) or not device.fits(sidecar.arch) or is_other_part:
        declared = f"{device.name} ({device.arch}, {device.num_cus} CUs)"
        if device is in_file and sidecar.arch:
            declared = sidecar.arch
        raise DeviceConflict(
            f"the device is given as {declared}, but the file says {claim}. Correct the flag, the "
            "sidecar or the folder, or remove it to let the file decide"
        )
    return device
