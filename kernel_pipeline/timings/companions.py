"""Files that are read with another, and are no drop of their own.

rocMLIR's NAME.tsv goes with NAME.tsv.debug, and MIOpen's perf-db with its find-db.
"""

import os
import re
from pathlib import Path

_COMPANIONS = {
    r"(.+)\.debug": r"\1",
    r"(.+)\.ufdb\.txt": r"\1.udb.txt",
    r"(.+)\.(?:HIP|OpenCL)\.fdb\.txt": r"\1.db.txt",
}


def companion_names(name: str) -> list[str]:
    for pattern, other in _COMPANIONS.items():
        if match := re.fullmatch(rf"{pattern}(?:\.gz|\.bz2)?", name):
            return [match.expand(other) + suffix for suffix in ("", ".gz", ".bz2")]
    return []


def companion_of(path: Path) -> Path | None:
    return next(filter(os.path.isfile, map(path.with_name, companion_names(path.name))), None)
