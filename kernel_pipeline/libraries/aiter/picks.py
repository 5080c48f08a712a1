"""AITER's tuned GEMM tables. A row also serves the smaller M that are rounded up to it."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, islice

import numpy as np

from kernel_pipeline.common.text import counted, csv_lines
from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.results import Export
from kernel_pipeline.libraries.aiter.timings import SWITCHES, scaling_in
from kernel_pipeline.libraries.picks import Ranked, Tally, Wanted, wanted_of
from kernel_pipeline.libraries.target_build import Like, shipped_files
from kernel_pipeline.problems.problem_list import count_in
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.families.aiter_needs import is_wholly_known, periods
from kernel_pipeline.runtime.families.library import split_settings
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype
from kernel_pipeline.runtime.problems import plain_fields
from kernel_pipeline.runtime.values import Value, value_text
from kernel_pipeline.timings.cells import TRUE
from kernel_pipeline.timings.predicted import are_predicted, predicted_text

OWN_KERNELS = "AITER's own GEMM kernels with their kernelId or solidx, but for the MX batched ones"
_QUANTISED = "kernelId,splitK,us,kernelName,tflops,bw,errRatio"
_PLAIN = (
    "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,libtype,solidx,splitK,us,kernelName"
    ",err_ratio,tflops,bw"
)
_TORCH = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}
_RUNNERS_UP = 32
MostM = dict[tuple[int, int], int]
"""By N and K, the largest M that a kernel ran."""
_HUGE_M = 2**18 + 1  # the row of M=8192 may serve every larger one
Row = dict[str, object]
Key = tuple[str, ...]
_KEY = ("gfx", "cu_num", "B", "M", "N", "K", "q_dtype_w", "dtype", "outdtype", *SWITCHES)
# AITER takes these for the rows of a table from before the column `gfx`.
_ARCH_BY_CUS = {"80": "gfx942", "304": "gfx942", "256": "gfx950"}


@dataclass
class TunedTable:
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


def shipped_table(exporters: Sequence[Exporter], usual: list[str]) -> TunedTable:
    """Merges the target's tables of these kernels, as AITER does. `usual` is their header."""
    key = exporters[0].selector.features.key
    name = _table_name(key, usual)
    likes = shipped_files(exporters, "aiter/configs", lambda file: name in file, "model_configs")
    if exporters[0].options.likes and not likes:
        raise PipelineError(f"--like {exporters[0].options.likes[0]}: it has no {name}.csv")
    headers = [_header(like, key, usual) for like in likes]
    header = list(dict.fromkeys(column for own in headers for column in own))
    table = TunedTable(header or usual, origins=[str(like.path) for like in likes])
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


