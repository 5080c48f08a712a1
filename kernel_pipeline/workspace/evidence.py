"""What a version was trained on and judged by, as far as exports need it.

It lies in the version's folder, and travels in its model file. So an export needs no workspace, and
reads no drop. Copying it needs no pandas, which is imported only where a table is read or written.
"""

import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_pipeline.libraries.miopen.scratch import SCRATCH_COLUMN, Scratch
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import CONV, OPS
from kernel_pipeline.runtime.selector import Selector

if TYPE_CHECKING:
    import pandas as pd

    from kernel_pipeline.timings.measurements import Normalized
    from kernel_pipeline.timings.scoring import OutOfFold
    from kernel_pipeline.timings.training_set import TrainingSet

ABOUT = "timings.json"
LATER_FAILURES = "failures.json"
_COMPANION = "companion"
_PAIR_COLUMNS = ["problem", "kernel", "latency_ms", "wrong", "checked", "estimated"]
_SCRATCH_COLUMNS = [*CONV.fields, "kernel_name", SCRATCH_COLUMN]
Files = dict[str, bytes]


def is_evidence(name: str) -> bool:
    """Whether a file in a version's folder is one of these."""
    return name == ABOUT or name.endswith(".parquet") or name.startswith(_COMPANION)


def timing_files(
    data: "TrainingSet", tables: Iterable["Normalized"], companions: Iterable[Path]
) -> Files:
    """Encodes a training set. `tables` are read only for a convolution's scratch memory."""
    from kernel_pipeline.timings.frames import is_text
    from kernel_pipeline.timings.measurements import stack

    frames = {"kernels": data.kernels, "pairs": data.pairs[_PAIR_COLUMNS], "origins": data.origins}
    if OPS.get(data.about.key.op_type) is CONV:
        parts = (table.rows for table in tables if set(_SCRATCH_COLUMNS) <= set(table.rows))
        sizes = (rows[_SCRATCH_COLUMNS].dropna() for rows in parts)
        if known := [rows for rows in sizes if len(rows) and not is_text(rows[SCRATCH_COLUMN])]:
            frames["scratch"] = stack(known).reset_index(drop=True)
    about = data.about.model_dump_json(exclude={"quality"}).encode()
    return {ABOUT: about, **_encoded(frames | {"timed": data.problems}), **_companions(companions)}


def held_out_files(held_out: "OutOfFold") -> Files:
    frames = {"held_out": held_out.picks, "problems": held_out.problems}
    frames["newest"] = held_out.newest.to_frame(index=False, name="problem_id")
    return _encoded(
        frames | ({"shortlisted": held_out.shortlisted} if len(held_out.shortlisted) else {})
    )


def _companions(paths: Iterable[Path]) -> Files:
    """Takes the files that came with the drops, oldest first. A repeated one counts last."""
    from kernel_pipeline.common import streams
    from kernel_pipeline.common.files import errors_naming

    texts: dict[str, None] = {}
    for path in paths:
        with errors_naming(path):
            texts.pop(text := streams.read_text(path), None)
        texts[text] = None
    return {f"{_COMPANION}{place:06}.txt": text.encode() for place, text in enumerate(texts)}


def read_out_of_fold(files: Mapping[str, bytes]) -> "OutOfFold":
    import pandas as pd

    from kernel_pipeline.timings.scoring import OutOfFold

    picks, problems, newest = (_table(files, name) for name in ("held_out", "problems", "newest"))
    shortlisted = _table(files, "shortlisted") if "shortlisted.parquet" in files else pd.DataFrame()
    return OutOfFold(picks, problems, pd.Index(newest["problem_id"]), shortlisted)


@dataclass(frozen=True)
class Evidence:
    selector: Selector

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        if files := self.selector.file.source.evidence():
            return files
        raise PipelineError(
            f"this copy of {self.selector.key} lacks the timings that it was trained on. Export"
            " its model file again, or use its workspace"
        )

    @cached_property
    def timings(self) -> "TrainingSet":
        """Less the kernels that were retired or found faulty since."""
        from kernel_pipeline.timings.suspects import without_suspects
        from kernel_pipeline.timings.training_set import DatasetInfo, TrainingSet

        tables = (_table(self.files, name) for name in ("timed", "kernels", "pairs", "origins"))
        data = TrainingSet(DatasetInfo.model_validate_json(self.files[ABOUT]), *tables)
        data = data.without_kernels(self.selector.file.retired)
        return without_suspects(data, self.selector.model.suspects)

    @cached_property
    def out_of_fold(self) -> "OutOfFold":
        return read_out_of_fold(self.files)

    @cached_property
    def scratch(self) -> Scratch | None:
        """The solvers' scratch memory, if the timings record it."""
        if "scratch.parquet" not in self.files:
            return None
        columns = _table(self.files, "scratch").items()
        return Scratch.of(self.selector.features.key, {n: cells.to_numpy() for n, cells in columns})

    @property
    def companions(self) -> list[str]:
        names = sorted(name for name in self.files if name.startswith(_COMPANION))
        return [self.files[name].decode() for name in names]

    @property
    def later_failures(self) -> list[tuple[dict[str, Any], str]]:
        """The problems and kernels that failed after the training, the newest first."""
        return [tuple(pair) for pair in json.loads(self.files.get(LATER_FAILURES, b"[]"))]


def _encoded(frames: Mapping[str, "pd.DataFrame"]) -> Files:
    return {
        f"{name}.parquet": frame.to_parquet(compression="zstd") for name, frame in frames.items()
    }


def _table(files: Mapping[str, bytes], name: str) -> "pd.DataFrame":
    import pandas as pd

    return pd.read_parquet(io.BytesIO(files[f"{name}.parquet"]))
