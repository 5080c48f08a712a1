"""Types and checks a table's problem columns, and settles what a GEMM's column `batch` means.

That column either counts the GEMMs or is part of the sizes already. The FLOP count depends on
which, and so does every time that is worked out from a rate.
"""

from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.runtime.code_hash import AUTOTUNE_FAMILY
from kernel_pipeline.runtime.column_names import letters, plain
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import AMBIGUOUS_BATCH_NAMES, GEMM, OPS, Op, op_type_of
from kernel_pipeline.runtime.questions import MAX_EXTENT
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.frames import group_codes, is_text, whole_numbers
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import BatchMeaning, Sidecar, sidecar_advice
from kernel_pipeline.timings.training_set import NEARLY_ALL

_OTHER_OP_NAMES = {
    "grouped_conv": ("conv", "conv1d", "conv2d", "conv3d", "convolution"),
    "gemm_universal": ("matmul", "mm", "bmm", "sgemm", "hgemm"),
    "fmha": ("attn", "mha", "sdpa", "flash_attention"),
}
_BATCH_COUNT = "batch_count"
_BATCH_SPELLINGS = {
    letters(word) for word, fields in GEMM.spellings.items() if fields == (_BATCH_COUNT,)
}
_AGREEMENT = 0.1
_SOME = 0.1
"""The share of problems from which something is no stray row."""
_SHORTEST_LAUNCH_MS = 0.001
_NOISE = 0.03
_MIN_LOG_ODDS = 7.0


def type_problem_columns(table: RawTable, op: Op) -> None:
    rows = table.rows
    kernels = rows["kernel_name"].nunique()
    typed = {}
    for name in table.problem_columns:
        if name in op.fields:
            type_op_field(table, op, name)
        else:
            typed[name], bad = cells.inferred(rows[name], table.decimal, kernels)
            table.mark_bad_cells(bad, name, rows[name], "a number")
    if typed:  # at once, since pandas goes through all columns to set one
        table.rows = pd.DataFrame(dict(rows.items()) | typed, index=rows.index)


def type_op_field(table: RawTable, op: Op, name: str) -> None:
    text = table.rows[name]
    if (integers := cells.plain_integers(text)) is not None:
        table.rows[name] = integers
        return
    values, bad = cells.numbers(text, table.decimal)
    if name in op.defaults:
        values = np.where(np.isnan(values) & ~bad, op.defaults[name], values)
    bad = ~((values == np.floor(values)) & (np.abs(values) < MAX_EXTENT))
    table.rows[name] = whole_numbers(np.where(bad, np.nan, values))
    table.mark_bad_cells(bad, name, text, "a whole number")


def mark_impossible(
    table: RawTable, op: Op, fields: dict[str, np.ndarray], problem_of_row: np.ndarray
) -> None:
    """Marks the rows of impossible problems. `fields` has one entry a problem."""
    for wrong, reason in op.faults(fields):
        if np.any(wrong):
            table.mark_unreadable(wrong[problem_of_row], f": {reason}")


def warn_of_misnamed_op(table: RawTable, sidecar: Sidecar, warn: Warn) -> None:
    """Points out an op type that is nearly the name of the known op whose fields the table has."""
    declared = (sidecar.op_type or "").strip().lower()
    meant = op_type_of(table.problem_columns)
    # The decorator names an op after its function, which is no slip.
    if not declared or not meant or declared in OPS or sidecar.family == AUTOTUNE_FAMILY:
        return
    names = [name for name, op in OPS.items() if op is OPS[meant]]
    near = get_close_matches(declared, names, 1, 0.8)
    if near or declared in _OTHER_OP_NAMES.get(meant, ()):
        warn(
            f"the op type {declared!r} is not known, so its model gets no FLOP count and cannot be"
            f" validated with built-in kernels. Did you mean {near[0] if near else meant}? If so,"
            " correct it and `run` the file again"
        )


@dataclass(frozen=True)
class _BatchEvidence:
    """Each problem's sizes, and the median figures of its kernels; NaN where the file has none."""

    m: np.ndarray
    n: np.ndarray
    k: np.ndarray
    batch: np.ndarray
    latency_ms: np.ndarray
    tflops: np.ndarray
    peak: np.ndarray
    model: np.ndarray

    @property
    def gflop(self) -> np.ndarray:
        """The work of one GEMM."""
        return 2 * self.m * self.n * self.k / 1e9

    def share(self, holds: np.ndarray) -> float:
        """Returns the share of the problems with a batch above 1 for which something holds."""
        return float(holds[self.batch > 1].mean())


