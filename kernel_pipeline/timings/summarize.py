"""Sums up a normalized table."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.model_key import KEY_COLUMNS
from kernel_pipeline.runtime.ops import op_by_columns
from kernel_pipeline.runtime.problems import describe, plain_fields
from kernel_pipeline.timings.faults import UNREADABLE
from kernel_pipeline.timings.frames import columns_of, first_rows, group_codes
from kernel_pipeline.timings.kernel_fields import PAD_FLAGS
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.summary import BestKernel, Summary

_EXAMPLES = 5
_MOST_COUNTED = 20


def summarize(table: Normalized) -> Summary:
    return Summarizer(table).summary(slice(None))


class Summarizer:
    """Sums up a table, or each of the files that it was joined from. It reads the columns once."""

    def __init__(self, table: Normalized) -> None:
        rows = table.rows
        self._table = table
        self._problem = group_codes(rows, [*KEY_COLUMNS, *table.problem_columns])
        self._problems = columns_of(rows[table.problem_columns].iloc[first_rows(self._problem)])
        self._valid = rows["is_valid"].to_numpy(bool)
        self._speeds = {name: rows[name].to_numpy(float) for name in ("latency_ms", "tflops")}
        self._retimed = (
            rows.get("is_retiming", pd.Series(False, rows.index)).isin([True]).to_numpy()
        )
        self._keys, self._kernels = _Labels(rows, KEY_COLUMNS), _Labels(rows, ["kernel_name"])
        self._errors = _Labels(rows, ["error"])
        self._pipelines, self._pads = _Labels(rows, ["pipeline"]), _Labels(rows, PAD_FLAGS)

    def summary(self, span: slice) -> Summary:
        table = self._table
        every = np.arange(*span.indices(len(self._valid)))
        reasons = self._errors.counts(every)
        unreadable = [reason for reason in reasons if reason.startswith(UNREADABLE)]
        rows = every[~self._errors.is_among(unreadable)[every]] if unreadable else every
        firsts = rows[np.unique(self._problem[rows], return_index=True)[1]]
        keys = [self._keys.values[code] for code in np.unique(self._keys.codes[firsts])]
        varying = [at for at in range(len(KEY_COLUMNS)) if len({key[at] for key in keys}) > 1]
        causes: Counter[str] = Counter()
        for reason, count in reasons.items():
            causes[_cause(reason)] += count
        kinds = Counter(self._kind(row, varying) for row in firsts) if varying else {}
        return Summary(
            format=table.format,
            rows=len(every),
            valid_rows=int(self._valid[rows].sum()),
            unreadable_rows=len(every) - len(rows),
            problems=len(firsts),
            kernels=len(np.flatnonzero(np.bincount(self._kernels.codes[rows]))),
            ranges=self._ranges(self._problem[firsts]),
            pipelines=dict(islice(self._pipelines.counts(rows).items(), _MOST_COUNTED)),
            pad_flags=dict(islice(self._pads.counts(rows).items(), _MOST_COUNTED)),
            pad_fixup_rows=table.pad_fixup_rows,
            failures=dict(causes.most_common(_MOST_COUNTED)),
            unreadable_examples=[
                why.removeprefix(f"{UNREADABLE}: ") for why in unreadable[:_EXAMPLES]
            ],
            best=self._best_kernels(rows[self._valid[rows]], varying),
            warnings=table.warnings,
            absent=table.absent,
            kinds=dict(sorted(kinds.items())),
        )

    def _kind(self, row: int, varying: list[int]) -> str:
        key = self._keys.values[self._keys.codes[row]]
        return ".".join(str(key[at]) for at in varying if key[at] is not None)

    def _ranges(self, problems: np.ndarray) -> dict[str, tuple[float, float]]:
        numbers = {
            n: cells[problems] for n, cells in self._problems.items() if cells.dtype != object
        }
        known = {name: values[~np.isnan(values)] for name, values in numbers.items()}
        return {
            name: (values.min(), values.max())
            for name, values in known.items()
            if len(values) and np.isfinite(values).all()
        }

    def _best_kernels(self, valid: np.ndarray, varying: list[int]) -> list[BestKernel]:
        problem = self._problem[valid]
        solved = np.unique(problem)
        best = []
        for code in solved[np.linspace(0, len(solved) - 1, min(3, len(solved))).astype(int)]:
            timed = valid[problem == code]
            latency, tflops = (values[timed] for values in self._speeds.values())
            # As in the merge, re-timings decide among the fastest.
            row = timed[np.lexsort((-tflops, latency, ~self._retimed[timed]))[0]]
            fields = {name: values[code] for name, values in self._problems.items()}
            op = op_by_columns(self._keys.values[self._keys.codes[row]][0], list(fields))
            speeds = {n: None if np.isnan(v[row]) else v[row] for n, v in self._speeds.items()}
            (kernel,) = self._kernels.values[self._kernels.codes[row]]
            text, kind = describe(plain_fields(fields), op), self._kind(row, varying)
            best.append(BestKernel(problem=text, kernel=kernel, kind=kind, **speeds))
        return best


class _Labels:
    """Some columns as a code a row, and each code's values. A gap is None."""

    def __init__(self, rows: pd.DataFrame, names: Sequence[str]) -> None:
        self.codes = group_codes(rows, [name for name in names if name in rows]).astype(np.int32)
        distinct = rows.iloc[first_rows(self.codes)].reindex(columns=names).astype(object)
        self.values = distinct.where(distinct.notna(), None).to_numpy().tolist()

    def counts(self, rows: np.ndarray) -> dict[str, int]:
        """Counts the rows with no gap by their values, the commonest first."""
        counts = np.bincount(self.codes[rows])
        codes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
        return {
            "/".join(map(str, self.values[code])): int(counts[code])
            for code in codes
            if None not in self.values[code]
        }

    def is_among(self, texts: Collection[str]) -> np.ndarray:
        wanted = set(texts)
        return np.array([text in wanted for (text,) in self.values])[self.codes]


def _cause(reason: str) -> str:
    return UNREADABLE if reason.startswith(UNREADABLE) else re.sub(r"\s+", " ", reason)[:100]
