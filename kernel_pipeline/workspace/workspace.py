"""The folder that holds a user's state."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from kernel_pipeline.common.config import read_mapping, shipped
from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.cache import Cache
from kernel_pipeline.workspace.records import read_record

FORMAT = 2
"""In format 1, a version's model was many files. store/format1.py reads those."""
ENVIRONMENT_VARIABLE = "KERNEL_PIPELINE_WORKSPACE"
_DATABASE_VARIABLE = "KERNEL_PIPELINE_DATABASE_URL"
INBOX_MARKER = ".kernel-pipeline-inbox"


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def at(cls, given: str | os.PathLike[str] | None = None) -> "Workspace":
        """Finds the workspace, whether or not it has been made."""
        chosen = given or os.environ.get(ENVIRONMENT_VARIABLE) or "workspace"
        workspace = cls(Path(chosen).expanduser().resolve())
        if workspace._stamp.is_file():
            workspace._check_format()
        return workspace

    @classmethod
    def open(cls, given: str | os.PathLike[str] | None = None) -> "Workspace":
        """Opens the workspace, and makes it if this is its first use."""
        workspace = cls.at(given)
        try:
            if not workspace._stamp.exists():
                write_text(workspace.inbox / INBOX_MARKER, _MARKER_TEXT)
                workspace.upgrade()
        except OSError as error:
            raise PipelineError(
                f"cannot make a workspace at {workspace.root}: {error.strerror}"
            ) from None
        return workspace

    def upgrade(self) -> None:
        """Marks the workspace as of today's format, before something of that format is stored."""
        if not self._stamp.exists() or read_record(_Stamp, self._stamp).format < FORMAT:
            write_text(self._stamp, json.dumps({"format": FORMAT}) + "\n")

    @property
    def inbox(self) -> Path:
        return self.root / "inbox"

    @property
    def cache(self) -> Cache:
        return Cache(self)

    @property
    def build_cache(self) -> Path:
        return self.root / "cache" / "builds"

    @property
    def settings(self) -> Settings:
        return Settings(self.root / "assets_config")

    def dagster_home(self) -> Path:
        """Gives the folder of Dagster's instance, and writes its dagster.yaml if need be."""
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
        """Gives a named lock. It is re-entrant within a thread, and dies with its holder."""
        (self.root / "locks").mkdir(exist_ok=True)
        # A soft lock, which filelock falls back to where there is no flock, outlives its holder.
        return FileLock(
            self.root / "locks" / f"{name}.lock", is_singleton=True, fallback_to_soft=False
        )

    @property
    def _stamp(self) -> Path:
        return self.root / "workspace.json"

    def _check_format(self) -> None:
        found = read_record(_Stamp, self._stamp).format
        if found > FORMAT:
            raise PipelineError(
                f"{self.root} has workspace format {found}, and this release reads up to "
                f"format {FORMAT}: upgrade kernel-pipeline"
            )


class _Stamp(BaseModel):
    format: int


_MARKER_TEXT = (
    "While this file is here, removing a file from the inbox takes its timings out of the models.\n"
    "Without it the inbox counts as unmounted, and nothing is taken out.\n"
)