def settle_batch(
    table: RawTable, keys: pd.DataFrame, peak: np.ndarray, request: ReadRequest
) -> None:
    """Renames a batch column to `batch_count` if it counts GEMMs. Refuses the file if in doubt.

    `keys` has the parts of each row's model key, and `peak` its device's TFLOPS.
    """
    sidecar, rows = request.sidecar, table.rows
    # A family's sweeps and commands use its fields' own names, and give times, not only rates.
    is_familys = bool(sidecar.family and sidecar.problem_columns) and "latency_ms" in rows
    if (table.has_final_fields or is_familys) and not sidecar.batch_is:
        return
    for name in list(table.problem_columns):
        if _BATCH_COUNT in table.problem_columns or not _is_batch(rows[name]):
            continue
        meaning = sidecar.batch_is or ("count" if letters(name) == letters(_BATCH_COUNT) else None)
        if meaning is None and (rows[name] > 1).any():
            is_batch = plain(name) not in AMBIGUOUS_BATCH_NAMES
            evidence = _batch_evidence(table, name, keys, peak)
            meaning = _batch_meaning(evidence, keys, is_batch=is_batch)
        elif meaning is None:  # nothing depends on it here, and other files may have real batches
            meaning = "count"
        if meaning is None:
            raise PipelineError(
                sidecar_advice(
                    f"its timings do not show whether column {name} counts the GEMMs of a batch"
                    " (`count`) or adds no work to m, n and k (`in_m`). Say which",
                    request.name,
                    {"batch_is": "count"},
                )
            )
        if meaning == "count":
            rows[_BATCH_COUNT] = rows.pop(name)
            table.problem_columns[table.problem_columns.index(name)] = _BATCH_COUNT
            type_op_field(table, GEMM, _BATCH_COUNT)


def _is_batch(column: pd.Series) -> bool:
    """Whether a column is named like a batch and holds counts: `b` may be a flag or a factor."""
    is_named_so = letters(str(column.name)) in {*_BATCH_SPELLINGS, letters(_BATCH_COUNT)}
    if not is_named_so or is_text(column):
        return False
    values = column.dropna().to_numpy(np.float64)
    return bool(((values >= 1) & (values % 1 == 0)).sum() >= NEARLY_ALL * len(values))


def _batch_evidence(
    table: RawTable, name: str, keys: pd.DataFrame, peak: np.ndarray
) -> _BatchEvidence:
    rows = table.rows
    columns = {"m": "m", "n": "n", "k": "k", "batch": name}
    columns |= {metric: metric for metric in ("latency_ms", "tflops") if metric in rows}
    figures = pd.DataFrame(
        {
            figure: rows[column_name].to_numpy(np.float64, na_value=np.nan)
            for figure, column_name in columns.items()
        }
    )
    is_usable = table.faults.clean & ((figures > 0) & np.isfinite(figures)).all(axis=1)
    # A column of TFLOPS that was left empty must not hide the times.
    if "tflops" in figures and "latency_ms" in figures and not is_usable.any():
        figures["tflops"] = np.nan
        is_usable = table.faults.clean & (figures.drop(columns="tflops") > 0).all(axis=1)
    figures = figures.reindex(columns=[*"mnk", "batch", "latency_ms", "tflops"])
    figures = figures.assign(peak=peak, model=group_codes(keys, keys.columns))[is_usable]
    medians = figures.groupby(["model", *"mnk", "batch"], as_index=False).median()
    return _BatchEvidence(**{str(figure): column.to_numpy() for figure, column in medians.items()})


def _batch_meaning(
    problems: _BatchEvidence, keys: pd.DataFrame, *, is_batch: bool
) -> BatchMeaning | None:
    """Weighs the evidence, strongest first. `is_batch`: the column's name leaves no doubt."""
    batch, gflop = problems.batch, problems.gflop
    if not (batch > 1).any():
        return None
    work = problems.latency_ms * problems.tflops
    if problems.share(np.isclose(work, gflop * batch, _AGREEMENT, 0)) >= NEARLY_ALL:
        return "count"
    if problems.share(np.isclose(work, gflop, _AGREEMENT, 0)) >= NEARLY_ALL:
        return "in_m"
    if (keys["op_type"] == "batched_gemm").all():
        return "count"
    if np.isnan(problems.latency_ms).all():
        # A rate that does not rise with the batch may be that of a device that is already full.
        is_too_short = gflop / problems.tflops < _SHORTEST_LAUNCH_MS
        if (
            problems.share(is_too_short) >= _SOME
            or _meaning_by_fit(problems, problems.tflops) == "count"
        ):
            return "count"
    else:
        rate = gflop / problems.latency_ms
        if problems.share((rate * batch > problems.peak) & (rate <= problems.peak)) >= _SOME:
            return "in_m"
        if fitted := _meaning_by_fit(problems, problems.latency_ms):
            return fitted
    return "count" if is_batch and problems.share(problems.m % batch != 0) >= _SOME else None


def _meaning_by_fit(problems: _BatchEvidence, figure: np.ndarray) -> BatchMeaning | None:
    """Finds the meaning under which work and memory traffic explain a figure far better."""
    m, n, k = problems.m, problems.n, problems.k
    models = pd.get_dummies(problems.model).to_numpy(float)
    squares = []
    for count in (problems.batch, 1):
        work, traffic = np.log(count * m * n * k), np.log(count * (m * k + n * k + m * n))
        work -= work.mean()
        design = np.column_stack([models, work, work**2, traffic])
        weights, _, rank, _ = np.linalg.lstsq(design, np.log(figure))
        squares.append(np.mean((design @ weights - np.log(figure)) ** 2) + _NOISE**2)
        if (spare := len(figure) - rank) < 2:
            return None
    log_odds = spare / 2 * np.log(squares[1] / squares[0])
    if abs(log_odds) < _MIN_LOG_ODDS or max(squares) < 1.5 * min(squares):
        return None
    return "count" if log_odds > 0 else "in_m"
