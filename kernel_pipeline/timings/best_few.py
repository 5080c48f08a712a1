"""Recognises a table that keeps only each problem's fastest few kernels.

Its gaps are slow kernels. In a sample they are untried ones, and elsewhere ones that do not apply.
Two things set it apart: it holds no slow time, and which kernels are there follows their speed.
"""

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.model_key import KEY_COLUMNS
from kernel_pipeline.timings.frames import first_rows, group_codes, is_text
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.training_set import NEARLY_ALL

_FEW_PROBLEMS = 20
_SAMPLED_PROBLEMS = 400
_NEIGHBOURS = 5
_DENSEST = 0.6
"""The largest share of all pairs that is still a few."""
# Of a typical problem, in log time: from one kernel to the next, and from the first to the last.
_WIDEST_STEP = 0.065
_NARROW_SPREAD = np.log(1.3)
_WIDEST_SPREAD = np.log(1.7)
_STRONG_CORRELATION = 0.3
# In standard deviations of what chance gives.
_SIGNIFICANT = 2.5
_UNEVEN = 4.0


def keeps_best_few(table: Normalized) -> bool:
    """Whether most problems have only their fastest kernels. Models with few do not count."""
    rows = table.rows
    if table.lists_all_that_apply or "is_retiming" in rows:  # its format says what it holds
        return False
    model = group_codes(rows, KEY_COLUMNS)
    problem = group_codes(rows, [*KEY_COLUMNS, *table.problem_columns])
    model_of_problem = model[first_rows(problem)]
    votes = 0
    for code in np.flatnonzero(np.bincount(model_of_problem) >= _FEW_PROBLEMS):
        problems = np.flatnonzero(model_of_problem == code)
        is_sampled = np.zeros(len(model_of_problem), bool)
        is_sampled[np.random.default_rng(0).permutation(problems)[:_SAMPLED_PROBLEMS]] = True
        sample = rows.loc[
            is_sampled[problem],
            ["kernel_name", "is_valid", "latency_ms", "tflops", *table.problem_columns],
        ]
        votes += len(problems) if _is_cut(sample, table.problem_columns) else -len(problems)
    return votes > 0


def _is_cut(rows: pd.DataFrame, fields: list[str]) -> bool:
    problem, kernel = group_codes(rows, fields), group_codes(rows, ["kernel_name"])
    pair = group_codes(rows, [*fields, "kernel_name"])
    if pair.max() + 1 > _DENSEST * (problem.max() + 1) * (kernel.max() + 1):
        return False
    with np.errstate(divide="ignore", invalid="ignore"):
        log_ms = np.log(rows["latency_ms"]).fillna(-np.log(rows["tflops"])).to_numpy()
    pairs = pd.DataFrame({"problem": problem, "kernel": kernel, "log_ms": log_ms})
    pairs = pairs[rows["is_valid"].to_numpy(bool)]
    pairs = pairs.groupby(["problem", "kernel"], as_index=False).median()
    times = pairs.groupby("problem")["log_ms"]
    counts = times.size()
    spreads = (times.max() - times.min())[counts > 1]
    # Lists of winners are known by their single rows, and are trained on differently.
    if len(spreads) < max(_FEW_PROBLEMS, len(counts) / 3):
        return False
    if spreads.median() > _WIDEST_SPREAD or (spreads / (counts - 1)).median() > _WIDEST_STEP:
        return False
    listed = pd.crosstab(pairs["problem"], pairs["kernel"]).astype(float)
    if _unevenness(listed.to_numpy()) < _UNEVEN:
        return False  # as in a random sample
    neighbours = _neighbours(rows[fields].iloc[first_rows(problem)[listed.index]])
    nearby = sum(listed.to_numpy()[column] for column in neighbours.T) / _NEIGHBOURS
    places = listed.index.get_indexer(pairs["problem"]), listed.columns.get_indexer(pairs["kernel"])
    # The closer a kernel is to the cut, the more often similar problems lack it.
    correlation = _within_problems(np.asarray(nearby)[places], -times.rank(), pairs["problem"])
    is_significant = correlation * np.sqrt(len(pairs) - len(counts)) >= _SIGNIFICANT
    if spreads.median() > _NARROW_SPREAD:
        return bool(is_significant and correlation >= _STRONG_CORRELATION)
    # Rules of what applies do not give many different sets of kernels, all of one size.
    is_one_size = counts.value_counts().max() >= NEARLY_ALL * len(counts)
    return bool(is_significant or (is_one_size and len(listed.drop_duplicates()) > len(listed) / 4))


def _unevenness(listed: np.ndarray) -> float:
    """Measures how far the kernels' row counts differ, in standard deviations of a random draw."""
    chance = listed.mean(axis=1)
    variance = (chance * (1 - chance)).sum()
    kernels = listed.shape[1]
    if not variance:
        return 0.0
    chi_squared = kernels * listed.sum(axis=0).var() / variance
    return float((chi_squared - kernels) / np.sqrt(2 * kernels))


def _neighbours(problems: pd.DataFrame) -> np.ndarray:
    """Returns the positions of each problem's nearest others."""
    distance = np.diag(np.full(len(problems), np.inf))
    for _, column in problems.items():
        if is_text(column):
            codes = pd.factorize(column)[0]
            distance += 4 * (codes[:, None] != codes)
        else:
            sizes = np.log1p(np.abs(column.to_numpy(np.float64, na_value=0)))
            distance += (sizes[:, None] - sizes) ** 2 / (sizes.var() or 1)
    return np.argsort(distance, axis=1, kind="stable")[:, :_NEIGHBOURS]


def _within_problems(first: np.ndarray, second: pd.Series, problem: pd.Series) -> float:
    """Correlates two figures of the pairs, less each problem's mean."""
    both = pd.DataFrame({"first": first, "second": second})
    x, y = (both - both.groupby(problem).transform("mean")).to_numpy().T
    scale = np.sqrt((x @ x) * (y @ y))
    return float(x @ y / scale) if scale > 1e-9 else 0.0
