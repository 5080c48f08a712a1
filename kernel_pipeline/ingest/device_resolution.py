"""Decides which device each row was measured on."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common.devices import Catalog, Device, likeliest
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.data.faults import UNREADABLE
from kernel_pipeline.data.frames import first_rows, group_codes, whole_numbers
from kernel_pipeline.data.source import Source
from kernel_pipeline.ingest import cells
from kernel_pipeline.ingest.raw import RawTable
from kernel_pipeline.ingest.sidecars import SIDECAR_SUFFIX, read_sidecars
from kernel_pipeline.runtime.errors import PipelineError

_ARCH = re.compile(r"(?i)(gfx[0-9a-f]+|sm_[0-9]+|cpu)(:.*)?")


class DeviceConflict(PipelineError):
    """The file names another device than the one given for it."""


class DeviceUnknown(PipelineError):
    """Nothing says which device the file was measured on."""


def source_beside(path: Path, flags: Source, catalog: Catalog) -> Source:
    """Gives a file's settings outside the inbox: flags, then sidecars, then its folder's name."""
    return with_folders(flags.over(read_sidecars(path)), [path.absolute().parent.name], catalog)


def with_folders(source: Source, folders: Sequence[str], catalog: Catalog) -> Source:
    """Takes the hardware from the innermost folder named after some, if `source` names none."""
    for folder in reversed(folders):
        if catalog.find(folder):
            source = source.over(Source(device=folder))
        elif catalog.with_arch(folder):
            source = source.over(Source(arch=folder.lower()))
    device = source.device and catalog.find(source.device)
    return source.model_copy(update={"device": device.name}) if device else source


def mark_odd_archs(table: RawTable) -> None:
    """Marks damaged arch cells among sound ones, so that they cost their rows and not the file."""
    if "arch" in table.rows:
        codes, texts = cells.distinct_text(table.rows["arch"])
        odd = np.array([bool(text) and not _ARCH.fullmatch(text) for text in texts])[codes]
        if odd.mean() < 0.5:
            table.mark_bad_cells(odd, "arch", table.rows["arch"], "an arch")


def resolve_devices(
    table: RawTable, source: Source, catalog: Catalog, fallback_arch: str | None, warn: Warn
) -> tuple[np.ndarray, list[Device]]:
    """Gives each row's index into a list of devices, and takes the device columns away."""
    rows = table.rows
    mark_odd_archs(table)
    if "device" in rows and not cells.numbers(rows["device"], table.decimal)[1].any():
        rows["device_index"] = whole_numbers(cells.numbers(rows.pop("device"))[0])
    claims = pd.DataFrame({n: rows.pop(n) for n in ("device", "arch", "num_cus") if n in rows})
    claims = claims.reindex(rows.index)
    if "num_cus" in claims:
        counts, bad = cells.numbers(claims["num_cus"], table.decimal)
        table.mark_bad_cells(bad | np.isinf(counts), "num_cus", claims["num_cus"], "a number")
        claims["num_cus"] = counts
    # An unreadable row may have any text in these columns, so it goes with the first sound row.
    sound = ~table.faults.of_kind(UNREADABLE)
    if not sound.all():
        claims = claims.iloc[np.where(sound, np.arange(len(rows)), sound.argmax())]
    codes = group_codes(claims, claims.columns)
    devices = []
    for row in first_rows(codes):
        claim = {name: value for name, value in claims.iloc[row].items() if pd.notna(value)}
        name, arch = (str(claim.get(key, "")).strip() for key in ("device", "arch"))
        cus = int(claim.get("num_cus", 0)) or None
        if _ARCH.fullmatch(name) and name != "cpu":
            devices.append(_resolve("", name, cus, source, catalog, fallback_arch, warn))
        else:
            devices.append(_resolve(name, arch or None, cus, source, catalog, fallback_arch, warn))
    return codes, devices


def _named_in_file(name: str, arch: str | None, cus: int | None, catalog: Catalog) -> list[Device]:
    """Gives the parts that fit a file's product name. If none does, those that contradict it."""
    parts = catalog.in_product(name)
    fitting = [found for part in parts if (found := part.as_reported(arch, cus))]
    # People shorten names: "MI250" with 110 CUs is an MI250X.
    return fitting or [part for part in parts if not part.assumed_last]


def _resolve(
    name: str,
    arch: str | None,
    cus: int | None,
    source: Source,
    catalog: Catalog,
    fallback_arch: str | None,
    warn: Warn,
) -> Device:
    named = _named_in_file(name, arch, cus, catalog)
    in_file = likeliest(catalog.with_users_twins(named)) if named else None
    if source.device:
        device = catalog.named(source.device)
        if not device.fits(source.arch):
            raise PipelineError(f"device {device.name} is {device.arch}, not {source.arch}")
    elif in_file:
        device = in_file
    elif source.arch and arch and not any(d.fits(source.arch) for d in catalog.with_arch(arch)):
        raise PipelineError(f"--arch is {source.arch}, but the file says {arch}: drop the setting")
    elif source.arch or arch or cus or (catalog.needs_no_clue and not name):
        device = catalog.assume(source.arch or arch, cus, warn)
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
    if not device.fits(arch, cus) or not device.fits(source.arch) or is_other_part:
        given = f"{device.name} ({device.arch}, {device.num_cus} CUs)"
        if device is in_file and source.arch:
            given = source.arch
        said = ", ".join(filter(None, [name, arch, f"{cus} CUs" if cus else None]))
        raise DeviceConflict(
            f"the device is given as {given}, but the file says {said}. Correct the flag, the "
            "sidecar or the folder, or remove it to let the file decide"
        )
    return device
