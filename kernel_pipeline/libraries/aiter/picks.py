"""AITER's tuned GEMM tables.

A row also serves the smaller M that are rounded up to it. An export hides the tables that AITER
ships, and so carries their rows over.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, islice
from pathlib import Path

import numpy as np

from kernel_pipeline.common.text import csv_lines
from kernel_pipeline.export.results import Export
from kernel_pipeline.libraries.aiter.timings import SWITCHES, scaling_in
from kernel_pipeline.libraries.picks import (
    ModelProblems,
    PicksRequest,
    RankedKernel,
    RankedProblem,
    Tally,
    holds_only_predictions,
    loses_only_predictions,
    ranked_problems,
)
from kernel_pipeline.libraries.target_build import TargetFile, shipped_files
from kernel_pipeline.problems.problem_set import count_in
from kernel_pipeline.runtime.columns import take
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names.aiter import fit_periods, has_complete_rules
from kernel_pipeline.runtime.names.base import split_settings
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.problems import plain_fields
from kernel_pipeline.runtime.values import Value, value_text
from kernel_pipeline.timings.cells import TRUE
from kernel_pipeline.timings.predicted_time_marker import are_predicted, predicted_text

_QUANTISED = "kernelId,splitK,us,kernelName,tflops,bw,errRatio"
_PLAIN = (
    "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,libtype,solidx,splitK,us,kernelName"
    ",err_ratio,tflops,bw"
)
_TORCH = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}
_RUNNERS_UP = 32
MostM = dict[tuple[int, int], int]
"""The largest M that a kernel ran, by N and K."""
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
        """Returns whether a measured row serves a problem, at one of the M that AITER `tries`.

        Only a faster timing of another kernel outranks it.
        """
        keys = (self._dispatch_key(row | {"M": m}) for m in tries)
        if not (shipped := next(filter(None, map(self._measured.get, keys)), None)):
            return False
        if not is_measured or shipped.get("q_dtype_w", row["q_dtype_w"]) != row["q_dtype_w"]:
            return True
        kernel = [
            name for name in ("kernelId", "solidx", "splitK", "kernelName") if name in shipped
        ]
        is_same = all(str(shipped[name]) == str(row[name]) for name in kernel)
        return is_same or _us(shipped) <= _us(row)

    def _dispatch_key(self, row: Row) -> Key:
        return self.key(row | {"q_dtype_w": ""} if self.ignores_type else row)

    @cached_property
    def _measured(self) -> dict[Key, Row]:
        rows = list(self.rows.values())
        is_predicted = are_predicted(np.array([_us(row) for row in rows], float))
        return {self._dispatch_key(row): row for row in compress(rows, ~is_predicted)}

    def check_numbers(self, rows: Iterable[Row]) -> None:
        """Raises if the target numbers CK's kernels otherwise. They are compiled in by number."""
        pairs = {(name, index) for name, index in self.numbers if name and index}
        for row in (row for row in rows if row["libtype"] == "ck" and row["kernelName"]):
            name, index = str(row["kernelName"]), str(row["kernelId"])
            if (name, index) not in pairs and any(name == n or index == i for n, i in pairs):
                raise PipelineError(
                    f"{some_of(self.origins, 1)} is of another build: there, kernelId {index} is"
                    f" not {name}. Time the kernels again on the target's build"
                )


