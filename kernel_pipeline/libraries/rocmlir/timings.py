"""rocMLIR's `.tsv.debug`: one row for each (problem, PerfConfig) that the tuner tried."""

import re
from collections.abc import Collection
from functools import partial

import numpy as np
import pandas as pd

from kernel_pipeline.common.archs import bare_arch
from kernel_pipeline.libraries.rocmlir.tuning_db import _recover_groups
from kernel_pipeline.runtime.column_names import is_not_problem, letters
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.families.base import ParsedName
from kernel_pipeline.runtime.families.rocmlir import parse_perf_config
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype, element_bytes
from kernel_pipeline.timings.any_table import mark_cut_off, read_metrics
from kernel_pipeline.timings.cells import map_text
from kernel_pipeline.timings.delimited import Block, find_header, read_blocks
from kernel_pipeline.timings.device_resolution import mark_odd_archs
from kernel_pipeline.timings.faults import AMBIGUOUS, FAILED, NOT_MEASURED, UNREADABLE
from kernel_pipeline.timings.frames import group_codes
from kernel_pipeline.timings.raw import RawTable, ReadRequest, table_of
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.validity import holds_verdicts, is_check, read_added_checks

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
    f"{theirs}{a}": f"{ours}_{a.lower()}"
    for theirs, ours in (("Stride", "stride"), ("Padding", "pad"), ("Dilation", "dilation"))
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
# The column that tells the op (the first match wins), the op, its fields, and what is implied.
_OPS: list[tuple[str, str, dict[str, str], dict[str, str]]] = [
    ("TransQ", "attention", ATTENTION_FIELDS, _OLD_ATTENTION),
    ("Direction", "grouped_conv", _CONV, {}),
    ("FilterLayout", "conv_gemm", _CONV, {}),
    ("TransC", "gemm_gemm", _GEMM, {}),
    ("TransA", "gemm_universal", _GEMM, _OLD_GEMM | {"out_dtype": ""}),
]
_TRANSPOSES = tuple(f"Trans{operand}" for operand in "QKVABCO")
_LAYOUTS = ("InputLayout", "FilterLayout", "OutputLayout")
USUAL_LAYOUTS = {"nchw-kchw-nkhw": "nchw", "nhwc-khwc-nhwk": "nhwc"}
_NOT_PROBLEM = ("kernel_name", "tflops", "dtype", "layout", "variant", "arch", "num_cus")
_NOT_READ = ("numChiplets", "LDSBankConflict", "Unnamed: 0")


def is_header(names: Collection[str]) -> bool:
    return {"perfconfig", "tflops", "datatype"} <= set(map(letters, names))


def recognises(head: str, source: Sidecar) -> bool:
    return not source.describes_table and find_header(head, is_header) is not None


def read(request: ReadRequest) -> list[RawTable]:
    by_op: dict[str, list[Block]] = {}
    for block in read_blocks(request.path, is_header, request.warn):
        by_op.setdefault(_rename(block), []).append(block)
    return [each for op, blocks in by_op.items() for each in _tables(op, _joined(blocks), request)]


def _rename(block: Block) -> str:
    """Gives the block's columns our names, and tells its op."""
    names = list(block.cells)
    found = next((each for each in _OPS if letters(each[0]) in map(letters, names)), None)
    header = f"the header above line {block.lines[0]}"
    if found is None:
        raise PipelineError(f"{header} is of no known rocMLIR operation")
    _, op_type, fields, implied = found
    kept = {name: name for name in (*_TRANSPOSES, *_LAYOUTS, *_NOT_READ, *implied)}
    spelling = {letters(theirs): ours for theirs, ours in (kept | fields | _COMMON).items()}
    rows = block.cells.rename(columns=lambda name: spelling.get(letters(name), name))
    # What follows the timing is about the run, never about the problem.
    after = list(rows)[list(rows).index("tflops") + 1 :]
    known = {*spelling.values(), *(n for n in rows if is_check(n) or holds_verdicts(rows[n]))}
    extra = [n for n in rows if n not in known and (n in after or is_not_problem(n))]
    rows = rows.drop(columns=[*extra, *_NOT_READ], errors="ignore")
    if lacking := [theirs for theirs, ours in fields.items() if ours not in {*rows, *implied}]:
        raise PipelineError(f"{header} lacks {', '.join(lacking)}")
    block.open_ended &= not after
    absent = {n: pd.Series(implied[n], rows.index, "str") for n in implied if n not in rows}
    block.cells = rows.assign(**absent)
    return op_type


