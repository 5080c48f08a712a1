"""Finds the merged rows that a newer toolchain, an edit or a broken kernel has superseded."""

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.autotune.triton_config import is_unnamed_key
from kernel_pipeline.runtime.code_hash import (
    TRITON_KERNEL,
    newest_revision,
    revision_in,
)
from kernel_pipeline.runtime.columns import Columns, take
from kernel_pipeline.timings.frames import (
    columns_of,
)
from kernel_pipeline.timings.speed_changes import (
    toolchain_slowdowns,
)
from kernel_pipeline.timings.toolchains import oldest_first
from kernel_pipeline.timings.training_set import Quality

_ENOUGH_FAILURES = 5
_WIDEST_ALIGNMENT = 1024


def current_rows(
    rows: pd.DataFrame, problems: int, is_index: np.ndarray, quality: Quality
) -> tuple[pd.DataFrame, np.ndarray]:
    """Keeps the rows of each problem's newest toolchain. Returns that toolchain too, or "".

    `is_index` marks the kernels that are named by a bare index. An unknown toolchain is the oldest.
    """
    problem = rows["problem"].to_numpy()
    drop = rows["drop"].to_numpy()
    timed = np.isfinite(rows["latency_ms"].to_numpy())
    age, quality.toolchains = _ages(rows.pop("toolchain"), drop)
    indexed = is_index[rows["kernel"].to_numpy()]
    renumbered = indexed & (age != age[indexed & timed].max(initial=-1))
    # Other source code is another kernel, on whichever problem it was timed.
    revisions = [*map(revision_in, quality.toolchains), None]
    with_timings = np.flatnonzero(np.bincount(age[timed & (age >= 0)]))
    current_revision = newest_revision([quality.toolchains[place] for place in with_timings])
    is_other = np.array([revision not in (None, current_revision) for revision in revisions])
    edited = is_other[age] & bool(current_revision)
    if current_revision and current_revision.startswith(TRITON_KERNEL):
        # Triton's cache names no source: it is taken to be of the one before it, or else after.
        has_revision = np.array([revision is not None for revision in revisions])[age]
        nearest = pd.Series(np.where(has_revision, edited, np.nan)).ffill().bfill()
        edited = nearest.to_numpy(bool)
    void = renumbered | edited
    timed &= ~void

    # Only a timing moves a problem to a newer toolchain: a list of failures is no new sweep.
    newest = np.full(problems, -1, np.int32)
    np.maximum.at(newest, problem[timed], age[timed])
    current = (age >= newest[problem]) & ~void
    if (unlabelled := ~current & ~timed & ~indexed & (age < 0)).any():
        # A later failure that names no toolchain, as a validation's does, holds for any.
        since = np.full(problems, drop.max(), np.int32)
        np.minimum.at(since, problem[current], drop[current])
        current |= unlabelled & (drop > since[problem])

    if (older := rows["wrong"].to_numpy(bool) & ~current & ~void).any():
        # A new toolchain may have fixed a kernel, but only a check of its output shows that.
        pair = problem.astype(np.int64) * len(is_index) + rows["kernel"].to_numpy()
        cleared = np.isin(pair, pair[current & rows["checked"].to_numpy(bool)])
        current |= older & ~(cleared & (age >= 0))

    latest = age == newest.max()
    if (timed & current & ~latest).any() and (timed & ~current).any():
        # What the newest toolchain slowed is also slower on the problems that it has not timed.
        slowed = toolchain_slowdowns(rows[timed & ~current], rows[timed & latest])
        factor = slowed.reindex(rows["kernel"], fill_value=1).to_numpy()
        rows["slowdown"] = np.where(latest, 1, factor)

    quality.of_renumbered_kernels = int(renumbered.sum())
    quality.of_edited_sources = int(edited.sum())
    quality.replaced_by_newer_toolchain = int((~current & ~void).sum())
    quality.replaced_drops = np.flatnonzero(
        (np.bincount(drop, current) == 0) & (np.bincount(drop) > 0)
    ).tolist()
    toolchains = np.array([*quality.toolchains, ""], object)[newest]
    quality.toolchains = [
        name for name in quality.toolchains if revision_in(name) in (None, current_revision)
    ]
    return rows if current.all() else rows[current], toolchains


def in_one_naming(rows: pd.DataFrame, fields: pd.DataFrame, quality: Quality) -> pd.DataFrame:
    """Keeps the problems whose tuning key has names, or the others, whichever are more."""
    by_place = fields[list(filter(is_unnamed_key, fields))].notna().any(axis=1).to_numpy()
    problem = rows["problem"].to_numpy()
    is_majority = by_place[problem] == (by_place[np.unique(problem)].mean() > 0.5)
    quality.of_other_fields = int((~is_majority).sum())
    return rows if is_majority.all() else rows[is_majority]


def void_broken_kernels(rows: pd.DataFrame, fields: pd.DataFrame) -> list[int]:
    """Turns every timing of a kernel into a failure if it failed throughout its newest sweep.

    That must be on problems like those that it used to run, and where other kernels ran;
    or a validation must have found it broken. Returns the positions of those kernels.
    """
    problem, kernel, drop = (rows[name].to_numpy() for name in ("problem", "kernel", "drop"))
    timed = np.isfinite(rows["latency_ms"].to_numpy())
    if timed.all() or drop.min() == drop.max():
        return []
    last_timed = np.full(kernel.max() + 1, -1, np.int32)
    np.maximum.at(last_timed, kernel[timed], drop[timed])
    since = np.flatnonzero((drop > last_timed[kernel]) & (last_timed[kernel] >= 0))
    broken = set(kernel[since[rows["bars_kernel"].to_numpy(bool)[since]]].tolist())
    visits = drop.astype(np.int64) * len(fields) + problem
    since = since[np.isin(visits[since], visits[timed])]
    columns = columns_of(fields)
    for suspect in np.flatnonzero(np.bincount(kernel[since]) >= _ENOUGH_FAILURES).tolist():
        failed = np.unique(problem[since[kernel[since] == suspect]])
        worked = np.unique(problem[timed & (kernel == suspect)])
        if _is_like(take(columns, failed), take(columns, worked)).sum() >= _ENOUGH_FAILURES:
            broken.add(suspect)
    rows["latency_ms"] = np.where(np.isin(kernel, list(broken)), np.inf, rows["latency_ms"])
    return sorted(broken)


def _ages(toolchains: pd.Series, drop: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Returns each row's place in the order of toolchains, or -1, and that order."""
    codes, names = pd.factorize(toolchains)
    last_drop = np.zeros(len(names) + 1, np.int32)
    np.maximum.at(last_drop, codes, drop)
    order = oldest_first([names[code] for code in np.argsort(last_drop[:-1], kind="stable")])
    return np.array([*map(order.index, names), -1], np.int32)[codes], order


def _is_like(problems: Columns, known: Columns) -> np.ndarray:
    """Masks the problems that lie within the known ones' range, and are as well aligned."""
    alike = []
    for name, values in problems.items():
        seen = known[name]
        if values.dtype == object:
            alike.append(np.isin(values, seen))
        elif len(seen := seen[np.isfinite(seen)]):
            are_integers = (seen % 1 == 0).all() and np.abs(seen).max() < 2**53
            alike.append(~((values < seen.min()) | (values > seen.max())))
            if are_integers:
                unit = np.gcd.reduce(seen.astype(np.int64), initial=_WIDEST_ALIGNMENT)
                alike.append(np.nan_to_num(values) % unit == 0)
    return np.logical_and.reduce(alike)
