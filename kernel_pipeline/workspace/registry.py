"""The decisions about one model: which version serves, which drops are held back, and why."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from kernel_pipeline.workspace.records import read_if_intact
from kernel_pipeline.workspace.records import write_record
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline.workspace.state import ModelState

_RECORD = "service.json"
_COPY = "service.copy.json"
_IN_EVERY_RECORD = {"served", "pinned", "quarantined", "released", "kept", "decisions"}


def model_folder(workspace: Workspace, key: str) -> Path:
    return workspace.root / "models" / key


def numbers_on_disk(workspace: Workspace, key: str) -> list[int]:
    """Lists the versions that have a folder, whatever the record says."""
    digits = (path.name[1:] for path in model_folder(workspace, key).glob("v*"))
    return sorted(int(each) for each in digits if each.isascii() and each.isdigit())


def read_entry(workspace: Workspace, key: str) -> ModelState:
    """Reads the record, or else its copy. Decisions cannot be worked out again, hence the copy."""
    folder = model_folder(workspace, key)
    if entry := _readable(folder / _RECORD) or _readable(folder / _COPY):
        return entry
    latest = max(numbers_on_disk(workspace, key), default=0)
    # Another process may have begun the record, and stored a version, since the first look.
    return _readable(folder / _COPY) or ModelState(key=key, latest=latest, is_lost=bool(latest))


def read_registry(workspace: Workspace) -> dict[str, ModelState]:
    keys = sorted(path.name for path in (workspace.root / "models").glob("[!.]*") if path.is_dir())
    found = {key: read_entry(workspace, key) for key in keys}
    return {key: entry for key, entry in found.items() if entry.decisions or entry.is_lost}


@contextmanager
def changing_entry(workspace: Workspace, key: str) -> Iterator[ModelState]:
    with workspace.lock(f"service-{key}"):
        entry = read_entry(workspace, key)
        mend_record(workspace, entry)  # first, so that no version ever lies there without one
        yield entry
        _write(workspace, entry)


def mend_record(workspace: Workspace, entry: ModelState) -> None:
    """Writes the record and its copy again if either is missing or damaged. Hold its lock."""
    folder = model_folder(workspace, entry.key)
    if not (_readable(folder / _RECORD) and _readable(folder / _COPY)):
        _write(workspace, entry)


def _write(workspace: Workspace, entry: ModelState) -> None:
    folder = model_folder(workspace, entry.key)
    if entry.is_lost:
        return
    if (folder / _RECORD).exists() and not _readable(folder / _RECORD):
        (folder / _RECORD).replace(folder / "service.damaged.json")
    for name in (_COPY, _RECORD):
        write_record(folder / name, entry)


def _readable(path: Path) -> ModelState | None:
    entry = read_if_intact(ModelState, path)
    # Where an older record has no checksum, a changed name would read as the default.
    return entry if entry and entry.model_fields_set >= _IN_EVERY_RECORD else None


def record_damage(workspace: Workspace, key: str) -> str | None:
    """Says so if the record is damaged, and its copy stands in for it."""
    folder = model_folder(workspace, key)
    if (
        (folder / _RECORD).exists()
        and not _readable(folder / _RECORD)
        and _readable(folder / _COPY)
    ):
        return f"{folder / _RECORD} is damaged, so its copy is used. `kernel-pipeline run` mends it"
    return None


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Contradiction': ('kernel_pipeline.workspace.state', 'Contradiction'), 'Decision': ('kernel_pipeline.workspace.state', 'Decision'), 'NOTHING_VALID': ('kernel_pipeline.workspace.state', 'NOTHING_VALID'), 'RegistryEntry': ('kernel_pipeline.workspace.state', 'ModelState'), 'keys_with': ('kernel_pipeline.workspace.keys', 'keys_with'), 'matching_keys': ('kernel_pipeline.workspace.keys', 'matching_keys'), 'one_key': ('kernel_pipeline.workspace.keys', 'one_key')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.state import Contradiction as Contradiction  # noqa: F401, F811
    from kernel_pipeline.workspace.state import Decision as Decision  # noqa: F401, F811
    from kernel_pipeline.workspace.state import NOTHING_VALID as NOTHING_VALID  # noqa: F401, F811
    from kernel_pipeline.workspace.state import ModelState as RegistryEntry  # noqa: F401, F811
    from kernel_pipeline.workspace.keys import keys_with as keys_with  # noqa: F401, F811
    from kernel_pipeline.workspace.keys import matching_keys as matching_keys  # noqa: F401, F811
    from kernel_pipeline.workspace.keys import one_key as one_key  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
