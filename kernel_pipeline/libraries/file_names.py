"""What a file's name alone tells, by every library's `files` module. Scanning needs no more."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.libraries import modules_for

_UNFINISHED = (".tmp", ".part", ".filepart", ".crdownload", ".swp", "~")


class CacheLayout(NamedTuple):
    """A library's cache: a folder for each entry, with a file of timings among other files."""

    suffix: str
    """The ending of the files of timings."""
    entry_folder: re.Pattern[str]
    origin: str
    """What writes the timings, as in "Triton writes under cache_results=True"."""


@dataclass(frozen=True)
class FileNames:
    companions: Mapping[str, str] = field(default_factory=dict)
    """The name of the file that is read along with another, by the pattern of the other's name."""
    cache: CacheLayout | None = None
    device_in_name: Callable[[str], dict[str, str | int]] | None = None
    """Reads `arch` and `num_cus` from a file's name."""


@cache
def _known() -> list[FileNames]:
    return [module.NAMES for module in modules_for("files")]


def caches() -> list[CacheLayout]:
    return [names.cache for names in _known() if names.cache]


@cache
def _companions() -> dict[re.Pattern[str], str]:
    pairs = (pair for names in _known() for pair in names.companions.items())
    return {re.compile(rf"{pattern}(?:\.gz|\.bz2)?"): companion for pattern, companion in pairs}


def device_in_name(name: str) -> dict[str, str | int]:
    """Reads the `arch` and `num_cus` that some library puts in a file's name."""
    devices = (names.device_in_name(name) for names in _known() if names.device_in_name)
    return next(filter(None, devices), {})


def companion_names(name: str) -> list[str]:
    """Lists the possible names of the file that is read along with this one, and is no drop."""
    for pattern, companion in _companions().items():
        if match := pattern.fullmatch(name):
            return [match.expand(companion) + suffix for suffix in ("", ".gz", ".bz2")]
    return []


def companion_of(path: Path) -> Path | None:
    return next(filter(os.path.isfile, map(path.with_name, companion_names(path.name))), None)


def is_cache_artifact(folder: str, name: str) -> bool:
    """Whether a file only came along in a copy of a library's cache, as compiled code does."""
    return any(
        not name.endswith((layout.suffix, ".yaml")) and layout.entry_folder.fullmatch(folder)
        for layout in caches()
    )


def is_passed_over(name: str) -> bool:
    """Whether a file is hidden, or left by an editor, a browser or a copy tool while it works."""
    is_autosave = name.startswith("#") and name.endswith("#")
    return is_autosave or name.startswith((".", "~$")) or name.endswith(_UNFINISHED)
