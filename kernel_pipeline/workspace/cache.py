"""The cache: everything that can be rebuilt, such as tables, plots, exports and the report.

An entry is some files and a manifest of their checksums and of the inputs that they were built
from. Missing, stale and damaged all mean "build again". A failed build stores nothing.
"""

import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from kernel_pipeline.common.files import checksums_of, first_damaged
from kernel_pipeline.runtime.files import draft_beside, move_over
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.records import read_if_intact, record_bytes

if TYPE_CHECKING:
    from kernel_pipeline.workspace.workspace import Workspace

# Raise this when the same inputs would give other files. Every entry is then built again.
CACHE_VERSION = 2


class Manifest(BaseModel, defer_build=True):
    inputs_digest: str
    files: dict[str, str]
    """Each file's checksum, by its path within the entry's folder."""


@dataclass(frozen=True)
class Cache:
    workspace: "Workspace"

    def entry(self, name: str, inputs: object, folder: Path | None = None) -> "CacheEntry":
        """Names an entry, such as `plots/KEY`. `inputs` is all that it depends on, as JSON values.

        Its files lie in `cache/NAME`, unless users look for them in another `folder`.
        """
        folder = folder or self.workspace.root / "cache" / name
        return CacheEntry(self.workspace, name, folder, digest(CACHE_VERSION, inputs))

    def get(self, name: str, inputs: object, build: Callable[[Path], object]) -> Path:
        return self.entry(name, inputs).get(build)

    def discard(self, name: str) -> None:
        """Removes an entry that lies in `cache/NAME`."""
        (self.workspace.root / manifest_name(name)).unlink(missing_ok=True)
        shutil.rmtree(self.workspace.root / "cache" / name, ignore_errors=True)


@dataclass(frozen=True)
class CacheEntry:
    workspace: "Workspace"
    name: str
    folder: Path
    inputs_digest: str

    def is_current(self) -> bool:
        """Returns whether the files were built from these inputs, and are intact."""
        manifest = self.manifest()
        if manifest is None or manifest.inputs_digest != self.inputs_digest:
            return False
        return first_damaged(self.folder, manifest.files) is None

    def get(self, build: Callable[[Path], object]) -> Path:
        """Returns the folder, once it is current. `build` fills an empty draft folder."""
        if not self.is_current():
            with self.workspace.lock(f"cache-{digest(self.name)}"):
                if not self.is_current():
                    self.rebuild(build)
        return self.folder

    def has_intact(self, name: str) -> bool:
        """Whether the last build wrote this file, whatever its inputs were, and it is unchanged."""
        manifest = self.manifest()
        if manifest is None or name not in manifest.files:
            return False
        return first_damaged(self.folder, {name: manifest.files[name]}) is None

    def manifest(self) -> Manifest | None:
        """Reads the manifest of the last build, whatever its inputs were."""
        return read_if_intact(Manifest, self.manifest_path)

    def record(self, names: Iterable[str]) -> None:
        """Marks files as current that the caller put in the folder itself."""
        files = checksums_of(self.folder, names)
        # With no wait for the disk: what a crash cuts short fails its checksum, and is built again.
        with draft_beside(self.manifest_path) as draft:
            draft.write_bytes(record_bytes(Manifest(inputs_digest=self.inputs_digest, files=files)))
            move_over(draft, self.manifest_path)

    @property
    def manifest_path(self) -> Path:
        return self.workspace.root / manifest_name(self.name)

    def add_files(self, write: Callable[[Callable[[str], Path]], object]) -> None:
        """Like `rebuild`, but keeps the last build's other files. `write` asks for each draft."""
        previous = self.manifest()
        drafts: dict[str, Path] = {}
        with ExitStack() as stack:

            def draft_of(name: str) -> Path:
                drafts[name] = stack.enter_context(draft_beside(self.folder / name))
                return drafts[name]

            write(draft_of)
            for name, draft in drafts.items():
                move_over(draft, self.folder / name)
        others = previous.files.keys() - drafts.keys() if previous else set()
        self.record(sorted([*drafts, *filter(self.has_intact, others)]))

    def rebuild(self, build: Callable[[Path], object]) -> None:
        """Replaces the files one by one, and the manifest last, so that a killed build repeats.

        The caller holds a lock. Files of the last build that this one lacks are removed.
        """
        previous = self.manifest()
        with draft_beside(self.manifest_path) as draft:
            draft.mkdir()
            build(draft)
            names = [p.relative_to(draft).as_posix() for p in draft.rglob("*") if p.is_file()]
            for name in names:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                move_over(draft / name, self.folder / name)
        for name in previous.files.keys() - names if previous else ():
            (self.folder / name).unlink(missing_ok=True)
        self.record(sorted(names))


def manifest_name(entry_name: str) -> str:
    """Returns the path of an entry's manifest within the workspace.

    Manifests lie outside cache/, which users delete for space: they vouch for files elsewhere too.
    """
    return f"manifests/{entry_name}.json"
