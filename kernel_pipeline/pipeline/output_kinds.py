"""Knows each command's earlier output by its content. Only that may be replaced unasked."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection
from functools import partial
from itertools import zip_longest
from pathlib import Path

import yaml

from kernel_pipeline.common import streams
from kernel_pipeline.common.config import read_mapping
from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.files import FileKind
from kernel_pipeline.runtime.model_file import MODEL_KIND

_TIME = re.compile(r"(^|_)([munµμ]s|[gt]?flops|times?|latency|runtime|duration|measured)($|_)")
_FRACTION = re.compile(r" *[0-9]*[.,][0-9]+([eE][+-]?[0-9]+)? *| *[0-9.,]+ ?[munµμ]?s *")
_UNNAMED = " "
_TUNABLEOP_LINE = r"Validator,.*|\w+TunableOp_\w+,\w+,[\w-]+"
_ROCMLIR_LINE = r"[^\t]+\t[^\t]+\t(\w+:)?(v[0-9]+:)?[0-9,-]+"


def _opens_with(pattern: str, path: Path) -> bool:
    return bool(re.match(pattern, streams.head(path)))


def _has_only_lines(pattern: str, path: Path) -> bool:
    lines = streams.read_text(path).splitlines()
    return all(re.fullmatch(pattern, line) for line in lines if line)


def _is_plot(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb"(?s)\x89PNG.*Software\0Matplotlib", file.read(200)))


def _is_normalized(path: Path) -> bool:
    import pyarrow.parquet as pq

    from kernel_pipeline.timings.measurements import METADATA_KEY

    return METADATA_KEY in (pq.read_metadata(path).metadata or ())


def _is_pairs(path: Path) -> bool:
    found = read_json(path, dict[str, list[str]])
    return all(re.fullmatch(r"[0-9]+(x[0-9]+)+|.*=.*", problem) for problem in found)


def plan_sidecar_kind(new: str) -> FileKind:
    """Describes the sidecar of pairs to time. A person may have added what `new` lacks."""

    def is_own(path: Path) -> bool:
        old, said = read_mapping(path), yaml.safe_load(new)
        is_kept = all(said.get(key) is not None for key, value in old.items() if value)
        return is_kept and {"problem_columns", "kernel_parameters"} <= old.keys()

    return FileKind("sidecar", is_own)


def _holds_only_predictions(form: str, path: Path) -> bool:
    """Looks at a library's table, to which the library itself may have added rows."""
    from kernel_pipeline.libraries.readers import read_raw
    from kernel_pipeline.timings.predicted import are_predicted
    from kernel_pipeline.timings.raw import Request
    from kernel_pipeline.timings.sidecar import Sidecar

    # Not normalized, since that would refuse the timings of a device that is not listed.
    name, tables = read_raw(Request(path, path.name, Sidecar(), lambda _: None))
    times = (table.rows["latency_ms"].to_numpy(float) for table in tables)
    return form in name.lower() and all(are_predicted(each).all() for each in times)


def _is_vllm_export(path: Path) -> bool:
    """Only its layout tells it from a file of vLLM's tuner."""
    from kernel_pipeline.libraries.vllm.picks import laid_out

    text = streams.read_text(path)
    body = json.loads(text)
    is_by_size = isinstance(body, dict) and any(map(str.isdigit, body))
    return is_by_size and text.splitlines() == laid_out(body).splitlines()


def table_kind(name: str, marks: Collection[str], new: str, own: str = "") -> FileKind:
    """Describes a CSV that always has the columns `marks`, and is about to become `new`.

    A person may have typed times into it, in any column whose name the pattern `own` lacks.
    """

    def is_own(path: Path) -> bool:
        if not set(marks) <= set(streams.head(path).partition("\n")[0].split(",")):
            return False
        old, kept = _columns(streams.read_text(path)), _columns(new)
        names, last = list(old), next(reversed(kept))
        added = names[names.index(last) + 1 :] if last in old else []
        return not any(
            _would_lose_times(column, cells, kept.get(column, set()), is_added=column in added)
            for column, cells in old.items()
            if not re.fullmatch(own, column)
        )

    return FileKind(name, is_own)


def _would_lose_times(name: str, old: set[str], new: set[str], *, is_added: bool) -> bool:
    if name == _UNNAMED or _TIME.search(plain(name)):
        return bool(old - new)
    return not new and any(is_added or _FRACTION.fullmatch(cell) for cell in old)


def _columns(text: str) -> dict[str, set[str]]:
    """Gives each column's filled cells."""
    try:
        header, *rows = csv.reader(io.StringIO(text))
    except csv.Error as error:
        raise ValueError(error) from None
    found: dict[str, set[str]] = {}
    for name, *cells in zip_longest(header, *rows, fillvalue=""):
        found.setdefault(name or _UNNAMED, set()).update(filter(None, cells))
    return found


PICKS = partial(
    table_kind,
    "list of picks",
    ("rank", "kernel", "predicted_ms"),
    own="predicted_.*|explanation|model",
)
SCORES = partial(
    table_kind,
    "table of scores",
    ("weight", "oracle", "oracle ms"),
    own=r"weight|(version|baseline|header|oracle)( .*)?",
)
WORKLOAD = partial(table_kind, "workload", ("op_type", "variant", "dtype", "layout"), own=".*count")
PAIRS_TO_TIME = partial(table_kind, "list of pairs to time", ("kernel", "latency_ms"))
METRICS_TABLE = partial(
    table_kind, "table of metrics", ("file", "model", "num_cus", "occupancy"), own=".*"
)
PAIRS = FileKind("list of pairs", _is_pairs)
PICTURE = FileKind("picture", _is_plot)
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


def export_kind(form: str, new: str | bytes = "") -> FileKind | None:
    """Gives None for a format that is a folder, whose writer knows its own files.

    An export that carries measured rows over may replace a file whose rows are all in `new`.
    """

    def is_own(path: Path) -> bool:
        if isinstance(new, str) and form in ("aiter", "miopen"):
            from kernel_pipeline.libraries.miopen.picks import SCRIPT_OPENING
            from kernel_pipeline.timings.predicted import MARK

            old = streams.read_text(path)
            lost = set(old.splitlines()) - set(new.splitlines())
            if all(MARK in line for line in lost) or old.startswith(SCRIPT_OPENING):
                return True
        return _OWN_EXPORTS[form](path)

    return FileKind(f"{form} export", is_own) if form in _OWN_EXPORTS else None
