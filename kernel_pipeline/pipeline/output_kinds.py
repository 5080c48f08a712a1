"""Knows each command's earlier output by its content. Only that may be replaced unasked."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection
from functools import partial
from itertools import zip_longest
from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.common.config import read_mapping
from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.files import FileKind
from kernel_pipeline.runtime.model_file import MODEL_KIND

_TIME = re.compile(r"(^|_)([munµμ]s|[gt]?flops|times?|latency|runtime|duration|measured)($|_)")
_FRACTION = re.compile(r" *[0-9]*[.,][0-9]+([eE][+-]?[0-9]+)? *")
_TUNABLEOP_LINE = r"Validator,.*|\w+TunableOp_\w+,\w+,[\w-]+"
_ROCMLIR_LINE = r"[^\t]+\t[^\t]+\t(\w+:)?(v[0-9]+:)?[0-9,-]+"


def _opens_with(pattern: str, path: Path) -> bool:
    return bool(re.match(pattern, streams.head(path)))


def _has_only_lines(pattern: str, path: Path) -> bool:
    lines = streams.read_text(path).splitlines()
    return all(re.fullmatch(pattern, line) for line in lines if line)


def _is_png(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x89PNG"


def _is_normalized(path: Path) -> bool:
    import pyarrow.parquet as pq

    from kernel_pipeline.data.measurements import METADATA_KEY

    return METADATA_KEY in (pq.read_metadata(path).metadata or ())


def _is_pairs(path: Path) -> bool:
    found = read_json(path, dict[str, list[str]])
    return all(re.fullmatch(r"[0-9]+(x[0-9]+)+|.*=.*", problem) for problem in found)


def _is_plan_sidecar(path: Path) -> bool:
    return {"problem_columns", "kernel_parameters"} <= read_mapping(path).keys()


def _holds_only_predictions(form: str, path: Path) -> bool:
    """Looks at a library's table, to which the library itself may have added rows."""
    from kernel_pipeline.data.predicted import are_predicted
    from kernel_pipeline.data.source import Source
    from kernel_pipeline.ingest.formats import read_raw
    from kernel_pipeline.ingest.raw import Request

    # Not normalized, since that would refuse the timings of a device that is not listed.
    name, tables = read_raw(Request(path, path.name, Source(), lambda _: None))
    times = (table.rows["latency_ms"].to_numpy(float) for table in tables)
    return form in name.lower() and all(are_predicted(each).all() for each in times)


def _is_vllm_export(path: Path) -> bool:
    """Only its layout tells it from a file of vLLM's tuner."""
    from kernel_pipeline.export.picks.vllm import laid_out

    text = streams.read_text(path)
    body = json.loads(text)
    is_by_size = isinstance(body, dict) and any(map(str.isdigit, body))
    return is_by_size and text.splitlines() == laid_out(body).splitlines()


def table_kind(name: str, marks: Collection[str], new: str, own: str = "") -> FileKind:
    """Describes a CSV that always has the columns `marks`, and is about to become `new`.

    A person may have typed times into it: in a column that `new` lacks or leaves empty, and whose
    name is not one that the pattern `own` allows for.
    """

    def is_own(path: Path) -> bool:
        header = streams.head(path).partition("\n")[0].split(",")
        if not set(marks) <= set(header):
            return False
        lost = _columns_of_times(streams.read_text(path)) - _columns_of_times(new)
        return all(re.fullmatch(own, column) for column in lost)

    return FileKind(name, is_own)


def _columns_of_times(text: str) -> set[str]:
    """Names the columns that hold fractions, or that are named for a time and hold anything."""
    try:
        header, *rows = csv.reader(io.StringIO(text))
    except csv.Error as error:
        raise ValueError(error) from None
    found = set()
    for name, *cells in zip_longest(header, *rows, fillvalue=""):
        is_named = not name or _TIME.search(plain(name))
        if any(cells) if is_named else any(map(_FRACTION.fullmatch, cells)):
            found.add(name or "unnamed")
    return found


PICKS = partial(table_kind, "list of picks", ("rank", "kernel", "predicted_ms"), own="predicted_.*")
SCORES = partial(
    table_kind,
    "table of scores",
    ("weight", "oracle", "oracle ms"),
    own=r"weight|(version .*|baseline|header) ms",
)
WORKLOAD = partial(table_kind, "workload", ("op_type", "variant", "dtype", "layout"), own=".*count")
PAIRS_TO_TIME = partial(table_kind, "list of pairs to time", ("kernel", "latency_ms"))
METRICS_TABLE = partial(
    table_kind, "table of metrics", ("file", "model", "num_cus", "occupancy"), own=".*"
)
PAIRS = FileKind("list of pairs", _is_pairs)
PLAN_SIDECAR = FileKind("sidecar", _is_plan_sidecar)
PICTURE = FileKind("picture", _is_png)
NORMALIZED = FileKind("normalized table", _is_normalized)
REPORT = FileKind(
    "report", partial(_opens_with, r"(?is)\s*<!doctype html>.{,1000}<title>Kernel selection report")
)
_OWN_EXPORTS: dict[str, Callable[[Path], bool]] = {
    "cpp": partial(_opens_with, "// A kernel selector, generated by kernel-pipeline"),
    "model": MODEL_KIND.is_own,
    "decl": partial(_opens_with, "// Note: CK's builder reads one source file"),
    "kernel-set": partial(_opens_with, r'\{\s*"kernel_set_name": ".*",\s*"_model":'),
    "pairs": _is_pairs,
    "json": partial(_opens_with, r'\{\s*"made_by": "kernel-pipeline"'),
    "vllm": _is_vllm_export,
    "tunableop": partial(_has_only_lines, _TUNABLEOP_LINE),
    "rocmlir": partial(_has_only_lines, _ROCMLIR_LINE),
    **{form: partial(_holds_only_predictions, form) for form in ("miopen", "aiter", "hipblaslt")},
}


def export_kind(form: str) -> FileKind | None:
    """Gives None for a format that is a folder, whose writer knows its own files."""
    return FileKind(f"{form} export", _OWN_EXPORTS[form]) if form in _OWN_EXPORTS else None
