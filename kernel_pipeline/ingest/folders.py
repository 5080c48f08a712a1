"""Lets a folder stand for its files, where it is a cache of Triton's."""

from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import existing_file
from kernel_pipeline.data.source import Source
from kernel_pipeline.ingest.device_resolution import source_beside, with_folders
from kernel_pipeline.ingest.formats import triton_cache
from kernel_pipeline.ingest.sidecars import read_sidecars
from kernel_pipeline.runtime.errors import PipelineError


class Member(NamedTuple):
    path: Path
    name: str
    flags: Source


def files_of(path: Path, flags: Source, catalog: Catalog) -> list[Member]:
    """Gives a file as it is, or a cache's files with all that is said of them in and beside it."""
    if not path.is_dir():
        return [Member(existing_file(path), path.name, flags)]
    if not (found := triton_cache.files_in(path)):
        raise PipelineError(
            f"{path}: not a file, nor a folder with a *{triton_cache.SUFFIX}, which Triton writes"
            " under cache_results=True"
        )
    members = []
    for file in found:
        said = with_folders(flags.over(read_sidecars(file, top=path)), [path.name], catalog)
        # Every entry of one kernel has the same name, and only its folder tells them apart.
        name = f"{file.parent.name[:10]}.{file.name}"
        members.append(Member(file, name, source_beside(path.resolve(), said, catalog)))
    return members
