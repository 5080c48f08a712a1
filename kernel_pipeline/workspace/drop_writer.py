"""Writes the product's own timings to the inbox: those of sweeps, validations and `autotune`.

`autotune` calls this inside a user's program, so it imports no pandas.
"""

import re
import uuid
from datetime import UTC, datetime
from pathlib import Path

import yaml

from kernel_pipeline.common.files import write_text
from kernel_pipeline.timings.sidecar import SIDECAR_SUFFIX, Sidecar

_COMMENT = re.compile(rb"(?m)(?:^|(?<= ))#.*")


def write_drop(folder: Path, prefix: str, table: str, sidecar: Sidecar) -> Path:
    """Writes a CSV's text under a name that no other process can have chosen, and dates it.

    The sidecar goes first, so that the file is never seen without one.
    """
    now = sidecar.measured_at or datetime.now(UTC)
    path = folder / f"{prefix}{now:%Y%m%d_%H%M%S}_{uuid.uuid4().hex[:8]}.csv"
    write_sidecar(path, sidecar.model_copy(update={"measured_at": now}))
    write_text(path, table)
    return path


def write_sidecar(path: Path, sidecar: Sidecar) -> None:
    """Makes a file's sidecar say just this. The comments in one that is there stay."""
    target = path.with_name(path.name + SIDECAR_SUFFIX)
    if not (settings := sidecar.given()):
        return
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    before = target.read_bytes() if target.exists() else b""
    comments = b"".join(comment + b"\n" for comment in _COMMENT.findall(before))
    if before != comments + text.encode():
        write_text(target, comments.decode(errors="replace") + text)
