"""Any table with kernels and a time: CK's driver CSVs, and what a sidecar describes."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.column_names import (
    HARDWARE,
    KNOWN,
    error_measure,
    is_not_problem,
    plain,
)
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.expressions import parsed
from kernel_pipeline.runtime.geometry import TILES
from kernel_pipeline.runtime.ops import op_by_columns, op_type_of
from kernel_pipeline.timings import cells, column_roles, columns
from kernel_pipeline.timings.delimited import TextBlock, find_header, read_blocks
from kernel_pipeline.timings.device_resolution import are_device_numbers
from kernel_pipeline.timings.frames import follows_kernel, is_text
from kernel_pipeline.timings.raw import RawTable, ReadRequest, table_of
from kernel_pipeline.timings.sidecar import MS_PER_UNIT, TFLOPS_PER_UNIT, Sidecar, WrongResult
from kernel_pipeline.timings.validity import read_checks, read_doubtful_checks, read_timings

_ENOUGH_DECIMALS = 7  # a cut after so many changes nothing
_METRICS = ("latency_ms", "tflops", "bandwidth_gb_s")


def recognises(head: str, sidecar: Sidecar) -> bool:
    return find_header(head, lambda names: is_header(names, sidecar)) is not None


def is_header(names: Collection[str], sidecar: Sidecar) -> bool:
    if sidecar.time_columns:
        return any(columns.locate(name, names) for name in sidecar.time_columns)
    known = columns.known_names(names).values()
    kernel = sidecar.kernel_column
    time = sidecar.time_column
    has_kernel = columns.locate(kernel, names) if kernel else "kernel_name" in known
    has_time = columns.locate(time, names) if time else "latency_ms" in known or "tflops" in known
    return bool(has_time and (has_kernel or column_roles.naming_parameters(names, sidecar)))


def read(request: ReadRequest) -> list[RawTable]:
    blocks = read_blocks(
        request.path, lambda names: is_header(names, request.sidecar), request.warn
    )
    return [interpret(block, request) for block in blocks]


def interpret(block: TextBlock, request: ReadRequest) -> RawTable:
    """Assigns each column its role. A column with no other role is a field of the problem."""
    sidecar = request.sidecar
    header = list(block.cells)
    is_predicted = request.exported_rows(block.cells)
    rows = block.cells.drop(columns=_find(sidecar, "ignore", block.cells))
    block.cells = pd.DataFrame()  # so that text is freed as it is converted
    time_names = _find(sidecar, "time_columns" if sidecar.time_columns else "time_column", rows)
    unit = _unit(time_names, sidecar)
    _warn_of_predictions(time_names, header, request)
    metric = "tflops" if unit in TFLOPS_PER_UNIT else "latency_ms"
    if sidecar.time_columns:
        kernels = list(sidecar.time_columns.values())
        kernel_errors = _errors_by_kernel(
            [name for name in rows if not columns.locate(name, sidecar.checked_columns)], kernels
        )
        rows, block.lines = _lengthen(rows, block.lines, time_names, kernels, metric, kernel_errors)
        renamed = {"kernel_name": "kernel_name", metric: metric}
    else:
        kernel = _find(sidecar, "kernel_column", rows)
        renamed = dict.fromkeys(kernel, "kernel_name") | dict.fromkeys(time_names, metric)

    parameters = _find(sidecar, "kernel_parameters", rows)
    is_nameless = "kernel_name" not in [*renamed.values(), *columns.known_names(rows).values()]
    if is_nameless:
        parameters = parameters or column_roles.naming_parameters(header, sidecar)
    declared = _find(sidecar, "problem_columns", rows)
    checked = _find(sidecar, "wrong_result", rows)
    free = [name for name in rows if name not in {*renamed, *parameters, *declared, *checked}]
    known = columns.known_names(_without_device_numbers(free, rows))
    renamed |= {a: b for a, b in known.items() if b not in renamed.values()}
    renamed |= columns.field_names(name for name in [*free, *declared] if name not in renamed)
    # A column that lost its name or role to another must not collide with it.
    taken = {*KNOWN, "measured_tflops", *renamed.values()}
    displaced = {name: f"file_{name}" for name in rows if name in taken and name not in renamed}
    rows = rows.rename(columns=renamed | displaced)
    parameters, declared, checked = (
        [(renamed | displaced).get(name, name) for name in names]
        for names in (parameters, declared, checked)
    )

    table = table_of(block, rows)
    table.kernel_columns = parameters
    if not sidecar.time_columns:
        table.is_predicted |= is_predicted
    is_cut_off = block.open_ended and renamed.get(header[-1]) == "latency_ms"
    read_metrics(table, request, unit, check_last=is_cut_off)
    if is_nameless:
        column_roles.name_kernels(table, sidecar)
    # Each later step groups by the kernel, which is quick once its names are numbered.
    rows["kernel_name"] = rows["kernel_name"].astype("category")
    rules: dict[str, list[WrongResult]] = {}
    column_rules = (rule for rule in sidecar.wrong_results for _ in rule.columns)
    for name, rule in zip(checked, column_rules, strict=True):
        rules.setdefault(name, []).append(rule)
    has_no_role = [name for name in free if name not in taken]
    checked = read_checks(table, rules, has_no_role + ["max_rel"] * ("max_rel" in renamed.values()))
    for errors in table.error_columns:
        column = rows[errors.key]
        if block.open_ended and errors.limit and is_text(column):  # 0.41 may be cut to 0
            mark_cut_off(table, column, empty_too=True)
    # CK's repeats file re-times each problem's fastest few kernels.
    if {"rep", "ok", "problem_idx"} <= set(map(plain, header)):
        rows["is_retiming"] = True
    elif "is_retiming" in rows:
        rows["is_retiming"] = table.flags("is_retiming").yes
    settled = {"is_retiming", *KNOWN, *parameters, *checked, *displaced.values()}
    open_names = [name for name in rows if name in declared or name not in settled]
    _choose_problem_columns(table, open_names, declared, sidecar)
    read_doubtful_checks(table, has_no_role)
    return table


def read_metrics(
    table: RawTable, request: ReadRequest, unit: str = "ms", *, check_last: bool = False
) -> None:
    rows = table.rows
    present = [name for name in _METRICS if name in rows]
    sizes = [rows[name] for name in op_by_columns("", list(rows)).fields if name in rows]
    advice = "say which in a sidecar, with `decimal: ','` or `decimal: '.'`"
    table.decimal = request.sidecar.decimal or cells.decimal_mark(
        [rows[name] for name in present], sizes, lambda row: f"{table.where(row)}: ", advice
    )
    if check_last and "tflops" not in rows:
        mark_cut_off(table, rows["latency_ms"])
    for name in present:
        if name == "bandwidth_gb_s":  # a bad one costs no row
            values = cells.numbers(rows[name], table.decimal).values
        else:
            values = read_timings(table, name)
        scale = {"latency_ms": MS_PER_UNIT, "tflops": TFLOPS_PER_UNIT}.get(name, {}).get(unit, 1)
        rows[name] = values * scale if scale != 1 else values


def mark_cut_off(table: RawTable, times: pd.Series, *, empty_too: bool = False) -> None:
    """Marks the last row if its time has fewer decimals than all others, as if cut off."""
    decimals = times.iloc[-1000:].str.replace(r"^[^.,]*[.,]?", "", regex=True).str.len()
    earlier = decimals.iloc[:-1][times.iloc[-1000:-1] != ""]
    is_shortest = len(earlier) >= 3 and decimals.iloc[-1] < min(earlier.min(), _ENOUGH_DECIMALS)
    if is_shortest and (times.iloc[-1] or empty_too):
        table.mark_unreadable(np.arange(len(times)) == len(times) - 1, " looks cut off")


def _warn_of_predictions(time_names: list[str], header: list[str], request: ReadRequest) -> None:
    if predicted := [name for name in time_names if "predicted" in plain(name)]:
        request.warn(f"{some_of(predicted)} holds predicted times, and is learned as if measured")
    elif {"rank", "predicted_ms", "in_range"} <= set(map(plain, header)):
        request.warn(
            "it has the columns of `select`, whose kernels are predicted picks: make sure that"
            " its times were measured with those kernels"
        )


def _without_device_numbers(names: list[str], rows: pd.DataFrame) -> list[str]:
    """Leaves out a column such as `gpu` that only numbers the cards, if another may name them."""
    devices = [name for name in names if plain(name) in KNOWN["device"]]
    if len(devices) < 2:
        return names
    return [name for name in names if not (name in devices and are_device_numbers(rows[name]))]


def _choose_problem_columns(
    table: RawTable, open_names: list[str], declared: list[str], sidecar: Sidecar
) -> None:
    rows = table.rows
    declared_gemm = sidecar.as_gemm.formulas() if sidecar.as_gemm else {}
    tiles = {
        name
        for part in TILES
        if part in declared_gemm
        for name in parsed(declared_gemm[part]).names
    }

    def is_tile_or_knob(name: str) -> bool:
        return name in tiles or columns.may_describe_kernel(name)

    fields = op_by_columns(op_type_of(open_names) or "", open_names).fields
    others = []
    for name in open_names:
        if name in declared or name in fields:
            table.problem_columns.append(name)
        elif declared or plain(name) in HARDWARE:
            continue
        elif is_not_problem(name):
            others.append(name)
        elif is_tile_or_knob(name) and follows_kernel(rows, name):
            table.kernel_columns.append(name)
        else:
            table.problem_columns.append(name)
            table.doubtful_columns.append(name)
    swept = column_roles.swept_fields(rows, others, table.problem_columns, table.decimal)
    table.problem_columns += swept


def _find(sidecar: Sidecar, key: str, rows: pd.DataFrame) -> list[str]:
    """Finds the columns that one key of the sidecar names."""
    wanted = sidecar.checked_columns if key == "wrong_result" else getattr(sidecar, key) or ()
    names = []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if (column := columns.locate(name, list(rows.columns))) is None:
            raise PipelineError(
                f"the sidecar's {key} names column {name!r}, but the file has only "
                f"{some_of(rows.columns, 40)}"
            )
        names.append(column)
    return names


def _unit(time_names: list[str], sidecar: Sidecar) -> str:
    if sidecar.time_unit:
        return sidecar.time_unit
    units = set(map(columns.unit_of, time_names)) or {"ms"}
    if len(units) > 1 or "" in units:
        raise PipelineError(
            f"the unit of {some_of(time_names)} is not clear: add time_unit (s, ms, us, ns, gflops"
            " or tflops) to the sidecar"
        )
    return units.pop()


def _lengthen(
    rows: pd.DataFrame,
    lines: np.ndarray,
    time_names: list[str],
    kernels: list[str],
    metric: str,
    kernel_errors: dict[str, dict[str, str]],
) -> tuple[pd.DataFrame, np.ndarray]:
    """Turns a wide table into one row a measurement, still in the file's order."""
    source_row = np.repeat(np.arange(len(rows)), len(kernels))
    which = np.tile(np.arange(len(kernels)), len(rows))
    times = pd.concat([rows[name] for name in time_names], ignore_index=True)
    gathered = [name for by_kernel in kernel_errors.values() for name in by_kernel.values()]
    long = rows.drop(columns=[*time_names, *gathered]).take(source_row).reset_index(drop=True)
    for measure, by_kernel in kernel_errors.items():
        unchecked = pd.Series("n/a", rows.index)
        errors = [
            rows[by_kernel[kernel]].astype("str") if kernel in by_kernel else unchecked
            for kernel in kernels
        ]
        long[measure] = pd.concat(errors).array.take(which * len(rows) + source_row)
    long["kernel_name"] = pd.array(kernels, dtype="str").take(which)
    long[metric] = times.array.take(which * len(rows) + source_row)
    return long, lines[source_row]


def _errors_by_kernel(names: list[str], kernels: list[str]) -> dict[str, dict[str, str]]:
    """Finds a wide table's columns such as `ck_max_rel`, by their measure and their kernel."""
    by_measure: dict[str, dict[str, str]] = {}
    for name in filter(error_measure, names):
        for kernel in sorted(kernels, key=len, reverse=True):
            rest = f"_{plain(name)}_".replace(f"_{plain(kernel)}_", "_").strip("_")
            if rest != plain(name) and error_measure(rest):
                by_measure.setdefault(rest, {})[kernel] = name
                break
    return by_measure
