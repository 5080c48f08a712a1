"""Converts benchmark files to normalized parquet, outside any workspace."""

from collections.abc import Sequence
from pathlib import Path

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline.output_kinds import NORMALIZED
from kernel_pipeline.pipeline.tables import read_file
from kernel_pipeline.runtime.files import Guard
from kernel_pipeline.timings.column_roles import with_settled_roles
from kernel_pipeline.timings.device_resolution import DeviceConflict
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.normalize import combine
from kernel_pipeline.timings.sidecar import Sidecar

_DEFAULT_ARCH = "gfx950"  # as in CK's converter


def convert_files(
    inputs: Sequence[Path],
    others: Sequence[Path],
    output: Path,
    flags: Sidecar,
    settings: Settings,
    warn: Warn,
    *,
    force: bool = False,
) -> dict[Path, Normalized]:
    """Writes the inputs to `output`, and beside it merged with any `others`. Returns each table.

    The flags describe the inputs. The others take only their device, unless they name another.
    """
    guard = Guard([*inputs, *others], force)
    merged = output.parent / f"{output.stem}_merged.parquet"
    for target in [output, merged] if others else [output]:
        guard.check(target, NORMALIZED)

    def read(path: Path, sidecar: Sidecar) -> Normalized:
        return read_file(path, sidecar, settings, warn, fallback_arch=flags.arch or _DEFAULT_ARCH)

    tables = [read(path, flags) for path in inputs]
    written = {output: tables[0] if len(tables) == 1 else combine(with_settled_roles(tables))}
    for path in others:
        try:
            tables.append(read(path, Sidecar(device=flags.device)))
        except DeviceConflict:
            tables.append(read(path, Sidecar()))
    if others:
        written[merged] = combine(with_settled_roles(tables))
    for target, table in written.items():
        with guard.writing(target, NORMALIZED) as draft:
            table.write_directly(draft)
    return written
