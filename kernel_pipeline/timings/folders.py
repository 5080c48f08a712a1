"""Lets a folder stand for its benchmark files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import errors_name, existing_file
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import as_one_line
from kernel_pipeline.libraries.readers import is_benchmark
from kernel_pipeline.libraries.triton import timings
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.timings.companions import companion_names
from kernel_pipeline.timings.device_resolution import sidecar_for, with_device_of_folders
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.sidecars import is_sidecar, read_sidecars

_UNFINISHED = (".tmp", ".part", ".filepart", ".crdownload", ".swp", "~")
# Such a file is meant as timings, so its refusal must say what it lacks.
_TABLE = re.compile(r"(?i)\.(csv|tsv|parquet|xlsx)(\.gz|\.bz2)?$")


class FolderMember(NamedTuple):
    path: Path
    name: str
    flags: Sidecar


def files_of(path: Path, flags: Sidecar, catalog: Catalog, warn: Warn) -> list[FolderMember]:
    """Gives a file as it is, or a folder's benchmark files with all that is said of them there."""
    if not path.is_dir():
        return [FolderMember(existing_file(path), path.name, flags)]
    members = []
    others = []
    for file in _files_below(path):
        with errors_name(file):
            said = flags.over(read_sidecars(file, top=path))
        said = with_device_of_folders(said, file.relative_to(path).parts[:-1], catalog)
        said = sidecar_for(
            path.resolve(), with_device_of_folders(said, [path.name], catalog), catalog
        )
        if file.name.endswith(timings.SUFFIX):
            # Every entry of one kernel has the same name, and only its folder tells them apart.
            members.append(FolderMember(file, f"{file.parent.name[:10]}.{file.name}", said))
        elif file.is_file() and (_TABLE.search(file.name) or _may_be_benchmark(file, said)):
            members.append(FolderMember(file, file.name, said))
        else:
            others.append(as_one_line(str(file.relative_to(path))))
    if not members:
        raise PipelineError(
            f"{path}: the folder has no benchmark file, and no *{timings.SUFFIX}, which Triton"
            " writes under cache_results=True"
        )
    if others:
        warn(f"{path}: passed over what is no benchmark file: {some_of(others)}")
    return members


def _files_below(folder: Path) -> Iterator[Path]:
    """Yields what may be a drop. A workspace holds only copies, and a link may lead in a circle."""
    paths = sorted(path for path in folder.iterdir() if not is_passed_over(path.name))
    companions = {name for path in paths for name in companion_names(path.name)}
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            if not (path / "workspace.json").exists():
                yield from _files_below(path)
        elif not (
            is_sidecar(path.name)
            or path.name in companions
            or timings.is_compiled_code(folder.name, path.name)
        ):
            yield path


def _may_be_benchmark(path: Path, source: Sidecar) -> bool:
    try:
        return is_benchmark(path, source)
    except PipelineError:  # reading it will give the cause
        return True


def is_passed_over(name: str) -> bool:
    """Tells what is hidden, or what an editor, a browser or a copy tool leaves while it works."""
    is_autosave = name.startswith("#") and name.endswith("#")
    return is_autosave or name.startswith((".", "~$")) or name.endswith(_UNFINISHED)
