"""Hands out the files that the manual's how-tos start from."""

import filecmp
import os
import shutil
from pathlib import Path

from kernel_pipeline.common.config import shipped
from kernel_pipeline.runtime.files import atomic


def copy_examples(folder: Path) -> tuple[list[Path], list[Path]]:
    """Copies the examples that the folder lacks. Gives those, and the ones that differ there."""
    origin = shipped("examples", name_in_wheel="how_to_examples")
    copied = []
    changed = []
    for path in sorted(origin.rglob("*")):
        target = folder / path.relative_to(origin)
        if not path.is_file() or "__pycache__" in path.parts:
            continue
        if not os.path.lexists(target):
            with atomic(target) as draft:
                shutil.copyfile(path, draft)
            copied.append(target)
        elif not (target.is_file() and filecmp.cmp(path, target, shallow=False)):
            changed.append(target)
    return copied, changed
