"""Feedback drops: the pairs that failed in a validation, written to the inbox.

They count from the moment that they are written, before any training, until they are deleted.
"""

import csv
import io
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kernel_pipeline.common.config import read_mapping
from kernel_pipeline.common.text import csv_text, from_spreadsheet
from kernel_pipeline.runtime.constraints import Suspects
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import op_by_columns
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.runtime.values import digest, value_text
from kernel_pipeline.timings.sidecar import SIDECAR_SUFFIX, Sidecar
from kernel_pipeline.workspace.drop_writer import write_drop

if TYPE_CHECKING:
    from kernel_pipeline.workspace.workspace import Workspace

_RESULT_COLUMNS = ("kernel", "latency_ms", "is_valid", "error")


class FailedPair(NamedTuple):
    problem: Mapping[str, object]
    kernel: str
    error: str
    """As `kind: detail`."""


@dataclass(frozen=True)
class Feedback:
    key: ModelKey
    pairs: list[FailedPair]
    barred_kernels: set[str]
    """The kernels that failed on so many problems that they are barred from all."""

    def failed_ids(self) -> set[tuple[int, str]]:
        """Returns the problem id and kernel of each pair."""
        return {
            (problem_id(problem, op_by_columns(self.key.op_type, list(problem))), kernel)
            for problem, kernel, _ in self.pairs
        }

    def suspects(self) -> Suspects:
        """Bars the kernels that gave a wrong result, until a training finds where they are safe."""
        wrong = (pair for pair in self.pairs if pair.error.partition(":")[0] == "wrong result")
        return Suspects({pair.kernel: [] for pair in wrong})


def write_feedback(
    workspace: "Workspace", feedback: Feedback, toolchain: str | None = None
) -> Path:
    """Puts the failures in the inbox. With no toolchain, they hold for any."""
    key, pairs = feedback.key, feedback.pairs
    fields = list(dict.fromkeys(name for problem, _, _ in pairs for name in problem))
    settings = {
        "problem_columns": fields,
        "toolchain": toolchain,
        "written_by": "validation",
        "barred_kernels": sorted(feedback.barred_kernels) or None,
    }
    rows = (
        [*(value_text(problem.get(name, "")) for name in fields), kernel, 0, False, error]
        for problem, kernel, error in pairs
    )
    table = csv_text([*fields, *_RESULT_COLUMNS], rows)
    sidecar = Sidecar.model_validate(key.parts() | settings)
    return write_drop(workspace.inbox / key.device, _prefix(key), table, sidecar)


def feedback_files(workspace: "Workspace", key: ModelKey | str) -> list[Path]:
    return sorted(workspace.inbox.glob(f"*/{_prefix(key)}*.csv"))


def read_feedback(workspace: "Workspace", key: ModelKey, without: Collection[str] = ()) -> Feedback:
    """Reads a model's feedback drops, except those whose inbox names are in `without`."""
    feedback = Feedback(key, [], set())
    for path in feedback_files(workspace, key):
        if path.relative_to(workspace.inbox).as_posix() in without:
            continue
        for cells in csv.DictReader(io.StringIO(path.read_text("utf-8-sig", "replace"))):
            row = {name: from_spreadsheet(cell or "") for name, cell in cells.items() if name}
            problem = {name: cell for name, cell in row.items() if name not in _RESULT_COLUMNS}
            feedback.pairs.append(FailedPair(problem, row.get("kernel", ""), row.get("error", "")))
        if (sidecar := path.with_name(path.name + SIDECAR_SUFFIX)).exists():
            settings = read_mapping(sidecar, keep_text=True)
            feedback.barred_kernels.update(settings.get("barred_kernels", ()))
    return feedback


def _prefix(key: ModelKey | str) -> str:
    return f"validation_failures_{digest(str(key))[:8]}_"
