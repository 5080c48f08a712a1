"""Lets a folder stand for its files, where it is a cache of Triton's."""

from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import existing_file
from kernel_pipeline.data.source import Source
from kernel_pipeline.ingest.device_resolution import source_beside, with_folders
from kernel_pipeline.ingest.formats import triton_cache
from kernel_pipeline.ingest.sidecars import read_sidecars


class Member(NamedTuple):
    path: Path
    name: str
    flags: Source


def files_of(path: Path, flags: Source, catalog: Catalog) -> list[Member]:
    """Gives a file as it is, or a cache's files with all that is said of them in and beside it."""
    found = triton_cache.files_in(path) if path.is_dir() else []
    if not found:
        return [Member(existing_file(path), path.name, flags)]
    members = []
    for file in found:
        said = with_folders(flags.over(read_sidecars(file, top=path)), [path.name], catalog)
        # Every entry of one kernel has the same name, and only its folder tells them apart.
        name = f"{file.parent.name[:10]}.{file.name}"
        members.append(Member(file, name, source_beside(path.resolve(), said, catalog)))
    return members