def can_name(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    has_index = bool({"kernelId", "solidx"} & parameters.keys())
    # The MX batched GEMM has a table of another form.
    return OPS.get(key.op_type) is GEMM and has_index and "mxscale" not in kernel


def write(request: PicksRequest) -> Export:
    tally = Tally(request.unanswered)
    table = _shipped_table(request, _usual_header(request))
    header = table.header
    by_key: dict[Key, RankedProblem] = {}
    histories = {model.selector.key: _RunHistory(model) for model in request.models}
    for problem in ranked_problems(request, tally, can_name, top=None):
        by_key.setdefault(table.key(_problem_cells(problem)), problem)
    rows: dict[Key, Row] = {}
    keys = set(table.rows)
    # Which M a row serves depends on the smaller ones that have their own row.
    for key, problem in sorted(by_key.items(), key=lambda item: item[1].fields["m"]):
        history = histories[problem.model.selector.key]
        cells = _problem_cells(problem)
        served = _served(problem, cells, keys, table)
        sure = history.sure_of(problem, cells, served, is_mixed="solidx" in header)
        ranked = replace(problem, ranked=list(islice(sure, _RUNNERS_UP))).with_measured_times()
        if not (ranked.ranked and (pick := _pick(ranked, served))):
            tally.leave_out(
                problem.place, "no kernel is sure to run each M that its row would serve"
            )
            continue
        row = cells | _kernel_cells(problem, pick)
        tries = _lookups(problem.fields["m"], problem.fields["n"])
        if table.is_as_good(row, tries, is_measured=problem.was_timed(pick.kernel)):
            tally.leave_out(problem.place, "a row that AITER has measured serves it")
        else:
            rows[key] = row
            keys.add(key)
            tally.written.append(replace(problem, ranked=[pick]))
    if any(row["libtype"] == "hipblaslt" for row in rows.values()):
        tally.warnings.append("its hipblaslt rows hold only for the hipBLASLt build that was timed")
    table.check_numbers(rows.values())
    if carried := len(table.rows.keys() - rows.keys()):
        tally.remarks.append(f"{counted(carried, 'row')} kept from {some_of(table.origins, 1)}")
    elif not table.origins:
        tally.warnings.append(
            "an AITER_CONFIG variable hides all the rows that AITER ships, and this file lacks"
            " them: pass the target's folder aiter/configs as --like"
        )
    written = table.rows | {key: rows[key] for key in by_key if key in rows}
    lines = ([row.get(name, "") for name in header] for row in written.values())
    return tally.export(csv_lines([header, *lines], guarded=False))


def is_replaceable(path: Path, content: str) -> bool:
    return loses_only_predictions(path, content) or holds_only_predictions(path, "aiter")


def _usual_header(request: PicksRequest) -> list[str]:
    usual = {(_header_of(model), model.selector.features.key.variant) for model in request.models}
    if len(usual) > 1:
        raise PipelineError("these models are of different tables of AITER: name one with --model")
    return usual.pop()[0].split(",")


def _header_of(model: ModelProblems) -> str:
    key = model.selector.features.key
    parameters = model.selector.model.kernels.columns
    if "solidx" in parameters:
        return _PLAIN
    is_batched = key.op_type == "batched_gemm"
    has_libtype = "libtype" in parameters
    is_typed = key.variant == "bpreshuffle" or not (key.variant or has_libtype or is_batched)
    middle = "q_dtype_w," * (is_typed and key.dtype != "fp4") + "libtype," * has_libtype
    return f"gfx,cu_num,{'B,' * is_batched}M,N,K,{middle}{_QUANTISED}"


def _problem_cells(problem: RankedProblem) -> Row:
    device, fields = problem.model.selector.features.device, problem.fields

    def torch_type(dtype: str) -> str:
        is_fnuz = dtype == "fp8" and device.arch == "gfx942"
        return f"torch.{_TORCH.get(dtype, dtype)}{'uz' if is_fnuz else ''}"

    def text_of(name: str) -> str:
        return problem.cell(name) or value_text(fields.get(name, ""))

    dtype = problem.kind.dtype or "fp8"
    return {
        "gfx": device.arch,
        "cu_num": device.num_cus,
        "B": fields["batch_count"],
        **{name.upper(): fields[name] for name in "mnk"},
        **dict.fromkeys(("q_dtype_w", "dtype"), torch_type(dtype)),
        "outdtype": torch_type(canonical_dtype(text_of("outdtype")) or dtype),
        **{name: text_of(name).lower() in TRUE for name in SWITCHES},
    }


def _call(row: Mapping[str, object], dtype: str) -> tuple[object, ...]:
    """Returns what a kernel is built for. On other weights, its result is wrong."""
    out = canonical_dtype(str(row.get("outdtype", dtype)))
    return out, *(value_text(row.get(name, "")).lower() in TRUE for name in SWITCHES)


class _RunHistory:
    """The problems that each of a model's kernels ran."""

    def __init__(self, model: ModelProblems) -> None:
        data = model.timings
        dtype = data.about.key.dtype or "fp8"
        problems = [plain_fields(row) for row in data.problems.to_dict("records")]
        self._ran: dict[str, dict[tuple[object, ...], MostM]] = {}
        names = data.kernels.index[data.kernel[data.works]]
        calls = [_call(fields, dtype) for fields in problems]
        for at, name in zip(data.problem[data.works].tolist(), names, strict=True):
            most_m = self._ran.setdefault(name, {}).setdefault(calls[at], {})
            m, n, k = (problems[at][axis] for axis in "mnk")
            most_m[n, k] = max(m, most_m.get((n, k), 0))

    def sure_of(
        self, problem: RankedProblem, row: Row, served: list[int], *, is_mixed: bool
    ) -> Iterator[RankedKernel]:
        """Yields the ranked kernels that AITER is sure to launch, for the `served` M too.

        A table that `is_mixed` holds kernels for several kinds of call.
        """
        call = _call(row, problem.kind.dtype)
        m, n, k = (problem.fields[axis] for axis in "mnk")
        largest = max([m, *served])
        for pick in problem.ranked:
            by_call = self._ran.get(pick.kernel, {})
            records = [by_call.get(call, {})] if is_mixed else by_call.values()
            timed = {(n, k): m} if problem.was_timed(pick.kernel) else {}
            if any(_shows_it_runs(ran, pick.kernel, largest, n, k) for ran in (timed, *records)):
                yield pick


def _shows_it_runs(ran: MostM, kernel: str, m: int, n: int, k: int) -> bool:
    """Judges a kernel that breaks no known rule."""
    if has_complete_rules(kernel):
        return bool(ran)
    if not (steps := fit_periods(kernel)):
        return ran.get((n, k), 0) >= m
    # A pipeline needs enough steps of K, and a ragged edge needs a padded instance.
    n_step, k_step = steps
    return any(
        its_k <= k and n % n_step in (0, its_n % n_step) and k % k_step in (0, its_k % k_step)
        for its_n, its_k in ran
    )


def _lookups(m: int, n: int) -> tuple[int, int, int]:
    """Returns the M that AITER looks for, in order."""
    step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
    return m, -(-m // step) * step, 8192 if m > 8192 and n > 4096 else 1 << (m - 1).bit_length()


def _served(problem: RankedProblem, row: Row, keys: Container[Key], table: TunedTable) -> list[int]:
    """Lists other M that this row answers: the ends, and all that the model has measured."""
    m, n, k = (problem.fields[name] for name in "mnk")
    data = problem.model.timings.problems
    measured = data["m"][(data["n"] == n) & (data["k"] == k)].astype(int).tolist()
    ends = [1, m // 2 + 1, *(m - step + 1 for step in (16, 32, 64, 128)), m - 1, _HUGE_M]

    def serving_m(size: int) -> int | None:
        tries = _lookups(size, n)
        return next((at for at in tries if at == m or table.key(row | {"M": at}) in keys), None)

    return [size for size in {*ends, *measured} - {m} if size > 0 and serving_m(size) == m]


def _pick(problem: RankedProblem, served: list[int]) -> RankedKernel | None:
    if not served:
        return problem.ranked[0]
    model = problem.model
    fields = take(model.problems.fields, [problem.row] * len(served))
    candidates = model.candidates.only(sorted(pick.kernel for pick in problem.ranked))
    log_ms = model.selector.grid(fields | {"m": np.array(served, float)}, candidates).log_ms
    runs = dict(zip(candidates.names, np.isfinite(log_ms).all(axis=0), strict=True))
    return next((pick for pick in problem.ranked if runs[pick.kernel]), None)


def _kernel_cells(problem: RankedProblem, pick: RankedKernel) -> Row:
    parameters = pick.parameters
    index = parameters.get("kernelId", parameters.get("solidx"))
    # A kernel with no name goes by its index here.
    name = split_settings(pick.kernel)[0].removeprefix(f"{index}|")
    return {
        "libtype": parameters.get("libtype", parameters.get("backend", "ck")),
        **dict.fromkeys(("kernelId", "solidx"), index),
        "splitK": parameters.get("splitK", 0),
        "kernelName": "" if name == str(index) else name,
        "us": predicted_text(pick.ms * 1e3),
        "tflops": round(GEMM.flops(problem.fields) / pick.ms / 1e9, 2),
    }


def _shipped_table(request: PicksRequest, usual: list[str]) -> TunedTable:
    """Merges the target's tables of these kernels, as AITER does. `usual` is their header."""
    key = request.models[0].selector.features.key
    name = _table_name(key, usual)
    likes = shipped_files(request, "aiter/configs", lambda file: name in file, "model_configs")
    if request.likes and not likes:
        raise PipelineError(f"--like {request.likes[0]}: it has no {name}.csv")
    headers = [_header(like, key, usual) for like in likes]
    columns = list(dict.fromkeys(column for header in headers for column in header))
    table = TunedTable(columns or usual, origins=[str(like.path) for like in likes])
    table.ignores_type = name == "a8w8_tuned_gemm"
    for like, header in zip(likes, headers, strict=True):
        for cells in (cells for cells in like.rows[like.rows.index(header) :] if cells != header):
            row: Row = dict(zip(header, cells, strict=False))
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


def _header(like: TargetFile, key: ModelKey, usual: Sequence[str]) -> list[str]:
    needed = {"splitK", "kernelName"} | {*_KEY[1:], "kernelId", "solidx"} & {*usual}
    is_other = key.variant and "blockscale" in like.text and scaling_in(like.text) != key.variant
    if not is_other and (header := next((row for row in like.rows if needed <= {*row}), None)):
        return header
    raise like.error(f"it is no tuned table of these kernels, which has {','.join(usual)}")


def _us(row: Row) -> float:
    return count_in(str(row.get("us", ""))) or np.nan
