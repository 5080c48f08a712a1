"""The use cases behind the `report` and `kernel_sets` assets."""

from functools import lru_cache
from kernel_pipeline.libraries.ck.kernel_sets.reading import Context, read_set
from kernel_pipeline.libraries.ck.kernel_sets.rules import sift
from kernel_pipeline.libraries.ck.kernel_sets.tables import Tables
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.named_sets import named_sets, sets_stamp
from kernel_pipeline.workspace.workspace import Workspace


def check_kernel_sets(workspace: Workspace) -> tuple[list[dict[str, object]], list[str]]:
    """Reads each named set. Gives a row on each that loads, and what is wrong with any."""
    return _check_kernel_sets(workspace, sets_stamp(workspace))


@lru_cache(maxsize=8)
def _check_kernel_sets(
    workspace: Workspace, stamp: str
) -> tuple[list[dict[str, object]], list[str]]:
    """A sensor asks every few seconds, so the answer is kept while `stamp` holds."""
    rows: list[dict[str, object]] = []
    faults = []
    rules = Tables.load(workspace.settings)
    for name, path in named_sets(workspace).items():
        try:
            found = read_set(path, rules, Context())
            sifted = sift(found, rules, 0)
        except PipelineError as error:
            faults.append(str(error))
            continue
        if not sifted.valid:
            faults.append(f"{name}: no kernel is valid")
        commonest = max(sifted.reasons, key=sifted.reasons.__getitem__, default=None)
        rows.append(
            {
                "set": name,
                "targets": ", ".join(found.targets),
                "kernels": f"{found.count:,}",
                "valid": f"{sifted.valid:,}",
                "commonest fault": commonest,
            }
        )
    return rows, faults


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'update_report': ('kernel_pipeline.pipeline.status', 'update_report')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.status import update_report as update_report  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
