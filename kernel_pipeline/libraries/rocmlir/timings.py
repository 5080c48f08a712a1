"""rocMLIR's `.tsv.debug`: one row for each (problem, PerfConfig) that the tuner tried.

A convolution's group count is only in the tuning database, the `.tsv` beside it.
"""

import re
from collections.abc import Collection
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.common.hardware import bare_arch
from kernel_pipeline.libraries.benchmark_formats import BenchmarkFormats, BenchmarkReader, NoTimings
from kernel_pipeline.runtime.column_names import is_not_problem, letters
from kernel_pipeline.runtime.dtypes import canonical_dtype, element_bytes
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.names.base import ParsedName
from kernel_pipeline.runtime.names.rocmlir import parse_perf_config
from kernel_pipeline.runtime.ops import canonical_direction
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.any_table import mark_cut_off, read_metrics
from kernel_pipeline.timings.delimited import TextBlock, find_header, read_blocks
from kernel_pipeline.timings.device_resolution import mark_odd_archs
from kernel_pipeline.timings.faults import AMBIGUOUS, FAILED, NOT_MEASURED, UNREADABLE
from kernel_pipeline.timings.frames import group_codes
from kernel_pipeline.timings.raw import RawTable, ReadRequest, table_of
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.validity import holds_verdicts, is_check, read_added_checks


class _OpColumns(NamedTuple):
    marker: str
    """The column that identifies the op."""
    op_type: str
    fields: dict[str, str]
    implied: dict[str, str]


_COMMON = {
    "PerfConfig": "kernel_name",
    "TFlops": "tflops",
    "DataType": "dtype",
    "Chip": "arch",
    "numCU": "num_cus",
    "Direction": "variant",
    "Status": "status",
    "OutDataType": "out_dtype",
}
_GEMM = {"G": "batch_count", "M": "m", "N": "n", "K": "k"}
_CONV = {"H": "Hi", "W": "Wi", **{name: name for name in "NCKYX"}}
_CONV |= {
    f"{column}{a}": f"{field}_{a.lower()}"
    for column, field in (("Stride", "stride"), ("Padding", "pad"), ("Dilation", "dilation"))
    for a in "HW"
}
ATTENTION_FIELDS = {
    "G": "batch",
    "SeqLenQ": "seqlen_q",
    "SeqLenK": "seqlen_k",
    "NumHeadsQ": "nhead_q",
    "NumHeadsKV": "nhead_k",
    "HeadDimQK": "hdim_q",
    "HeadDimV": "hdim_v",
}
# The columns that older writers lack, with the values that they implied.
_OLD_ATTENTION = dict.fromkeys(("Causal", "ReturnLSE", "WithAttnBias", "TransBias"), "False")
_OLD_ATTENTION |= {"SlidingWindowSize": "0", "SplitKV": "1", "nhead_q": "1", "nhead_k": "1"}
_OLD_GEMM = dict.fromkeys(("ScaledGemm", "TransScaleA", "TransScaleB", "TransO"), "False")
_OPS = [  # the first match wins
    _OpColumns("TransQ", "attention", ATTENTION_FIELDS, _OLD_ATTENTION),
    _OpColumns("Direction", "grouped_conv", _CONV, {}),
    _OpColumns("FilterLayout", "conv_gemm", _CONV, {}),
    _OpColumns("TransC", "gemm_gemm", _GEMM, {}),
    _OpColumns("TransA", "gemm_universal", _GEMM, _OLD_GEMM | {"out_dtype": ""}),
]
_TRANSPOSES = tuple(f"Trans{operand}" for operand in "QKVABCO")
_LAYOUTS = ("InputLayout", "FilterLayout", "OutputLayout")
USUAL_LAYOUTS = {"nchw-kchw-nkhw": "nchw", "nhwc-khwc-nhwk": "nhwc"}
_NOT_PROBLEM = ("kernel_name", "tflops", "dtype", "layout", "variant", "arch", "num_cus")
_NOT_READ = ("numChiplets", "LDSBankConflict", "Unnamed: 0")
CONV_FLAGS = {"n": "N", "c": "C", "H": "Hi", "W": "Wi", "k": "K", "y": "Y", "x": "X"}
CONV_FLAGS |= {"p": "pad_h", "q": "pad_w", "u": "stride_h", "v": "stride_w"}
CONV_FLAGS |= {"l": "dilation_h", "j": "dilation_w"}
CONV_DIRECTIONS = {"forward": "1", "bwd_data": "2", "bwd_weight": "4"}
_DIRECTION_OF = {number: direction for direction, number in CONV_DIRECTIONS.items()}
_ENTRY = re.compile(r"\t\s*conv(?P<dtype>\w*) (?P<flags>-[^\t]*)\t(?P<winner>[^\t]*)")
_REPEAT_SPREAD = np.log(1.3)
Signature = tuple[object, ...]


