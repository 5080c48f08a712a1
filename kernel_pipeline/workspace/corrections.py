"""Finds the drops that a later file corrects. Such a drop stays in the inbox, and no longer counts.

Timings never repeat to the last digit. So a file of the same name and device that repeats most of
an earlier one's rows is no further measurement, but another version of it.
"""

from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.workspace.ledger import Ledger
from kernel_pipeline.workspace.workspace import Workspace


def note_repeats(workspace: Workspace, ledger: Ledger, new: Collection[str]) -> None:
    """Records which of the `new` drops and their namesakes repeat most of another's rows."""
    namesakes: dict[str, list[str]] = {}
    for drop, result in ledger.active().items():
        if result.status == "ingested":
            namesakes.setdefault(PurePosixPath(result.name).name, []).append(drop)
    for drops in namesakes.values():
        fresh = [place for place, drop in enumerate(drops) if drop in new]
        if len(drops) < 2 or not fresh:
            continue
        from scipy import sparse  # a slow import, which most ingests do without

        hashes = [_row_hashes(workspace, ledger, drop) for drop in drops]
        sizes = np.array([len(rows) for rows in hashes])
        codes, distinct = pd.factorize(np.concatenate(hashes))
        starts = np.append(0, np.cumsum(sizes))
        incidence = sparse.csr_array(
            (np.ones(len(codes)), codes, starts), (len(drops), len(distinct))
        )
        shared = (incidence[fresh] @ incidence.T).tocoo()
        for first, second, count in zip(
            np.array(fresh)[shared.row], shared.col, shared.data, strict=True
        ):
            for later, earlier in ((first, second), (second, first)):
                result = ledger.drops[drops[later]]
                if later != earlier and 2 * count > sizes[earlier]:
                    result.repeats = sorted({*result.repeats, drops[earlier]})


def timings_of(workspace: Workspace, ledger: Ledger, drop: str) -> np.ndarray:
    """Returns a drop's valid timings alone, which stay the same under any label."""
    tables = _valid_rows(workspace, ledger, drop)
    return np.concatenate([np.empty(0, np.float32), *(rows["latency_ms"] for rows in tables)])


def _row_hashes(workspace: Workspace, ledger: Ledger, drop: str) -> np.ndarray:
    """Hashes each timing with its model key, kernel and problem."""
    tables = _valid_rows(workspace, ledger, drop)
    hashes = (pd.util.hash_pandas_object(rows, index=False) for rows in tables)
    return np.unique(np.concatenate([np.empty(0, np.uint64), *hashes]))


def _valid_rows(workspace: Workspace, ledger: Ledger, drop: str) -> Iterator[pd.DataFrame]:
    for key in ledger.drops[drop].valid_rows:
        names = ("kernel_name", "is_valid", "latency_ms", "tflops")
        try:
            table = Normalized.read(workspace.drops.table_path(key, drop), names)
        except (OSError, ValueError):  # it is made again, and is then compared as a new one
            continue
        valid = table.rows[table.rows["is_valid"].to_numpy(bool)]
        rows = valid[["kernel_name", *sorted(table.problem_columns)]]
        # A spreadsheet may round away the last bits.
        speed = valid["latency_ms"].fillna(valid["tflops"]).astype(np.float32)
        yield rows.assign(latency_ms=speed, model_key=key)
