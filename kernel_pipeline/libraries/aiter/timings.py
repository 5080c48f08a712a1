"""AITER's tuned and all-results files, for GEMMs and for the fused MoE."""

import re
from collections.abc import Collection
from itertools import combinations

import numpy as np
import pandas as pd

from kernel_pipeline.libraries import benchmark_formats
from kernel_pipeline.libraries.aiter.tables import (
    SWITCHES,
    dtype_in,
    scaling_in,
    variant_in_bf16_table,
)
from kernel_pipeline.libraries.benchmark_formats import (
    BenchmarkFormats,
    BenchmarkReader,
    ColumnRoles,
    NoTimings,
    canonical_text,
    with_settings,
    without_defaults,
)
from kernel_pipeline.runtime.column_names import is_not_problem, letters
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.names.aiter import STAGE_JOINT
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.columns import known_names
from kernel_pipeline.timings.delimited import TextBlock, find_header, read_blocks
from kernel_pipeline.timings.faults import NOT_MEASURED
from kernel_pipeline.timings.frames import group_codes
from kernel_pipeline.timings.predicted_time_marker import are_predicted, has_no_figure
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar, WrongResult
from kernel_pipeline.timings.validity import AITER_LIMIT, holds_verdicts

_INDEXES = ("kernelId", "solidx")
_GEMM = ("M", "N", "K", "B", "q_dtype_w", "dtype", "outdtype", "libtype", "splitK", *SWITCHES)
_MOE = ("token", "model_dim", "inter_dim", "expert", "topk")
_MOE_MORE = (
    *("stage", "act_type", "q_dtype_a", "q_dtype_w", "q_type", "use_g1u1", "doweight_stage1"),
    *("shared_expert_id", "hidden_pad", "intermediate_pad", "gate_mode"),
)
_MOE_CHOICES = {"block_m": "", "ksplit": "0", "run_1stage": "0", "xbf16": "0", "flat": "0"}
_NAMES = ("kernelName", "kernelName1", "kernelName2")
# The GEMM tuners write a share, and the MoE tuner a percentage.
_ERRORS = ("errRatio", "err_ratio", "err", "err1", "err2")
# Two tuners have limits of their own.
_MOE_LIMIT = "10%"
_MX_BATCHED_LIMIT = "2%"
_COLUMNS = (
    *(*_GEMM, *_INDEXES, *_MOE, *_MOE_MORE, *_MOE_CHOICES, *_NAMES),
    *("us", "us1", "us2", "gfx", "cu_num", *_ERRORS),
)
# The columns that only some versions write, each with the one that it follows.
_ADDED = {"gfx": None, "libtype": "k", "xbf16": "run1stage", "flat": "xbf16", "_tag": "bw"}
_WORD = r"[A-Za-z].*"
_FORMS = {
    "gfx": r"gfx\w+",
    "libtype": _WORD,
    "tag": f"({_WORD})?",
    **dict.fromkeys(("kernelname", "kernelname1", "kernelname2"), r"([A-Za-z_].*)?"),
    **dict.fromkeys(("cunum", "m", "token", "kernelid", "solidx", "splitk"), r"-?[0-9]+([.,]0)?"),
    **dict.fromkeys(("run1stage", "xbf16", "flat"), r"[0-9]([.,]0)?"),
    **dict.fromkeys(("us", "tflops", "bw"), r"-?([0-9][0-9.,e+-]*|inf)"),
}
_NOT_READ = ("tflops", "bw", "tag")


def recognises(head: str, sidecar: Sidecar) -> bool:
    roles_are_open = benchmark_formats.leaves_roles_to_reader(sidecar, (*_NAMES, "us"))
    return roles_are_open and find_header(head, _is_header) is not None


def read(request: ReadRequest) -> list[RawTable]:
    tables = []
    for block in read_blocks(request.path, _is_header, request.warn, _header_of_other_version):
        block.cells = benchmark_formats.with_spelling(block.cells, _COLUMNS)
        is_predicted = exported_rows(block.cells)
        has_both_stages = "us2" in block.cells
        roles = _lay_out_moe(block) if "token" in block.cells else _lay_out_gemm(block, request)
        is_lost = _lost_together(block.cells, roles)
        table = benchmark_formats.interpret_by_roles(block, request, roles)
        table.is_predicted |= is_predicted
        table.faults.mark(is_lost, NOT_MEASURED, "its whole group timed out or crashed")
        if has_both_stages and _has_rivals(block.cells, roles):
            table.absent = "slow"  # the tuner keeps only the best pair of each block_m
        tables.append(table)
    return tables


