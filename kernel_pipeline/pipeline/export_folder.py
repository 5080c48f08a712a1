"""Changes a model's folder in exports/, where a user may keep files too."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from kernel_pipeline.common.checksums import checksums
from kernel_pipeline.export import FORMATS
from kernel_pipeline.export.package import package_files
from kernel_pipeline.libraries.ck.kernel_sets.declarations import identifier
from kernel_pipeline.libraries.ck.kernel_sets.folder import exported_kernels
from kernel_pipeline.pipeline.output_kinds import export_kind
from kernel_pipeline.runtime.files import move_over
from kernel_pipeline.runtime.model_file import SUFFIX
from kernel_pipeline.workspace.export_record import Published
from kernel_pipeline.workspace.exports import HEADER, RECORD


def export_names(key: str) -> dict[str, str]:
    """Names each format's file. A package goes by its key, so that several can be imported."""
    return {
        "cpp": HEADER,
        "kernel-set": "kernel_set.json",
        "decl": "kernel_set.inc",
        "tile-engine": "tile_engine",
        "model": f"selector{SUFFIX}",
        "python": identifier(key),
        **{name: form.kept_as for name, form in FORMATS.items() if form.kept_as},
    }


def put_in_place(draft: Path, folder: Path, before: Published | None) -> dict[Path, Path]:
    """Moves a finished set into the folder, and removes what is left of the earlier one.

    A program may read the folder at any time, so it is never away. A file that is the same keeps
    its time, and so causes no rebuild. The record goes last, so a killed run repeats. Gives the
    files that were in the way, each with its new name.
    """
    held, new = checksums(folder), checksums(draft)
    own = _own_files(folder, held, before)
    moved = {}
    for name, checksum in new.items():
        path = folder / name
        if name == RECORD or held.get(name) == checksum:
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if name in held and path not in own and path.stat().st_size:
            moved[path] = path.rename(path.with_name(f"{path.name}.kept-{held[name][:8]}"))
        move_over(draft / name, path)
    _remove(folder, own - {folder / name for name in new})
    folder.mkdir(exist_ok=True)
    move_over(draft / RECORD, folder / RECORD)
    return moved


def withdraw(folder: Path, before: Published | None) -> None:
    """Removes the exports, and the folder too unless it holds something else."""
    _remove(folder, _own_files(folder, checksums(folder), before))
    (folder / RECORD).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _own_files(folder: Path, held: Mapping[str, str], before: Published | None) -> set[Path]:
    """Finds the files that an export wrote, less those to which a library has added timings."""
    listed = before.checksums if before else {}
    own = {folder / name for name in listed if held.get(name) == listed[name]}
    for form, name in export_names(folder.name).items():
        place = folder / name
        if not (kind := export_kind(form)):
            own |= {*(package_files(place) if form == "python" else exported_kernels(place))}
            continue
        # In a library's folder, what the record does not list is the user's.
        inside = (p for p in place.glob("*") if not before or f"{name}/{p.name}" in listed)
        paths = [place] if place.is_file() else inside
        own |= {path for path in paths if path in own or kind.recognises(path)}
    return own


def _remove(folder: Path, paths: Collection[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
    for parent in sorted({parent for path in paths for parent in path.parents}, reverse=True):
        if folder in parent.parents and parent.is_dir() and not any(parent.iterdir()):
            parent.rmdir()