def is_header(names: Collection[str]) -> bool:
    return {"perfconfig", "tflops", "datatype"} <= set(map(letters, names))


def recognises(head: str, sidecar: Sidecar) -> bool:
    return not sidecar.describes_table and find_header(head, is_header) is not None


def read(request: ReadRequest) -> list[RawTable]:
    by_op: dict[str, list[TextBlock]] = {}
    for block in read_blocks(request.path, is_header, request.warn):
        by_op.setdefault(_rename(block), []).append(block)
    return [
        table for op, blocks in by_op.items() for table in _tables(op, _joined(blocks), request)
    ]


def _rename(block: TextBlock) -> str:
    """Renames the block's columns to the normalized names, and returns its op type."""
    names = list(block.cells)
    op_columns = next((op for op in _OPS if letters(op.marker) in map(letters, names)), None)
    header = f"the header above line {block.lines[0]}"
    if op_columns is None:
        raise PipelineError(f"{header} is of no known rocMLIR operation")
    _, op_type, fields, implied = op_columns
    unchanged = {name: name for name in (*_TRANSPOSES, *_LAYOUTS, *_NOT_READ, *implied)}
    spelling = {letters(column): field for column, field in (unchanged | fields | _COMMON).items()}
    rows = block.cells.rename(columns=lambda name: spelling.get(letters(name), name))
    # What follows the timing is about the run, never about the problem.
    after = list(rows)[list(rows).index("tflops") + 1 :]
    known = {*spelling.values(), *(n for n in rows if is_check(n) or holds_verdicts(rows[n]))}
    extra = [n for n in rows if n not in known and (n in after or is_not_problem(n))]
    rows = rows.drop(columns=[*extra, *_NOT_READ], errors="ignore")
    if lacking := [column for column, field in fields.items() if field not in {*rows, *implied}]:
        raise PipelineError(f"{header} lacks {', '.join(lacking)}")
    block.open_ended &= not after
    absent = {n: pd.Series(implied[n], rows.index, "str") for n in implied if n not in rows}
    block.cells = rows.assign(**absent)
    return op_type


def _joined(blocks: list[TextBlock]) -> TextBlock:
    if len(blocks) == 1:
        return blocks[0]
    lines = np.concatenate([block.lines for block in blocks])
    order = np.argsort(lines, kind="stable")
    rows = pd.concat([block.cells for block in blocks], ignore_index=True).astype("str").fillna("")
    broken = {line: why for block in blocks for line, why in block.broken.items()}
    open_ended = any(block.open_ended for block in blocks)
    return TextBlock(rows.take(order).reset_index(drop=True), lines[order], broken, open_ended)


