"""Sends each problem of a mixed list to its own model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from kernel_pipeline.common.text import counted
from kernel_pipeline.problems.kinds import by_kind, is_aiter, kind_columns
from kernel_pipeline.problems.problem_list import ProblemList
from kernel_pipeline.problems.workload import BATCHED, CALL_COLUMNS, Kind
from kernel_pipeline.runtime.blas_calls import FIELDS
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.ops.gemm import LAYOUTS
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.timings.columns import locate

_PLAIN_GEMMS = ("gemm", "gemm_universal")
_ONLY_FOR_BLAS = [CALL_COLUMNS[name] for name, each in FIELDS.items() if not each.is_other_work]


@dataclass(frozen=True)
class Share:
    """The problems of one kind."""

    kind: Kind
    rows: list[int]
    filled: list[str]
    """The columns that they use."""
    calls: float
    """As a share of all the list's calls."""
    models: list[str]
    """Those that suit it best."""

    def __str__(self) -> str:
        calls = f"{self.calls:.1%}" if not 0 < self.calls < 0.0005 else "under 0.1%"
        return f"{self.kind} ({counted(len(self.rows), 'problem')}, {calls} of the calls)"


@dataclass(frozen=True)
class Routing:
    given: ProblemList
    shares: list[Share]
    readers: Mapping[str, ProblemReader] = field(repr=False)

    @property
    def is_workload(self) -> bool:
        """Tells whether a program's calls are listed, of which some may well have no model."""
        return self.given.count_column is not None or is_aiter(self.given.columns)

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(model for share in self.shares for model in share.models))

    @property
    def unserved(self) -> list[Share]:
        return sorted((s for s in self.shares if not s.models), key=lambda share: -share.calls)

    def check_is_clear(self) -> None:
        if share := next((each for each in self.shares if len(each.models) > 1), None):
            which = f" for {share.kind}" if any(share.kind) else ""
            models = some_of(share.models, 20)
            raise WrongCall(f"there are several models{which}; name one with --model: {models}")

    def remarks(self) -> list[str]:
        """Tells of the problems that a model takes in other terms than they are given in."""
        return [
            f"{share.kind} is taken as the same GEMM in column-major terms: call its kernel with A"
            " and B, and m and n, swapped"
            for share in self.shares
            for model in share.models
            if _is_mirrored(share.kind, self.readers[model])
        ]

    def question(self, model: str) -> tuple[list[int], dict[str, list[str]]]:
        """Gives a model's rows, and their columns as it should read them."""
        shares = [share for share in self.shares if model in share.models]
        reader = self.readers[model]
        rows = sorted(row for share in shares for row in share.rows)
        names = {name for share in shares for name in share.filled}
        columns = {n: cells for n, cells in self.given.take(rows).columns.items() if n in names}
        own = {name.lower() for name in reader.domain.names(reader.op)}
        # A kind's columns have served their purpose.
        spare = [*kind_columns(self.given.columns).values()]
        spare += _ONLY_FOR_BLAS if reader.op is GEMM and not reader.is_blas else []
        for name in spare:
            if name.lower() not in own:
                columns.pop(name, None)
        if mirrored := [s.rows for s in shares if _is_mirrored(s.kind, reader)]:
            m, n = (columns[locate(name, columns) or name] for name in "mn")
            for place in np.searchsorted(rows, np.concatenate(mirrored)):
                m[place], n[place] = n[place], m[place]
        return rows, columns


def route(given: ProblemList, readers: Mapping[str, ProblemReader]) -> Routing:
    """Finds the models for each kind of problem. `readers` has a reader for each model's key."""
    counts = np.nan_to_num(given.counts)
    shares = []
    for kind, rows, filled in by_kind(given):
        fits = {key: fit for key, each in readers.items() if (fit := _fit(kind, filled, each))}
        best = [key for key, fit in fits.items() if fit == max(fits.values())]
        shares.append(Share(kind, rows, filled, counts[rows].sum() / (counts.sum() or 1), best))
    return Routing(given, shares, readers)


def _fit(kind: Kind, names: list[str], reader: ProblemReader) -> int:
    """Says how well a model suits a kind: 0 not at all, and best if it is of that op and layout."""
    op_type = reader.key.get("op_type", "")
    takes_batches = op_type == BATCHED or reader.domain.bounds.get("batch_count", (1, 1))[1] > 1
    if kind.op_type == BATCHED and not takes_batches:
        return 0
    fit = 4 if OPS.get(kind.op_type) is reader.op and op_type in OPS else 2
    if op_type == kind.op_type or {op_type, kind.op_type} <= {*_PLAIN_GEMMS}:
        fit = 6
    is_mirrored = _is_mirrored(kind, reader)
    parts = (kind._replace(layout="") if is_mirrored else kind)._asdict()
    try:
        return fit - is_mirrored if reader.can_read(names, parts) else 0
    except PipelineError:
        if fit > 2 or not kind.op_type:
            raise
        return 0  # another op's field that is nearly one of its own is no slip of the keys


def _is_mirrored(kind: Kind, reader: ProblemReader) -> bool:
    """Tells whether the model has this GEMM in column-major terms, where m and n change places."""
    other = kind.layout.translate(str.maketrans("rc", "cr"))
    is_same = kind.layout in LAYOUTS and reader.key.get("layout") == other[1] + other[0] + other[2]
    return reader.op is GEMM and is_same
