"""The lines in which AITER says that it has no tuned row for a GEMM or a MoE layer."""

import re
from pathlib import PurePosixPath

from kernel_pipeline.libraries.aiter import tables
from kernel_pipeline.libraries.aiter.tables import BF16, MOE, SWITCHES, Table
from kernel_pipeline.problems.files import LogEntryReader, WorkloadReaders
from kernel_pipeline.problems.kinds import Kind
from kernel_pipeline.problems.workload import LoggedCall, Problem, UnsupportedCall, gemm, integer_in
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.values import Value

_SHAPE = r"shape is [BM]:"
_GEMM_MISS = re.compile(
    rf"(?={_SHAPE})(?P<call>(?:(?!not found|.{_SHAPE}).){{1,300}}.?)"
    r"not found tuned(?:/padded)? config(?: in (?P<file>.{1,4096}?), (?:will use|the caller))?"
)
_PAIR = re.compile(r"(\w+)(?::|=| is (?=bf16))\s*[\\'\"]*([^\s,'\"\\]+)")
_MOE_MISS = r"\[fused_moe] using [12]stage(?: xbf16)? default for "
_START = rf"(?:\[aiter] )?(?:{_SHAPE}(?=.{{1,300}}not found tuned)|{_MOE_MISS})"
_MOE_KEY = re.compile(rf"{_MOE_MISS}(?:\(([^()]*)\))?")
_MOE_SIZES = MOE.columns[:5]
# The MoE's activation is printed as <ActivationType.Silu: 0>, and its types in quotes.
_MOE_CELL = re.compile(r"(?:^|,)[\s<\\'\"]*([^\s,:\\'\"]*)")


def _read_line(text: str) -> list[LoggedCall]:
    """Reads each miss on a line. Several workers may have written to it at once."""
    text = " ".join(text.split())  # a log that was pasted from a page has other spaces
    problems = [_gemm(miss["call"], miss["file"]) for miss in _GEMM_MISS.finditer(text)]
    problems += [_moe_layer(key) for key in _MOE_KEY.findall(text)]
    if not problems:
        raise ValueError("it is not worded as AITER words a miss")
    return [LoggedCall(problem) for problem in problems]


def _gemm(call: str, file: str | None) -> Problem:
    if file is None:
        raise ValueError("it is cut off before the end of its table's name")
    values = dict(_PAIR.findall(call))
    table = _table(values, PurePosixPath(file).name)
    m, n, k, batch = (*(integer_in(values, axis) for axis in "MNK"), integer_in(values, "B", 1))
    if "B" in values and batch == 1:  # it would pass for a call of an unbatched table
        raise UnsupportedCall("a batched GEMM with a batch of 1")
    dtype = table.dtype or _type_in(values, "dtype" if table is BF16 else "q_dtype_w")
    kind, fields = gemm(m, n, k, batch, dtype, "rcr")
    if table is not BF16:
        return Problem(kind._replace(variant=table.variant), fields)
    # Each is named even if it is off, or a model that never saw it off would take it as on.
    switches = ((name, _switch(name, values.get(name, "False"))) for name in SWITCHES)
    fields += (("outdtype", _type_in(values, "otype")), *switches)
    return Problem(kind._replace(variant=tables.variant_in_bf16_table(dtype)), fields)


def _table(values: dict[str, str], file_name: str) -> Table:
    """Tells the table by the line's wording, or by the file's name where several share that."""
    if "otype" in values:
        return BF16
    if "B" in values:
        if file_name != "CKGEMM":
            return tables.MX_BATCHED
        return tables.BF16_BATCHED if "dtype" in values else tables.A8W8_BATCHED
    is_typed = "q_dtype_w" in values
    possible = [
        table
        for table in tables.UNBATCHED
        if table is not BF16 and ("q_dtype_w" in table.columns) == is_typed
    ]
    if len(named := [table for table in possible if table.is_in(file_name)]) != 1:
        raise ValueError(
            f"the name {file_name[:80]} does not tell which of AITER's tables it is. In the log"
            f" and on the server, put one of these into it: {some_of(t.name for t in possible)}"
        )
    return named[0]


def _moe_layer(key: str) -> Problem:
    cells = _MOE_CELL.findall(key)
    # The device comes first: its number of CUs, and in newer releases its architecture too.
    if len(cells) - len(MOE.columns) not in (1, 2):
        raise ValueError("it is cut off, or its key is not that of tuned_fmoe.csv")
    values = dict(zip(MOE.columns, cells[-len(MOE.columns) :], strict=True))
    fields: dict[str, Value] = {name: text for name, text in values.items() if name != "dtype"}
    for name in _MOE_SIZES:
        fields[name] = size = integer_in(values, name)
        if size < 1:
            raise ValueError(f"{name} must be at least 1")
    fields |= {name: _switch(name, values[name]) for name in ("use_g1u1", "doweight_stage1")}
    return Problem(Kind(tables.MOE_OP, dtype=_type_in(values, "dtype")), tuple(fields.items()))


def _type_in(values: dict[str, str], name: str) -> str:
    if not values.get(name, "").startswith("torch."):
        raise ValueError(f"it does not give {name} as one of torch's types")
    return canonical_dtype(values[name])


def _switch(name: str, text: str) -> int:
    if text not in ("True", "False", "1", "0"):
        raise ValueError(f"{name} must be True or False, not {text[:40]!r}")
    return int(text in ("True", "1"))


READERS = WorkloadReaders(
    entries=(LogEntryReader(_START.replace(" ", r"\s"), _read_line, is_in_program_output=True),)
)
