"""The kinds of file that commands write, each with a test for an earlier one.

A user's folder has no record of ours, so only a file's content shows that it may be replaced. The
tests for exports are with their writers.
"""

import csv
import io
import re
from collections.abc import Collection
from functools import partial
from itertools import zip_longest
from pathlib import Path

import yaml

from kernel_pipeline.common import streams
from kernel_pipeline.common.config import read_mapping
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.runtime.files import FileKind, Guard

_TIME = re.compile(r"(^|_)([munµμ]s|[gt]?flops|times?|latency|runtime|duration|measured)($|_)")
_FRACTION = re.compile(r" *[0-9]*[.,][0-9]+([eE][+-]?[0-9]+)? *| *[0-9.,]+ ?[munµμ]?s *")
_UNNAMED = " "


def _is_report(path: Path) -> bool:
    return '<meta name="generator" content="kernel-pipeline">' in streams.head(path)


def _is_plot(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb"(?s)\x89PNG.*Software\0kernel-pipeline", file.read(200)))


def write_picture(path: Path, image: bytes, guard: Guard) -> None:
    if path.suffix.lower() != ".png":
        raise WrongCall(f"{path}: the picture is a PNG, so its name must end in .png")
    guard.write(path, image, PICTURE)


def _is_normalized(path: Path) -> bool:
    import pyarrow.parquet as pq

    from kernel_pipeline.timings.measurements import METADATA_KEY

    return METADATA_KEY in (pq.read_metadata(path).metadata or ())


def _is_pairs(path: Path) -> bool:
    from kernel_pipeline.libraries.ck.exports import is_pairs

    return is_pairs(path)


def plan_sidecar_kind(new: str) -> FileKind:
    """Describes the sidecar of pairs to time. A person may have added what `new` lacks."""

    def is_replaceable(path: Path) -> bool:
        old, planned = read_mapping(path), yaml.safe_load(new)
        loses_nothing = all(planned.get(key) is not None for key, value in old.items() if value)
        return loses_nothing and (
            "absent" in old or {"problem_columns", "kernel_parameters"} <= old.keys()
        )

    return FileKind("sidecar", is_replaceable)


def _table_kind(name: str, required: Collection[str], new: str, computed: str = "") -> FileKind:
    """Describes a CSV that always has the `required` columns, and is about to become `new`.

    A person may have typed times into it, in any column whose name the pattern `computed` lacks.
    """

    def is_replaceable(path: Path) -> bool:
        if not set(required) <= set(streams.head(path).partition("\n")[0].split(",")):
            return False
        old, written = _columns(streams.read_text(path)), _columns(new)
        names, last = list(old), next(reversed(written))
        added = names[names.index(last) + 1 :] if last in old else []
        return not any(
            _would_lose_times(column, cells, written.get(column, set()), is_added=column in added)
            for column, cells in old.items()
            if not re.fullmatch(computed, column)
        )

    return FileKind(name, is_replaceable)


def _would_lose_times(name: str, old: set[str], new: set[str], *, is_added: bool) -> bool:
    if name == _UNNAMED or _TIME.search(plain(name)):
        return bool(old - new)
    return not new and any(is_added or _FRACTION.fullmatch(cell) for cell in old)


def _columns(text: str) -> dict[str, set[str]]:
    """Returns each column's filled cells."""
    try:
        header, *rows = csv.reader(io.StringIO(text))
    except csv.Error as error:
        raise ValueError(error) from None
    columns: dict[str, set[str]] = {}
    for name, *cells in zip_longest(header, *rows, fillvalue=""):
        columns.setdefault(name or _UNNAMED, set()).update(filter(None, cells))
    return columns


PICKS = partial(
    _table_kind,
    "list of picks",
    ("rank", "kernel", "predicted_ms"),
    computed="predicted_.*|explanation|model",
)
SCORES = partial(
    _table_kind,
    "table of scores",
    ("weight", "oracle", "oracle ms"),
    computed=r"weight|(version|model|of model|baseline|header|oracle)( .*)?",
)
BEST_TIMES = partial(
    _table_kind,
    "comparison",
    ("model", "old kernel", "new kernel", "ratio"),
    computed="model|calls|ratio|(old|new) (kernel|ms)",
)
WORKLOAD = partial(
    _table_kind,
    "workload",
    ("op_type", "variant", "dtype", "layout"),
    computed=".*count|predicted_.*",
)
PAIRS_TO_TIME = partial(_table_kind, "list of pairs to time", ("kernel", "latency_ms"))
METRICS_TABLE = partial(
    _table_kind, "table of metrics", ("file", "model", "num_cus", "occupancy"), computed=".*"
)
PAIRS = FileKind("list of pairs", _is_pairs)
PICTURE = FileKind("picture", _is_plot)
NORMALIZED = FileKind("normalized table", _is_normalized)
REPORT = FileKind("report", _is_report)
