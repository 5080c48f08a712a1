"""rocMLIR's tuning database, NAME.tsv, is read with NAME.tsv.debug and is no drop of its own."""

import os
import re
from pathlib import Path


def companion_names(name: str) -> list[str]:
    match = re.fullmatch(r"(.+)\.debug(\.gz|\.bz2)?", name)
    return [match[1] + suffix for suffix in ("", ".gz", ".bz2")] if match else []


def companion_of(path: Path) -> Path | None:
    return next(filter(os.path.isfile, map(path.with_name, companion_names(path.name))), None)
