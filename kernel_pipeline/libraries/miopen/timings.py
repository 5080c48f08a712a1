"""MIOpen's find-db: one problem a line, with the time of each solver that applies to it."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernel_pipeline.common import streams
from kernel_pipeline.libraries.benchmark_formats import (
    USE_AS_PROBLEMS,
    BenchmarkFormats,
    BenchmarkReader,
    NoTimings,
)
from kernel_pipeline.libraries.miopen import driver_log
from kernel_pipeline.libraries.miopen.files import device_in_name, toolchain_in_name
from kernel_pipeline.runtime.names.base import ParsedName
from kernel_pipeline.runtime.ops import CONV
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.faults import NOT_MEASURED
from kernel_pipeline.timings.predicted_time_marker import PREDICTED_SIZE
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar


def _axes_pattern(*names: str, joint: str) -> str:
    """Returns the pattern of three sizes, of which depth is there only in 3-D problems."""
    depth, height, width = (rf"(?P<{name}>[0-9]+)" for name in names)
    return f"(?:{depth}{joint})?{height}{joint}{width}"


KEY = "-".join(
    [
        r"(?P<in_c>[0-9]+)",
        _axes_pattern("in_d", "in_h", "in_w", joint="-"),
        _axes_pattern("Z", "Y", "X", joint="x"),
        r"(?P<out_c>[0-9]+)",
        _axes_pattern("out_d", "out_h", "out_w", joint="-"),
        r"(?P<N>[0-9]+)",
        *(
            _axes_pattern(*(f"{p}_{a}" for a in "dhw"), joint="x")
            for p in ("pad", "stride", "dilation")
        ),
        r"(?P<bias>[0-9]+)",
        r"(?P<layout>[A-Za-z0-9]+(?:-[A-Za-z0-9]+-[A-Za-z0-9]+)?)",
        r"(?P<dtype>[A-Za-z0-9]+)",
        r"(?P<variant>[FBWfbw])(?:_g(?P<G>[0-9]+))?(?P<options>_[A-Za-z0-9_-]+)?",
    ]
)
# Solver:ms,workspace,algorithm, or in older files algorithm:Solver,ms,workspace,...
ENTRY = (
    r"^\s*(?:miopen\w+:)?(?P<solver>[A-Za-z][^:,]*)[:,]"
    r"\s*(?P<ms>[^,]*),\s*(?P<workspace>[0-9]+)\s*,"
)
# Where they differ, the types of the input, the weights and the output are joined.
_THREE_TYPES = re.compile(r"((?:FP|BF|INT)[0-9]+(?:x4|FNUZ)?)" * 3, re.IGNORECASE)
_OPTIONAL = ("bias", "options", "out_dtype")
_DIRECTIONS = {"f": "forward", "b": "bwd_data", "w": "bwd_weight"}


def recognises(head: str, sidecar: Sidecar) -> bool:
    return bool(re.search(rf"(?m)^\s*{KEY}\s*=", head))


def read(request: ReadRequest) -> list[RawTable]:
    pieces = []
    first = 1
    for chunk in streams.line_chunks(request.path):
        lines = pc.utf8_trim_whitespace(pa.array(chunk.decode().removesuffix("\n").split("\n")))
        pieces.append(_entries(lines, first))
        first += len(lines)
    rows = pd.concat(pieces, ignore_index=True)
    lines, bad_key, bad_entry = (rows.pop(n).to_numpy() for n in ("line", "bad_key", "bad_entry"))
    is_predicted = rows.pop("is_predicted").to_numpy(bool)
    extra = [name for name in _OPTIONAL if rows[name].notna().any()]
    rows = rows.drop(columns=[name for name in _OPTIONAL if name not in extra])
    table = RawTable(
        rows.assign(**device_in_name(request.name), toolchain=toolchain_in_name(request.name)),
        lines,
        [*CONV.fields, *extra],
        key_defaults={"op_type": "grouped_conv", "family": "miopen"},
        parse_name=ParsedName,
        lists_all_that_apply=True,
    )
    table.is_predicted |= is_predicted
    table.mark_unreadable(bad_key, " has no find-db key")
    table.mark_unreadable(bad_entry, " has a cut-off or damaged solver")
    times, bad = cells.numbers(rows["latency_ms"])
    table.mark_bad_cells(bad, "time", rows["latency_ms"], "a number")
    table.faults.mark(times < 0, NOT_MEASURED, "a negative time is MIOpen's estimate")
    table.rows["latency_ms"] = times
    return [table]


def problems_of_keys(keys: list[str]) -> pd.DataFrame:
    """Returns the fields, direction, type and layout of each key."""
    return _problems(pc.extract_regex(pa.array(keys, pa.string()), f"^{KEY}$"))


def _entries(lines: pa.Array, first: int) -> pd.DataFrame:
    numbers = np.flatnonzero(pc.match_substring_regex(lines, "^[0-9]|^[^#].*-.*=").to_numpy(False))
    lines = lines.take(numbers)
    keys = pc.extract_regex(lines, rf"^{KEY}\s*=(?P<entries>.*?)[;\s]*$")
    listed = pc.split_pattern(pc.struct_field(keys, "entries").fill_null(""), ";")
    owner = pc.list_parent_indices(listed).to_numpy()
    entries = pc.extract_regex(pc.list_flatten(listed), ENTRY)
    rows = _problems(keys).take(owner).reset_index(drop=True)
    return rows.assign(
        kernel_name=_text(entries, "solver").str.strip(),
        latency_ms=_text(entries, "ms"),
        workspace_bytes=_number(entries, "workspace"),
        is_predicted=_text(entries, "workspace").str.fullmatch(PREDICTED_SIZE),
        line=numbers[owner] + first,
        bad_key=keys.is_null().to_numpy(False)[owner],
        bad_entry=entries.is_null().to_numpy(False),
    )


def _problems(keys: pa.StructArray) -> pd.DataFrame:
    variant = _text(keys, "variant").str.lower().map(_DIRECTIONS).astype("str")
    forward = (variant == "forward").to_numpy(bool)

    def side(in_forward: str, in_backward: str) -> np.ndarray:
        """Reads one side's size. Backward keys call the forward pass's output "in"."""
        return np.where(forward, _number(keys, in_forward), _number(keys, in_backward))

    fields = {"C": side("in_c", "out_c"), "K": side("out_c", "in_c")}
    fields |= {f"{axis.upper()}i": side(f"in_{axis}", f"out_{axis}") for axis in "dhw"}
    fields |= {name: _number(keys, name) for name in CONV.fields if name not in fields}
    bias = _number(keys, "bias")
    options = _text(keys, "options").str.removeprefix("_")
    written = _text(keys, "dtype")
    types = {text: _types(text) for text in written.dropna().unique()}
    return pd.DataFrame(
        {
            **fields,
            "bias": np.where(bias == 0, np.nan, bias),
            "options": options.mask(options == ""),
            "variant": variant,
            "dtype": written.map({text: both[0] for text, both in types.items()}).astype("str"),
            "out_dtype": written.map({text: both[1] for text, both in types.items()}).astype("str"),
            "layout": _text(keys, "layout").map(one_layout, na_action="ignore").astype("str"),
        }
    )


def _types(text: str) -> tuple[str, str | None]:
    """Returns the inputs' type, and the output's where the key names it."""
    if not (match := _THREE_TYPES.fullmatch(text)):
        return text, None
    image, weights, out = (name.lower() for name in match.groups())
    return image if image == weights else f"{image}_{weights}", out


def one_layout(words: str) -> str:
    layouts = words.split("-")
    return layouts[0] if len(set(layouts)) == 1 else words


def _text(groups: pa.StructArray, name: str) -> pd.Series:
    return pd.Series(pd.array(pc.struct_field(groups, name), dtype="str"))


def _number(groups: pa.StructArray, name: str) -> np.ndarray:
    text = pc.struct_field(groups, name)
    return pc.cast(pc.if_else(pc.equal(text, ""), None, text), pa.float64()).to_numpy(False)


_USE_FIND_DB = "Give `run` the find-db beside it, whose name ends in fdb.txt"
FORMATS = BenchmarkFormats(
    readers=[
        BenchmarkReader("MIOpen find-db", recognises, read),
        BenchmarkReader("MIOpenDriver output", driver_log.recognises, driver_log.read),
    ],
    without_timings=[
        NoTimings(
            r"\ASQLite format 3\x00(?s:.*)(perf_db|kern_db)",
            "an MIOpen perf-db or kernel cache in SQLite, with no timings",
            _USE_FIND_DB,
            has_problems=False,
        ),
        NoTimings(
            r"(?m)^\W*([0-9]+x){12,}\w+=\w",
            "an MIOpen perf-db, with each solver's best parameters and no timings",
            _USE_FIND_DB,
            has_problems=False,
        ),
        NoTimings(
            r"MIOpenDriver(\.exe)?\s+\w+\s+-",
            "a list of MIOpenDriver commands, with no timings",
            USE_AS_PROBLEMS,
        ),
    ],
)