def is_own(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    has_index = bool({"kernelId", "solidx"} & parameters.keys())
    # The MX batched GEMM has a table of another form.
    return OPS.get(key.op_type) is GEMM and has_index and "mxscale" not in kernel


def write(exporters: Sequence[Exporter]) -> Export:
    tally = Tally()
    table = shipped_table(exporters, _usual_header(exporters))
    header = table.header
    by_key: dict[Key, Wanted] = {}
    records = {each.selector.key: _Record(each) for each in exporters}
    for wanted in wanted_of(exporters, tally, is_own, top=None):
        by_key.setdefault(table.key(_problem(wanted)), wanted)
    rows: dict[Key, Row] = {}
    keys = set(table.rows)
    # Which M a row serves depends on the smaller ones that have a row of their own.
    for key, wanted in sorted(by_key.items(), key=lambda item: item[1].fields["m"]):
        record = records[wanted.exporter.selector.key]
        problem = _problem(wanted)
        served = _served(wanted, problem, keys, table)
        sure = record.sure_of(wanted, problem, served, is_mixed="solidx" in header)
        ranked = replace(wanted, ranked=list(islice(sure, _RUNNERS_UP))).with_own_times()
        if not (ranked.ranked and (pick := _pick(ranked, served))):
            tally.leave_out(
                wanted.place, "no kernel is sure to run each M that its row would serve"
            )
            continue
        row = problem | _kernel(wanted, pick)
        tries = _lookups(wanted.fields["m"], wanted.fields["n"])
        if table.is_as_good(row, tries, is_measured=wanted.was_timed(pick.kernel)):
            tally.leave_out(wanted.place, "a row that AITER has measured serves it")
        else:
            rows[key] = row
            keys.add(key)
            tally.written.append(replace(wanted, ranked=[pick]))
    if any(row["libtype"] == "hipblaslt" for row in rows.values()):
        tally.warnings.append("its hipblaslt rows hold only for the hipBLASLt build that was timed")
    table.check_numbers(rows.values())
    if kept := len(table.rows.keys() - rows.keys()):
        tally.remarks.append(f"{counted(kept, 'row')} kept from {some_of(table.origins, 1)}")
    elif not table.origins:
        tally.warnings.append(
            "an AITER_CONFIG variable hides all the rows that AITER ships, and this file lacks"
            " them: pass the target's folder aiter/configs as --like"
        )
    written = table.rows | {key: rows[key] for key in by_key if key in rows}
    cells = ([row.get(name, "") for name in header] for row in written.values())
    return tally.export(csv_lines([header, *cells], guarded=False))


def _usual_header(exporters: Sequence[Exporter]) -> list[str]:
    usual = {(_header_of(each), each.selector.features.key.variant) for each in exporters}
    if len(usual) > 1:
        raise PipelineError("these models are of different tables of AITER: name one with --model")
    return usual.pop()[0].split(",")


def _header_of(exporter: Exporter) -> str:
    key = exporter.selector.features.key
    parameters = exporter.selector.model.kernels.columns
    if "solidx" in parameters:
        return _PLAIN
    is_batched = key.op_type == "batched_gemm"
    has_libtype = "libtype" in parameters
    is_typed = key.variant == "bpreshuffle" or not (key.variant or has_libtype or is_batched)
    middle = "q_dtype_w," * (is_typed and key.dtype != "fp4") + "libtype," * has_libtype
    return f"gfx,cu_num,{'B,' * is_batched}M,N,K,{middle}{_QUANTISED}"


def _problem(wanted: Wanted) -> Row:
    device, fields = wanted.exporter.selector.features.device, wanted.fields

    def torch_type(dtype: str) -> str:
        name = _TORCH.get(dtype, dtype) + "uz" * (dtype == "fp8" and device.arch == "gfx942")
        return f"torch.{name}"

    def said(name: str) -> str:
        return wanted.given(name) or value_text(fields.get(name, ""))

    dtype = wanted.kind.dtype or "fp8"
    return {
        "gfx": device.arch,
        "cu_num": device.num_cus,
        "B": fields["batch_count"],
        **{name.upper(): fields[name] for name in "mnk"},
        **dict.fromkeys(("q_dtype_w", "dtype"), torch_type(dtype)),
        "outdtype": torch_type(canonical_dtype(said("outdtype")) or dtype),
        **{name: said(name).lower() in TRUE for name in SWITCHES},
    }


def _call(row: Mapping[str, object], dtype: str) -> tuple[object, ...]:
    """Gives what a kernel is built for. On weights that it does not expect, its result is wrong."""
    out = canonical_dtype(str(row.get("outdtype", dtype)))
    return out, *(value_text(row.get(name, "")).lower() in TRUE for name in SWITCHES)


class _Record:
    """The problems that each of a model's kernels ran."""

    def __init__(self, exporter: Exporter) -> None:
        data = exporter.data
        dtype = data.about.key.dtype or "fp8"
        problems = [plain_fields(row) for row in data.problems.to_dict("records")]
        self._ran: dict[str, dict[tuple[object, ...], MostM]] = {}
        names = data.kernels.index[data.kernel[data.works]]
        calls = [_call(problem, dtype) for problem in problems]
        for at, name in zip(data.problem[data.works].tolist(), names, strict=True):
            most_m = self._ran.setdefault(name, {}).setdefault(calls[at], {})
            m, n, k = (problems[at][axis] for axis in "mnk")
            most_m[n, k] = max(m, most_m.get((n, k), 0))

    def sure_of(
        self, wanted: Wanted, row: Row, served: list[int], *, is_mixed: bool
    ) -> Iterator[Ranked]:
        """Yields the ranked kernels that AITER is sure to launch, for the `served` M too.

        A table that `is_mixed` holds kernels for several kinds of call.
        """
        call = _call(row, wanted.kind.dtype)
        m, n, k = (wanted.fields[axis] for axis in "mnk")
        largest = max([m, *served])
        for pick in wanted.ranked:
            by_call = self._ran.get(pick.kernel, {})
            records = [by_call.get(call, {})] if is_mixed else by_call.values()
            own = {(n, k): m} if wanted.was_timed(pick.kernel) else {}
            if any(_shows_it_runs(ran, pick.kernel, largest, n, k) for ran in (own, *records)):
                yield pick


def _shows_it_runs(ran: MostM, kernel: str, m: int, n: int, k: int) -> bool:
    """Judges a kernel that breaks no known rule."""
    if is_wholly_known(kernel):
        return bool(ran)
    if not (steps := periods(kernel)):
        return ran.get((n, k), 0) >= m
    # A pipeline needs enough steps of K, and a ragged edge needs a padded instance.
    n_step, k_step = steps
    return any(
        its_k <= k and n % n_step in (0, its_n % n_step) and k % k_step in (0, its_k % k_step)
        for its_n, its_k in ran
    )


def _lookups(m: int, n: int) -> tuple[int, int, int]:
    """Gives the M that AITER looks for, in order."""
    step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
    return m, -(-m // step) * step, 8192 if m > 8192 and n > 4096 else 1 << (m - 1).bit_length()


def _served(wanted: Wanted, row: Row, keys: Container[Key], table: TunedTable) -> list[int]:
    """Lists other M that this row answers: the ends, and all that the model has measured."""
    m, n, k = (wanted.fields[name] for name in "mnk")
    data = wanted.exporter.data.problems
    measured = data["m"][(data["n"] == n) & (data["k"] == k)].astype(int).tolist()
    ends = [1, m // 2 + 1, *(m - step + 1 for step in (16, 32, 64, 128)), m - 1, _HUGE_M]

    def found(asked: int) -> int | None:
        tries = _lookups(asked, n)
        return next((at for at in tries if at == m or table.key(row | {"M": at}) in keys), None)

    return [each for each in {*ends, *measured} - {m} if each > 0 and found(each) == m]


def _pick(wanted: Wanted, served: list[int]) -> Ranked | None:
    if not served:
        return wanted.ranked[0]
    exporter = wanted.exporter
    fields = take(exporter.options.problems, [wanted.row] * len(served))
    candidates = exporter.candidates.only(sorted(pick.kernel for pick in wanted.ranked))
    log_ms = exporter.selector.grid(fields | {"m": np.array(served, float)}, candidates).log_ms
    runs = dict(zip(candidates.names, np.isfinite(log_ms).all(axis=0), strict=True))
    return next((pick for pick in wanted.ranked if runs[pick.kernel]), None)


def _kernel(wanted: Wanted, pick: Ranked) -> Row:
    given = pick.parameters
    index = given.get("kernelId", given.get("solidx"))
    # A kernel with no name of its own goes by its index here.
    name = split_settings(pick.kernel)[0].removeprefix(f"{index}|")
    return {
        "libtype": given.get("libtype", given.get("backend", "ck")),
        **dict.fromkeys(("kernelId", "solidx"), index),
        "splitK": given.get("splitK", 0),
        "kernelName": "" if name == str(index) else name,
        "us": predicted_text(pick.ms * 1e3),
        "tflops": round(GEMM.flops(wanted.fields) / pick.ms / 1e9, 2),
    }
