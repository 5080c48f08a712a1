"""The tuned tables that AITER ships. An export hides them, and so must carry their rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np

from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.target_build import Like, shipped_files
from kernel_pipeline.libraries.aiter.timings import SWITCHES, scaling_in
from kernel_pipeline.problems.problem_list import count_in
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.timings.predicted import are_predicted

Row = dict[str, object]
Key = tuple[str, ...]
_KEY = ("gfx", "cu_num", "B", "M", "N", "K", "q_dtype_w", "dtype", "outdtype", *SWITCHES)
# AITER takes these for the rows of a table from before the column `gfx`.
_ARCH_BY_CUS = {"80": "gfx942", "304": "gfx942", "256": "gfx950"}


@dataclass
class Table:
    header: list[str]
    rows: dict[Key, Row] = field(default_factory=dict)
    origins: list[str] = field(default_factory=list)
    ignores_type: bool = False
    """The plain a8w8 table's rows have a type, but its kernels are compiled in by size alone."""
    numbers: set[tuple[object, object]] = field(default_factory=set)
    """The name and kernelId of each of CK's kernels."""

    def key(self, row: Mapping[str, object]) -> Key:
        # A spreadsheet writes TRUE and 64.0, which pandas reads as True and 64.
        cells = (str(row.get(name)) for name in _KEY if name in self.header)
        return tuple(cell.lower().removesuffix(".0") for cell in cells)

    def is_as_good(self, row: Row, tries: Iterable[int], *, is_measured: bool) -> bool:
        """Tells whether a measured row serves a problem, at one of the M that AITER `tries`.

        Only a faster timing of another kernel outranks it.
        """
        keys = (self._dispatch_key(row | {"M": m}) for m in tries)
        if not (theirs := next(filter(None, map(self._measured.get, keys)), None)):
            return False
        if not is_measured or theirs.get("q_dtype_w", row["q_dtype_w"]) != row["q_dtype_w"]:
            return True
        kernel = [name for name in ("kernelId", "solidx", "splitK", "kernelName") if name in theirs]
        is_same = all(str(theirs[name]) == str(row[name]) for name in kernel)
        return is_same or _us(theirs) <= _us(row)

    def _dispatch_key(self, row: Row) -> Key:
        return self.key(row | {"q_dtype_w": ""} if self.ignores_type else row)

    @cached_property
    def _measured(self) -> dict[Key, Row]:
        rows = list(self.rows.values())
        is_ours = are_predicted(np.array([_us(row) for row in rows], float))
        return {self._dispatch_key(row): row for row in compress(rows, ~is_ours)}

    def check_numbers(self, rows: Iterable[Row]) -> None:
        """Raises if the target numbers CK's kernels otherwise. They are compiled in by number."""
        pairs = {(name, index) for name, index in self.numbers if name and index}
        for row in (row for row in rows if row["libtype"] == "ck" and row["kernelName"]):
            name, index = own = str(row["kernelName"]), str(row["kernelId"])
            if own not in pairs and any(name == n or index == i for n, i in pairs):
                raise PipelineError(
                    f"{some_of(self.origins, 1)} is of another build: there, kernelId {index} is"
                    f" not {name}. Time the kernels again on the target's build"
                )


def shipped_table(exporters: Sequence[Exporter], usual: list[str]) -> Table:
    """Merges the target's tables of these kernels, as AITER does. `usual` is their header."""
    key = exporters[0].selector.features.key
    name = _table_name(key, usual)
    likes = shipped_files(exporters, "aiter/configs", lambda file: name in file, "model_configs")
    if exporters[0].options.likes and not likes:
        raise PipelineError(f"--like {exporters[0].options.likes[0]}: it has no {name}.csv")
    headers = [_header(like, key, usual) for like in likes]
    header = list(dict.fromkeys(column for own in headers for column in own))
    table = Table(header or usual, origins=[str(like.path) for like in likes])
    table.ignores_type = name == "a8w8_tuned_gemm"
    for like, own in zip(likes, headers, strict=True):
        for cells in (cells for cells in like.rows[like.rows.index(own) :] if cells != own):
            row: Row = dict(zip(own, cells, strict=False))
            row.setdefault("gfx", _ARCH_BY_CUS.get(str(row.get("cu_num")), ""))
            if row.setdefault("libtype", "ck") == "ck":
                table.numbers.add((row.get("kernelName"), row.get("kernelId")))
            # AITER stops at a repeated key, and keeps its faster row.
            if _us(row) < _us(table.rows.setdefault(table.key(row), row)):
                table.rows[table.key(row)] = row
    return table


def _table_name(key: ModelKey, usual: Sequence[str]) -> str:
    if key.op_type == "batched_gemm":
        return f"{'bf16' if key.dtype == 'bf16' else 'a8w8'}_tuned_batched_gemm"
    kind = "a4w4_blockscale" if key.dtype == "fp4" else f"a8w8_{key.variant or ''}".strip("_")
    return f"{'bf16' if 'solidx' in usual else kind}_tuned_gemm"


def _header(like: Like, key: ModelKey, usual: Sequence[str]) -> list[str]:
    needed = {"splitK", "kernelName"} | {*_KEY[1:], "kernelId", "solidx"} & {*usual}
    is_other = key.variant and "blockscale" in like.text and scaling_in(like.text) != key.variant
    if not is_other and (own := next((row for row in like.rows if needed <= {*row}), None)):
        return own
    raise like.fault(f"it is no tuned table of these kernels, which has {','.join(usual)}")


def _us(row: Row) -> float:
    return count_in(str(row.get("us", ""))) or np.nan