def _joined(blocks: list[Block]) -> Block:
    lines = np.concatenate([block.lines for block in blocks])
    if len(blocks) == 1:
        return blocks[0]
    order = np.argsort(lines, kind="stable")
    rows = pd.concat([block.cells for block in blocks], ignore_index=True).astype("str").fillna("")
    broken = {line: why for block in blocks for line, why in block.broken.items()}
    open_ended = any(block.open_ended for block in blocks)
    return Block(rows.take(order).reset_index(drop=True), lines[order], broken, open_ended)


def _tables(op_type: str, block: Block, request: ReadRequest) -> list[RawTable]:
    """Makes a table for each chip and type, because those decide what a PerfConfig means."""
    whole = table_of(block, block.cells)
    rows = whole.rows
    faults = whole.faults
    mark_odd_archs(whole)
    empty = (rows["tflops"] == "").to_numpy(bool)
    if block.open_ended:
        mark_cut_off(whole, rows["tflops"])
        whole.mark_unreadable(empty & (block.lines == block.lines[-1]), " may be cut off")
    if "status" in rows:
        discarded = (rows.pop("status").str.lower() == "discarded").to_numpy(bool)
        faults.mark(empty & discarded, NOT_MEASURED, "discarded by the tuner's coarse pass")
    faults.mark(empty, FAILED, "the configuration does not apply or does not compile")
    read_metrics(whole, request)
    rows["layout"] = _layout(whole)
    rows["dtype"] = map_text(rows["dtype"], canonical_dtype)
    if "out_dtype" in rows:
        given = map_text(rows["out_dtype"], canonical_dtype)
        usual = map_text(rows["dtype"], _usual_output)
        rows["out_dtype"] = given.where(rows["out_dtype"] != "", usual)
    if op_type == "grouped_conv":
        rows["G"], unclear = _recover_groups(whole, request)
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
        table.decimal = whole.decimal
        table.faults.adopt(reasons.take(chosen))
        read_added_checks(table, request.source)
        tables.append(table)
    return tables


def _parse(arch: str, dtype: str, name: str) -> ParsedName:
    return parse_perf_config(name, arch, dtype) or ParsedName(name, guessed=True)


def _layout(table: RawTable) -> pd.Series:
    """Takes the layout columns away. TransA=False with TransB=True is rcr."""
    rows = table.rows
    axes = [map_text(rows.pop(name), axes_of) for name in _LAYOUTS if name in rows]
    orders = pd.Series("", rows.index, "str")
    for name in (name for name in _TRANSPOSES if name in rows):
        orders += pd.array(["r", "c"], "str").take(table.flags(name)[0].astype(int))
        del rows[name]
    if not axes:
        return orders
    joined = orders.str.cat(axes, sep="-").str.strip("-")
    return map_text(joined, lambda text: USUAL_LAYOUTS.get(text, text))


def axes_of(layout: str) -> str:
    """Spells a layout one way: nchw, nc01 and ngc01 are the same."""
    return re.sub("g(?=[ck])", "", layout.lower()).translate(str.maketrans("01yx", "hwhw"))


def _usual_output(dtype: str) -> str:
    if dtype == "int8":
        return "int32"
    return "fp32" if (element_bytes(dtype) or 2) < 2 else dtype
