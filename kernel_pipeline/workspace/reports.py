"""Where the report lies, and whether it is current."""

from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.comparisons import settings_stamps
from kernel_pipeline.workspace.registry import read_registry
from kernel_pipeline.workspace.status import read_status
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline.pipeline.status import report_path

# Raise this when the page changes: it is then written again, with its charts.
REPORT_VERSION = 4


def report_stamp(workspace: Workspace) -> str:
    """Digests all that the report shows."""
    decided = {key: len(entry.decisions) for key, entry in read_registry(workspace).items()}
    good = workspace.settings.validation.good
    settings = settings_stamps(workspace)
    return digest(read_status(workspace).model_dump(), decided, good, settings, REPORT_VERSION)


def has_stamp(workspace: Workspace, stamp: str) -> bool:
    """Tells whether the report exists, and was written for this stamp."""
    if not report_path(workspace).exists():
        return False
    with report_path(workspace).open(errors="replace") as page:
        return stamp in page.read(1024)


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'REPORT_ADDRESS': ('kernel_pipeline.pipeline.status', 'REPORT_ADDRESS'), 'report_path': ('kernel_pipeline.pipeline.status', 'report_path')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.status import REPORT_ADDRESS as REPORT_ADDRESS  # noqa: F401, F811
    from kernel_pipeline.pipeline.status import report_path as report_path  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
