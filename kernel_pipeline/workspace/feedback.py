"""The drops by which a validation tells the pipeline of pairs that failed on the device."""

import csv
import io
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from kernel_pipeline.common.text import csv_text, from_spreadsheet
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import shape_for
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.runtime.suspects import Suspects
from kernel_pipeline.runtime.values import digest, value_text
from kernel_pipeline.timings.drop_ref import FEEDBACK_PREFIX, NOT_ONE_PAIR
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace.workspace import Workspace

_RESULT = ("kernel", "latency_ms", "is_valid", "error")
FailedPair = tuple[Mapping[str, object], str, str]
"""A problem's fields, a kernel, and what went wrong."""


def write_feedback(
    workspace: Workspace, key: ModelKey, failed: Sequence[FailedPair], toolchain: str | None = None
) -> Path:
    """Puts the failures in the inbox. With no toolchain, they hold for any."""
    from kernel_pipeline.workspace import (
        inbox,  # it loads pandas, which `Selector.load` does without
    )

    fields = list(dict.fromkeys(name for problem, _, _ in failed for name in problem))
    now = datetime.now(UTC)
    said = {"problem_columns": fields, "measured_at": now, "toolchain": toolchain}
    source = Sidecar.model_validate(key.parts() | said)
    with tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as folder:
        path = Path(folder) / f"{_prefix(key)}{now:%Y%m%d_%H%M%S_%f}.csv"
        rows = (
            [*(value_text(problem.get(name, "")) for name in fields), kernel, 0, False, error]
            for problem, kernel, error in failed
        )
        path.write_text(csv_text([*fields, *_RESULT], rows), "utf-8")
        return inbox.add(workspace, path, source)


def feedback_files(workspace: Workspace, key: ModelKey | str) -> list[Path]:
    return sorted(workspace.inbox.glob(f"*/{_prefix(key)}*.csv"))


def failed_on_device(
    workspace: Workspace, key: ModelKey, without: Collection[str] = ()
) -> set[tuple[int, str]]:
    """Gives the problem id and kernel of each pair that failed, but for the drops in `without`."""
    return {
        (problem_id(problem, shape_for(key.op_type, list(problem))), kernel)
        for problem, kernel, _ in feedback_rows(workspace, key, without)
    }


def broken_on_device(workspace: Workspace, key: ModelKey, without: Collection[str]) -> set[str]:
    """Gives the kernels that failed on so many problems that they are barred from all."""
    rows = feedback_rows(workspace, key, without)
    return {kernel for _, kernel, error in rows if error.endswith(NOT_ONE_PAIR)}


def wrong_on_device(workspace: Workspace, key: ModelKey, without: Collection[str]) -> Suspects:
    """Bars the kernels that gave a wrong result, until a training finds where they are safe."""
    rows = feedback_rows(workspace, key, without)
    return Suspects({kernel: [] for _, kernel, error in rows if error.startswith("wrong result")})


def feedback_rows(
    workspace: Workspace, key: ModelKey, without: Collection[str] = ()
) -> Iterator[FailedPair]:
    for path in feedback_files(workspace, key):
        if path.relative_to(workspace.inbox).as_posix() not in without:
            for cells in csv.DictReader(io.StringIO(path.read_text("utf-8-sig", "replace"))):
                row = {name: from_spreadsheet(cell or "") for name, cell in cells.items() if name}
                problem = {name: cell for name, cell in row.items() if name not in _RESULT}
                yield problem, row.get("kernel") or "", row.get("error") or ""


def _prefix(key: ModelKey | str) -> str:
    return f"{FEEDBACK_PREFIX}{digest(str(key))[:8]}_"