def _has_rivals(rows: pd.DataFrame, roles: ColumnRoles) -> bool:
    layers = group_codes(rows, [name for name in (*roles.problem, "cu_num") if name in rows])
    return bool(len(rows) and np.median(np.bincount(layers)) > 1)


def _lost_together(rows: pd.DataFrame, roles: ColumnRoles) -> np.ndarray:
    """Finds the groups, one a shape and backend, whose worker died: each kernel then gets inf."""
    is_endless = rows["us"].str.lower() == "inf"
    if not is_endless.any():
        return is_endless.to_numpy(bool)
    shared = [name for name in (*roles.problem, "dtype", "libtype") if name in rows]
    groups = is_endless.groupby(group_codes(rows, shared))
    return (groups.transform("all") & (groups.transform("size") > 1)).to_numpy(bool)


def _checks(limit: str) -> tuple[WrongResult, ...]:
    return tuple(WrongResult(column=name, limit=limit) for name in _ERRORS)


def _is_header(names: Collection[str]) -> bool:
    present = set(map(letters, names))

    def has(*wanted: str) -> bool:
        return present.issuperset(map(letters, wanted))

    is_gemm = has("M", "N", "K", "splitK", "kernelName") and any(map(has, _INDEXES))
    return has("us") and (is_gemm or (has(*_MOE) and any(map(has, _NAMES))))


def _lay_out_gemm(block: TextBlock, request: ReadRequest) -> ColumnRoles:
    rows = block.cells
    others = _others(rows)
    names = canonical_text(rows.pop("kernelName"))
    index = canonical_text(rows[next(name for name in _INDEXES if name in rows)])
    libtype = canonical_text(rows["libtype"]).str.lower() if "libtype" in rows else names.str[:0]
    names = _with_failed_named(names, index, libtype)
    # A name such as `auto` or `native` says nothing without its library.
    is_vague = ~names.str.contains("[0-9]x[0-9]") & (libtype != "")
    by_index = (names == "") | (libtype == "hipblaslt")
    names = names.where(~by_index, (index + "|" + names).str.strip("|"))
    names = names.where(~is_vague | (names == ""), names + "|libtype=" + libtype)
    rows["kernel_name"] = with_settings(names, rows, {"splitK": "0"})
    if "kernelId" in rows:
        # Assembly is launched by name, and its tuner numbers it anew for each shape.
        first_index = rows["kernelId"].groupby(rows["kernel_name"]).transform("first")
        rows["kernelId"] = rows["kernelId"].mask(libtype == "asm", first_index)

    written = next((rows.pop(name) for name in ("q_dtype_w", "dtype") if name in rows), None)
    if written is not None:
        rows = rows.rename(columns={"dtype": "file_dtype"})
        rows["dtype"] = cells.map_text(written, canonical_dtype)
        if "solidx" in rows:
            rows["variant"] = cells.map_text(rows["dtype"], variant_in_bf16_table)
    if "outdtype" in rows:
        out = cells.map_text(rows.pop("outdtype"), canonical_dtype)
        rows["outdtype"] = out.mask(out == rows.get("dtype", ""), "")
    for name in (name for name in SWITCHES if name in rows):
        rows[name] = without_defaults(rows[name], *cells.FALSE)
    block.cells = rows.rename(columns={"M": "m", "N": "n", "K": "k", "B": "batch_count"})
    kernels = " ".join(rows["kernel_name"].unique()).lower()
    key = {"layout": "rcr", "dtype": dtype_in(kernels)}
    if key["dtype"] == "fp8" and "solidx" not in rows:
        key["variant"] = scaling_in(kernels, request.name)
    if "B" in rows:
        key["op_type"] = "batched_gemm"
    problem = ("m", "n", "k", "batch_count", "outdtype", *SWITCHES, *others)
    is_mx_batched = "B" in rows and names.str.contains("mxscale").any()
    checks = _checks(_MX_BATCHED_LIMIT if is_mx_batched else AITER_LIMIT)
    return ColumnRoles("aiter", "us", "us", problem, ("libtype", *_INDEXES, "splitK"), checks, key)