def _tables(op_type: str, block: TextBlock, request: ReadRequest) -> list[RawTable]:
    """Makes a table for each chip and type, because those decide what a PerfConfig means."""
    all_rows = table_of(block, block.cells)
    rows = all_rows.rows
    faults = all_rows.faults
    mark_odd_archs(all_rows)
    empty = (rows["tflops"] == "").to_numpy(bool)
    if block.open_ended:
        mark_cut_off(all_rows, rows["tflops"])
        all_rows.mark_unreadable(empty & (block.lines == block.lines[-1]), " may be cut off")
    if "status" in rows:
        discarded = (rows.pop("status").str.lower() == "discarded").to_numpy(bool)
        faults.mark(empty & discarded, NOT_MEASURED, "discarded by the tuner's coarse pass")
    faults.mark(empty, FAILED, "the configuration does not apply or does not compile")
    read_metrics(all_rows, request)
    rows["layout"] = _layout(all_rows)
    rows["dtype"] = cells.map_text(rows["dtype"], canonical_dtype)
    if "out_dtype" in rows:
        out_dtype = cells.map_text(rows["out_dtype"], canonical_dtype)
        usual = cells.map_text(rows["dtype"], _usual_output)
        rows["out_dtype"] = out_dtype.where(rows["out_dtype"] != "", usual)
    if op_type == "grouped_conv":
        rows["G"], unclear = _recover_groups(all_rows, request)
        faults.mark(unclear, AMBIGUOUS, "problems with different group counts share these columns")

    readable = ~faults.of_kind(UNREADABLE)
    stands_for = np.where(readable, np.arange(len(rows)), readable.argmax())
    kinds = group_codes(rows, [name for name in ("arch", "dtype") if name in rows])[stands_for]
    reasons = pd.Series(faults.column())
    tables = []
    for kind in np.unique(kinds):
        chosen = np.flatnonzero(kinds == kind)
        sample = rows.iloc[stands_for[chosen[0]]]
        part = rows if len(chosen) == len(rows) else rows.take(chosen).reset_index(drop=True)
        problem = [name for name in rows if name not in _NOT_PROBLEM and not is_check(name)]
        table = RawTable(part, block.lines[chosen], problem)
        table.key_defaults = {"op_type": op_type, "family": "rocmlir"}
        table.parse_name = partial(_parse, bare_arch(sample.get("arch", "")), sample["dtype"])
        table.decimal = all_rows.decimal
        table.faults.adopt(reasons.take(chosen))
        read_added_checks(table, request.sidecar)
        tables.append(table)
    return tables


def _parse(arch: str, dtype: str, name: str) -> ParsedName:
    return parse_perf_config(name, arch, dtype) or ParsedName(name, guessed=True)


def _layout(table: RawTable) -> pd.Series:
    """Takes the layout columns away. TransA=False with TransB=True is rcr."""
    rows = table.rows
    axes = [cells.map_text(rows.pop(name), axes_of) for name in _LAYOUTS if name in rows]
    orders = pd.Series("", rows.index, "str")
    for name in (name for name in _TRANSPOSES if name in rows):
        orders += pd.array(["r", "c"], "str").take(table.flags(name).yes.astype(int))
        del rows[name]
    if not axes:
        return orders
    joined = orders.str.cat(axes, sep="-").str.strip("-")
    return cells.map_text(joined, lambda text: USUAL_LAYOUTS.get(text, text))


def axes_of(layout: str) -> str:
    """Spells a layout one way: nchw, nc01 and ngc01 are the same."""
    return re.sub("g(?=[ck])", "", layout.lower()).translate(str.maketrans("01yx", "hwhw"))


def _usual_output(dtype: str) -> str:
    if dtype == "int8":
        return "int32"
    return "fp32" if (element_bytes(dtype) or 2) < 2 else dtype


class _TunedEntry(NamedTuple):
    groups: int
    winner: str


def _recover_groups(table: RawTable, request: ReadRequest) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's G, and a mask of the rows whose G is ambiguous."""
    rows = table.rows
    tuned = _read_database(request.companion) if request.companion else {}
    groups = np.ones(len(rows), np.int32)
    unclear = np.zeros(len(rows), bool)
    assumed = 0
    clashes = []
    for signature, runs in _runs(table).items():
        counts = _match(tuned.get(signature, []), [rows.iloc[run] for run in runs])
        for run, count in zip(runs, counts, strict=True):
            groups[run] = count or 1
        unknown = [run for run, count in zip(runs, counts, strict=True) if count is None]
        assumed += len(unknown)
        for same in _with_equal_columns(rows, unknown):
            if len(same) > 1 or signature in tuned:
                clashes.append(" and ".join(str(np.asarray(table.lines)[run[0]]) for run in same))
                if signature in tuned or not _agree([rows.iloc[run] for run in same]):
                    unclear[np.concatenate(same)] = True
    if assumed:
        advice = "put the tuner's .tsv beside this file to recover it"
        if request.companion:
            advice = re.sub(r"\.debug(\.\w+)?$", "", request.name) + " does not give it"
        request.warn(
            f"rocMLIR's conv rows have no group count, so 1 is assumed for"
            f" {counted(assumed, 'problem')}: {advice}"
        )
    if clashes:
        request.warn(
            f"group count clash: the same conv columns start again at lines {some_of(clashes)}."
            f" Where the timings agree they count as repeats;"
            f" {counted(int(unclear.sum()), 'other row', 'is')} not valid"
        )
    return groups, unclear


