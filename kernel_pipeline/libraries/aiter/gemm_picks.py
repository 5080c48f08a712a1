"""Picks for AITER's GEMM tables. A row also serves the smaller M that are rounded up to it."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.aiter.keys import Row, key_cells
from kernel_pipeline.libraries.aiter.tables import A8W8, BF16, SWITCHES, Table
from kernel_pipeline.libraries.aiter.tuned_table import (
    ALREADY_SERVED,
    Key,
    TunedTable,
    outranks,
    plain_cell,
    read_target,
)
from kernel_pipeline.libraries.picks import (
    ModelProblems,
    PicksRequest,
    RankedKernel,
    RankedProblem,
    Tally,
    ranked_problems,
)
from kernel_pipeline.runtime.columns import take
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names.aiter import fit_periods, has_complete_rules
from kernel_pipeline.runtime.names.base import split_settings
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.problems import plain_fields
from kernel_pipeline.runtime.values import Value, value_text
from kernel_pipeline.timings.cells import TRUE
from kernel_pipeline.timings.predicted_time_marker import predicted_text

_QUANTISED_RESULTS = ("kernelId", "splitK", "us", "kernelName", "tflops", "bw", "errRatio")
_BF16_RESULTS = ("solidx", "splitK", "us", "kernelName", "err_ratio", "tflops", "bw")
_RUNNERS_UP = 32
MostM = dict[tuple[int, int], int]
"""The largest M that a kernel ran, by N and K."""
_HUGE_M = 2**18 + 1  # the row of M=8192 may serve every larger one


def can_name(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    has_index = bool({"kernelId", "solidx"} & parameters.keys())
    # The MX batched GEMM has a table of another form.
    return OPS.get(key.op_type) is GEMM and has_index and "mxscale" not in kernel


def write(request: PicksRequest, kind: Table) -> Export:
    tally = Tally(request.unanswered)
    table = read_target(request, kind, _usual_header(request, kind))
    by_key: dict[Key, RankedProblem] = {}
    histories = {model.selector.key: _RunHistory(model) for model in request.models}
    for problem in ranked_problems(request, tally, can_name, top=None):
        by_key.setdefault(table.key(key_cells(problem)), problem)
    measured = {_dispatch_key(table, row): row for row in table.measured}
    rows: dict[Key, Row] = {}
    keys = set(map(table.key, table.looked_up))
    # Which M a row serves depends on the smaller ones that have their own row.
    for key, problem in sorted(by_key.items(), key=lambda item: item[1].fields["m"]):
        history = histories[problem.model.selector.key]
        cells = key_cells(problem)
        served = _served(problem, cells, keys, table)
        sure = history.sure_of(problem, cells, served, is_mixed=kind is BF16)
        # AITER takes each row of a table with no `libtype` for one of CK's.
        fitting = (pick for pick in sure if table.can_hold(_library_cell(pick)))
        ranked = replace(problem, ranked=list(islice(fitting, _RUNNERS_UP))).with_measured_times()
        if not (ranked.ranked and (pick := _pick(ranked, served))):
            tally.leave_out(
                problem.place, "no kernel is sure to run each M that its row would serve"
            )
            continue
        row = cells | _kernel_cells(problem, pick)
        tries = _lookups(problem.fields["m"], problem.fields["n"])
        serving = (measured.get(_dispatch_key(table, row | {"M": m})) for m in tries)
        shipped = next(filter(None, serving), None)
        chosen = replace(
            ranked, ranked=[pick, *(other for other in ranked.ranked if other != pick)]
        )
        if table.is_elsewhere(row) or _stays(shipped, row, chosen, tally):
            tally.leave_out(problem.place, ALREADY_SERVED)
        else:
            rows[key] = row
            keys.add(key)
            tally.written.append(replace(problem, ranked=[pick]))
    if any(row["libtype"] == "hipblaslt" for row in rows.values()):
        tally.warnings.append("its hipblaslt rows hold only for the hipBLASLt build that was timed")
    _check_numbers(table, rows.values())
    return table.export([rows[key] for key in by_key if key in rows], tally)


def _usual_header(request: PicksRequest, kind: Table) -> list[str]:
    has_libtype = any("libtype" in m.selector.model.kernels.columns for m in request.models)
    libtype = ["libtype"] * (has_libtype or kind is BF16)
    results = _BF16_RESULTS if kind is BF16 else _QUANTISED_RESULTS
    return ["gfx", "cu_num", *kind.columns, *libtype, *results]


def _dispatch_key(table: TunedTable, row: Row) -> Key:
    # The plain a8w8 table's rows have a type, but its kernels are compiled in by size alone.
    return table.key(row | {"q_dtype_w": ""} if table.kind is A8W8 else row)


def _stays(shipped: Row | None, row: Row, problem: RankedProblem, tally: Tally) -> bool:
    """Returns whether the measured row that serves a problem, if any, is to go on serving it."""
    if not shipped:
        return False
    its_type = plain_cell(shipped.get("q_dtype_w", row["q_dtype_w"]))
    is_other_type = its_type != plain_cell(row["q_dtype_w"])
    return is_other_type or outranks(shipped, problem, partial(_kernel_cells, problem), tally)


def _check_numbers(table: TunedTable, rows: Iterable[Row]) -> None:
    """Raises if the target numbers CK's kernels otherwise. They are compiled in by number."""

    def numbered(rows: Iterable[Row]) -> Iterator[tuple[str, str]]:
        for row in (row for row in rows if plain_cell(row["libtype"]) == "ck"):
            name, index = str(row["kernelName"]).strip(), plain_cell(row.get("kernelId", ""))
            if plain_cell(name) and index:
                yield name, index

    pairs = set(numbered(table.rows))
    for name, index in numbered(rows):
        if (name, index) not in pairs and any(name == n or index == i for n, i in pairs):
            raise PipelineError(
                f"{some_of(table.origins, 1)} is of another build: there, kernelId {index} is"
                f" not {name}. Time the kernels again on the target's build"
            )


def _library_cell(pick: RankedKernel) -> Row:
    """Returns the row's `libtype`, if the kernel's own table has that column."""
    return {"libtype": pick.parameters["libtype"]} if "libtype" in pick.parameters else {}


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
        "us": predicted_text(pick.ms * 1e3, was_timed=problem.was_timed(pick.kernel)),
        "tflops": round(GEMM.flops(problem.fields) / pick.ms / 1e9, 2),
    }
