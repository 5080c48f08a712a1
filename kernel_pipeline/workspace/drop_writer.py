"""Writes the product's own timings to the inbox: those of sweeps, validations and `autotune`.

`autotune` calls this inside a user's program, so it imports no pandas and takes no lock.
"""

import re
from pathlib import Path

import yaml

from kernel_pipeline.common.files import write_text
from kernel_pipeline.timings.sidecar import Sidecar

_COMMENT = re.compile(rb"(?m)(?:^|(?<= ))#.*")


def write_drop(path: Path, table: str, sidecar: Sidecar) -> None:
    """Writes a CSV's text, after its sidecar, so that the file is never seen without one."""
    write_sidecar(path, sidecar)
    write_text(path, table)


def write_sidecar(path: Path, sidecar: Sidecar) -> None:
    """Makes a file's sidecar say just this. The comments in one that is there stay."""
    target = sidecar_of(path)
    if not (settings := sidecar.given()):
        return
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    before = target.read_bytes() if target.exists() else b""
    comments = b"".join(comment + b"\n" for comment in _COMMENT.findall(before))
    if before != comments + text.encode():
        write_text(target, comments.decode(errors="replace") + text)


def sidecar_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.source.yaml")