def _with_failed_named(names: pd.Series, index: pd.Series, libtype: pd.Series) -> pd.Series:
    """Names CK's kernels where they failed: some tuners then write None, and only the number."""
    known = names.mask(names == "").groupby([libtype, index])
    is_sure = libtype.isin(["ck", "cktile"]) & (known.transform("nunique") == 1)
    return names.mask(is_sure, known.transform("first"))


def _lay_out_moe(block: TextBlock) -> ColumnRoles:
    rows = block.cells
    others = _others(rows)
    first, *rest = (canonical_text(rows.pop(name)) for name in _NAMES if name in rows)
    for second in rest:
        first = first.where(second == "", first + STAGE_JOINT + second)
    # The grouped MoE's file spells its kernels out in columns.
    choices = _MOE_CHOICES | dict.fromkeys(others if "tile_m" in others else (), "")
    rows["kernel_name"] = with_settings(first, rows, choices)
    problem = [*_MOE, *_MOE_MORE, *(name for name in others if name not in choices)]
    return ColumnRoles(
        "aiter", "us", "us", problem, choices, _checks(_MOE_LIMIT), {"op_type": "fused_moe"}
    )


def _others(rows: pd.DataFrame) -> list[str]:
    """Lists the columns that a newer AITER, or a user, has added."""
    known = {*_COLUMNS, *known_names(list(rows))}
    added = (name for name in rows if name not in known and not is_not_problem(name))
    return [name for name in added if not holds_verdicts(rows[name])]


def exported_rows(rows: pd.DataFrame) -> np.ndarray:
    """Masks the rows that `export` wrote, in any table with AITER's columns.

    AITER's tuners write TFLOPS, bandwidth and error together, and an export only the first.
    """
    named = {letters(name): column for name, column in rows.items()}
    is_exported = np.zeros(len(rows), bool)
    if {"us", "splitk", "kernelname"} <= named.keys() or {"us", "kernelname1"} <= named.keys():
        is_exported |= are_predicted(cells.numbers(named["us"]).values)
    # The error of a right MoE kernel is often 0.0%, so its first stage's time tells instead.
    witness = "errratio" if "errratio" in named else "us1"
    if {"us", "tflops", "bw", witness} <= named.keys():
        is_unmeasured = has_no_figure(named["bw"]) & has_no_figure(named[witness])
        is_rate = ~has_no_figure(named["tflops"]) | _rounds_to_no_rate(named)
        is_exported |= is_unmeasured & is_rate
    return is_exported


def _rounds_to_no_rate(named: dict[str, pd.Series]) -> np.ndarray:
    """Masks a rate of 0 beside an empty bandwidth, as an export writes for a tiny problem."""
    rate, bandwidth = (cells.numbers(named[name]).values for name in ("tflops", "bw"))
    return (rate == 0) & np.isnan(bandwidth)


def _header_of_other_version(cells: list[str], header: tuple[str, ...]) -> tuple[str, ...] | None:
    """Names the cells of a row of another width, if all versions that fit it read it alike.

    AITER's shipped tables mix rows from several versions of a tuner under one header.
    """
    all_columns = list(header)
    for name, after in _ADDED.items():
        present: list[str | None] = [None, *map(letters, all_columns)]
        if letters(name) not in present and after in present:
            all_columns.insert(present.index(after), name)
    optional = [name for name in all_columns if letters(name) in map(letters, _ADDED)]
    if len(cells) > len(all_columns):
        return None
    readings = {}
    for absent in combinations(optional, len(all_columns) - len(cells)):
        names = tuple(name for name in all_columns if name not in absent)
        row = dict(zip(map(letters, names), cells, strict=True))
        if all(re.fullmatch(_FORMS.get(name, ".*"), cell) for name, cell in row.items()):
            # A switch that is off says the same as none.
            settings = (item for item in row.items() if item[0] not in _NOT_READ and item[1] != "0")
            readings[frozenset(settings)] = names
    return readings.popitem()[1] if len(readings) == 1 else None


FORMATS = BenchmarkFormats(
    readers=[BenchmarkReader("AITER CSV", recognises, read)],
    without_timings=[
        NoTimings(
            r"\[aiter[] ]|not found tuned config|\[fused_moe] using",
            "a log with AITER's messages, which may name untuned shapes but holds no timings",
            benchmark_formats.USE_AS_PROBLEMS,
        )
    ],
    problem_lists={
        "one of AITER's untuned lists of problems": ("q_dtype_w", "bpreshuffle", "model_dim")
    },
    exported_rows=exported_rows,
)
