"""The folder that holds a user's state."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from kernel_pipeline.common.config import read_mapping, shipped
from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace import migrations
from kernel_pipeline.workspace.cache import Cache
from kernel_pipeline.workspace.models import ModelStore
from kernel_pipeline.workspace.state import ModelState

if TYPE_CHECKING:
    from kernel_pipeline.workspace.drops import Drops

ENVIRONMENT_VARIABLE = "KERNEL_PIPELINE_WORKSPACE"
INBOX_MARKER = ".kernel-pipeline-inbox"
_DATABASE_VARIABLE = "KERNEL_PIPELINE_DATABASE_URL"
_MARKER_TEXT = (
    "While this file is here, removing a file from the inbox takes its timings out of the models.\n"
    "Without it the inbox counts as unmounted, and nothing is taken out.\n"
)


@dataclass(frozen=True)
class Workspace:
    location: Path
    """The folder that the user named."""
    overlay: migrations.Overlay | None = field(default=None, repr=False)

    @classmethod
    def at(cls, path: str | os.PathLike[str] | None = None) -> "Workspace":
        """Finds the workspace, whether or not it has been made, and brings its format up."""
        location = locate(path)
        return cls(location, migrations.upgrade(location))

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None) -> "Workspace":
        """Opens the workspace, and makes it if this is its first use."""
        format_file = locate(path) / migrations.FORMAT_FILE
        is_new = not format_file.exists()
        workspace = cls.at(path)
        try:
            if is_new and not workspace.overlay:
                write_text(workspace.inbox / INBOX_MARKER, _MARKER_TEXT)
                if not format_file.exists():  # a migration writes its own
                    migrations.write_format(workspace.root)
        except OSError as error:
            raise PipelineError(
                f"cannot make a workspace at {workspace.root}: {error.strerror}"
            ) from None
        return workspace

    @property
    def root(self) -> Path:
        """The folder from which its files are read."""
        return Path(self.overlay.folder.name) if self.overlay else self.location

    @property
    def is_writable(self) -> bool:
        return not self.overlay and os.access(self.root, os.W_OK)

    @property
    def drops(self) -> "Drops":
        from kernel_pipeline.workspace.drops import Drops  # a selector's load needs no pandas

        return Drops(self)

    def model(self, key: str) -> ModelStore:
        return ModelStore(self, key)

    def model_states(self) -> dict[str, ModelState]:
        """Reads the state of each model that anything was decided about, by key."""
        keys = sorted(path.name for path in (self.root / "models").glob("[!.]*") if path.is_dir())
        states = {key: self.model(key).state() for key in keys}
        return {key: state for key, state in states.items() if state.decisions or state.is_lost}

    @property
    def inbox(self) -> Path:
        return self.root / "inbox"

    @property
    def settings_folder(self) -> Path:
        return self.location / "assets_config"

    @property
    def cache(self) -> Cache:
        return Cache(self)

    @property
    def build_cache(self) -> Path:
        return self.root / "cache" / "builds"

    @property
    def settings(self) -> Settings:
        return Settings(self.settings_folder)

    def dagster_home(self) -> Path:
        """Returns the folder of Dagster's instance, and writes its dagster.yaml if need be."""
        home = self.root / "dagster"
        if not (home / "dagster.yaml").exists():
            write_text(home / "dagster.yaml", shipped("dagster.yaml").read_text())
        if not (cluster := self.settings.cluster).enabled:
            return home
        # A home of its own, so that switching back finds the embedded one as it was.
        # The address may hold a password, and Dagster repeats its settings on command lines.
        url = cluster.database_url.replace("postgresql://", "postgresql+psycopg2://")
        os.environ[_DATABASE_VARIABLE] = url
        shared = {
            "storage": {"postgres": {"postgres_url": {"env": _DATABASE_VARIABLE}}},
            "concurrency": {"runs": {"max_concurrent_runs": cluster.max_runs}},
        }
        path = self.root / "dagster-cluster" / "dagster.yaml"
        text = json.dumps(read_mapping(home / "dagster.yaml") | shared, indent=1)
        if not path.exists() or path.read_text() != text:
            write_text(path, text)
        return path.parent

    def lock(self, name: str) -> FileLock:
        """Returns a named lock. It is re-entrant within a thread, and dies with its holder."""
        if self.overlay:  # every change takes a lock, and one to the overlay would be lost
            raise self.overlay.error
        (self.root / "locks").mkdir(exist_ok=True)
        # A soft lock, which filelock falls back to where there is no flock, outlives its holder.
        return FileLock(
            self.root / "locks" / f"{name}.lock", is_singleton=True, fallback_to_soft=False
        )


def locate(path: str | os.PathLike[str] | None = None) -> Path:
    """Returns the folder that is named, or else the default one."""
    return Path(path or os.environ.get(ENVIRONMENT_VARIABLE) or "workspace").expanduser().resolve()