def _runs(table: RawTable) -> dict[Signature, list[np.ndarray]]:
    """Finds the rows of each tuning of a problem. They are contiguous, and try a config once."""
    rows = table.rows
    problem = group_codes(rows, [name for name in rows if name not in ("kernel_name", "tflops")])
    config = pd.factorize(rows["kernel_name"])[0]
    starts = []
    edges = np.flatnonzero(np.diff(problem, prepend=-1, append=-1)).tolist()
    for start, end in pairwise(edges):
        starts.append(start)
        if len(np.unique(config[start:end])) < end - start:
            seen: set[int] = set()
            for row in range(start, end):
                if config[row] in seen:
                    starts.append(row)
                    seen.clear()
                seen.add(config[row])
    firsts = rows.iloc[starts]
    sizes = [
        cells.numbers(firsts[name], table.decimal).values.tolist() for name in CONV_FLAGS.values()
    ]
    directions = map(canonical_direction, firsts["variant"].str.lower())
    runs: dict[Signature, list[np.ndarray]] = {}
    signatures = zip(directions, firsts["dtype"], *sizes, strict=True)
    for signature, (start, end) in zip(signatures, pairwise([*starts, len(rows)]), strict=True):
        runs.setdefault(signature, []).append(np.arange(start, end))
    return runs


def _match(entries: list[_TunedEntry], runs: list[pd.DataFrame]) -> list[int | None]:
    """Returns each run's group count: by the order of both files, or else by their winners."""
    if len({entry.groups for entry in entries}) == 1:
        return [entries[0].groups] * len(runs)
    if len(entries) == len(runs):
        return [entry.groups for entry in entries]
    winners = [run["kernel_name"].iloc[run["tflops"].fillna(-1).argmax()] for run in runs]
    # The database is appended to, where the old writer started its debug file afresh.
    if [entry.winner for entry in entries[-len(runs) :]] == winners:
        return [entry.groups for entry in entries[-len(runs) :]]
    options = [{entry.groups for entry in entries if entry.winner == winner} for winner in winners]
    return [min(groups) if len(groups) == 1 else None for groups in options]


def _with_equal_columns(rows: pd.DataFrame, runs: list[np.ndarray]) -> list[list[np.ndarray]]:
    """Groups runs by all their columns, as a signature leaves out the layout and the device."""
    by_columns: dict[tuple[object, ...], list[np.ndarray]] = {}
    for run in runs:
        problem = tuple(rows.iloc[run[0]].drop(["kernel_name", "tflops"]))
        by_columns.setdefault(problem, []).append(run)
    return list(by_columns.values())


def _agree(runs: list[pd.DataFrame]) -> bool:
    speeds = pd.concat([run.set_index("kernel_name")["tflops"] for run in runs], axis=1)
    speeds = speeds.where(speeds > 0)
    spread = np.log(speeds.max(axis=1) / speeds.min(axis=1))[speeds.count(axis=1) > 1]
    return not spread.median() > _REPEAT_SPREAD


def _read_database(path: Path) -> dict[Signature, list[_TunedEntry]]:
    try:
        text = streams.read_text(path)
    except PipelineError as error:
        raise type(error)(f"the tuning database beside it {error}") from None
    tuned: dict[Signature, list[_TunedEntry]] = {}
    for line in text.split("\n"):
        if line.startswith("#") or not (entry := _ENTRY.search(line)):
            continue
        flags = {"g": "1", "F": "1"} | dict(re.findall(r"-(\w+) +(\w+)", entry["flags"]))
        if all(flags.get(flag, "").isdecimal() for flag in (*CONV_FLAGS, "g")):
            kind = (_DIRECTION_OF.get(flags["F"]), canonical_dtype(entry["dtype"] or "fp32"))
            signature = (*kind, *(float(flags[flag]) for flag in CONV_FLAGS))
            winner = entry["winner"].strip()
            tuned.setdefault(signature, []).append(_TunedEntry(int(flags["g"][:9]), winner))
    return tuned


FORMATS = BenchmarkFormats(
    readers=[BenchmarkReader("rocMLIR tuning log", recognises, read)],
    without_timings=[
        NoTimings(
            r"testVector\t|\t(conv\w* -F |-t \w+ -)",
            "a rocMLIR tuning database, which holds only the winners",
            "Put {name}.debug beside it, and give that to `run`. This one serves as --problems, or"
            " as --like to `export --format rocmlir`",
        )
    ],
)
