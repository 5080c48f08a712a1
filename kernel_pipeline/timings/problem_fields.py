"""Types a table's problem columns, and tells a note from a field."""

import re
from difflib import get_close_matches

import numpy as np
import pandas as pd

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.ops import OPS, op_type_of, shape_for
from kernel_pipeline.runtime.ops.base import Op
from kernel_pipeline.runtime.questions import MAX_EXTENT
from kernel_pipeline.runtime.sources import AUTOTUNE_FAMILY
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.faults import UNREADABLE
from kernel_pipeline.timings.frames import group_codes, is_text, whole_numbers
from kernel_pipeline.timings.raw import RawTable
from kernel_pipeline.timings.sidecar import Sidecar

_OTHER_OP_NAMES = {
    "grouped_conv": ("conv", "conv1d", "conv2d", "conv3d", "convolution"),
    "gemm_universal": ("matmul", "mm", "bmm", "sgemm", "hgemm"),
    "fmha": ("attn", "mha", "sdpa", "flash_attention"),
}
# Where a problem of a known op came from.
_LABEL = re.compile(r"(layer|module|model|network)(_name)?")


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


def mark_impossible(table: RawTable, op: Op, fields: dict[str, np.ndarray], of: np.ndarray) -> None:
    """Marks the rows of impossible problems. `of` gives each row's position in `fields`."""
    for wrong, reason in op.faults(fields):
        if np.any(wrong):
            table.mark_unreadable(wrong[of], f": {reason}")


def set_notes_aside(table: RawTable, warn: Warn) -> None:
    """Takes out of the problem each column that only scatters the kernels of one problem.

    A real field makes problems on which the same kernels were timed again. A note does not.
    """
    if not table.doubtful_columns:
        return
    sound = table.rows[~table.faults.of_kind(UNREADABLE)]
    # A row's hashes add up, so leaving a column out costs the same however many there are.
    weights = np.random.default_rng(0).integers(2**63, size=len(table.problem_columns), dtype="u8")
    weight_of = dict(zip(table.problem_columns, 2 * weights + 1, strict=True))

    def hashed(name: str) -> np.ndarray:
        return pd.util.hash_array(group_codes(sound, [name])) * weight_of[name]

    whole = sum(map(hashed, table.problem_columns), np.zeros(len(sound), np.uint64))
    kernel = pd.util.hash_array(group_codes(sound, ["kernel_name"]))
    op_fields = shape_for("", table.problem_columns).required
    # Free text goes first: while it is in, it hides what the other columns do.
    for name in sorted(table.doubtful_columns, key=lambda name: -sound[name].nunique()):
        column, rest = sound[name], whole - hashed(name)
        is_of_known_op = bool(op_fields) and name not in op_fields
        if column.isna().all() or (
            len(table.problem_columns) > 1 and _is_note(column, kernel, whole, rest, is_of_known_op)
        ):
            table.problem_columns.remove(name)
            whole = rest
            if column.notna().any():
                warn(
                    f"column {name} is taken for a note, not for part of the problem; "
                    "if it is one, list the problem_columns in a sidecar"
                )


def _is_note(
    column: pd.Series, kernel: np.ndarray, whole: np.ndarray, rest: np.ndarray, is_of_known_op: bool
) -> bool:
    """Takes the hashes of each row's kernel, of all its fields, and of all but this one."""
    problems, split, pairs, split_pairs = (
        len(pd.unique(each)) for each in (rest, whole, rest + kernel, whole + kernel)
    )
    has_gaps = bool(column.isna().any())
    is_prose = is_text(column) and (has_gaps or column.cat.categories.str.contains(r"\s").any())
    if _LABEL.fullmatch(plain(str(column.name))) and is_of_known_op:
        return True
    if split == problems:
        # It splits nothing here, but would set these problems apart from another file's.
        return bool(is_prose) and is_of_known_op
    timed_again = (split_pairs - pairs) / (split - problems)
    scatters = split_pairs / split < 2 <= pairs / problems
    return bool(scatters or (timed_again < 1.5 and (is_prose or has_gaps)))


def warn_of_misnamed_op(table: RawTable, source: Sidecar, warn: Warn) -> None:
    """Points out an op type that is nearly the name of the known op whose fields the table has."""
    said = (source.op_type or "").strip().lower()
    meant = op_type_of(table.problem_columns)
    # The decorator names an op after its function, which is no slip.
    if not said or not meant or said in OPS or source.family == AUTOTUNE_FAMILY:
        return
    names = [name for name, op in OPS.items() if op is OPS[meant]]
    near = get_close_matches(said, names, 1, 0.8)
    if near or said in _OTHER_OP_NAMES.get(meant, ()):
        warn(
            f"the op type {said!r} is not known, so its model gets no FLOP count and cannot be"
            f" validated with built-in kernels. Did you mean {near[0] if near else meant}? If so,"
            " correct it and `run` the file again"
        )
