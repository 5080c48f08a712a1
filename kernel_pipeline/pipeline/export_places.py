"""Decides where a library's files go, and keeps them from destroying what is there."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.data.predicted import are_predicted
from kernel_pipeline.data.source import Source
from kernel_pipeline.export.exporter import Export
from kernel_pipeline.export.picks import vllm
from kernel_pipeline.ingest.formats import read_raw
from kernel_pipeline.ingest.raw import RawTable, Request
from kernel_pipeline.runtime.errors import PipelineError, some_of

# A winner with its time, as TunableOp and rocMLIR write one. Ours have none.
_TUNED_ROW = re.compile(r"TunableOp_\w+,\w+,[\w-]+,[0-9]|\t(\w+:)?v[0-9]:\S+\t[0-9]")


def placed(made: Export, files: dict[str, str], output: Path) -> dict[Path, str]:
    """Puts files that a library finds by their name into the folder, if `output` is one."""
    is_new_folder = output.suffix in ("", ".d") and not output.exists() and str(output) != "-"
    if output.is_dir() or is_new_folder:
        made.summary += f"; in {some_of(files)}"
        return {output / name: text for name, text in files.items()}
    if len(files) > 1:
        raise PipelineError(
            f"these picks take several files, so --output must be a folder: {some_of(files)}"
        )
    ((name, text),) = files.items()
    if output.name != name:
        made.warnings.append(f"the library finds this file only under the name {name}")
    return {output: text}


def check_nothing_is_lost(path: Path, inputs: Iterable[Path]) -> None:
    """Raises if the path holds an input, or what a library measured."""
    if path.is_file() and (any(map(path.samefile, inputs)) or _is_measured(path)):
        raise PipelineError(
            f"{path} is an input, or holds measured timings or tuned picks, and would be lost:"
            " write to another place, or pass --force"
        )


def _is_measured(path: Path) -> bool:
    with suppress(PipelineError):
        if _TUNED_ROW.search(streams.head(path)) or vllm.is_tuned_elsewhere(path):
            return True
        # Not normalized, since that would refuse the timings of a device that is not listed.
        _, tables = read_raw(Request(path, path.name, Source(), lambda _: None))
        return any(map(_has_measured_row, tables))
    return False


def _has_measured_row(table: RawTable) -> bool:
    figures = table.rows["latency_ms" if "latency_ms" in table.rows else "tflops"].to_numpy(float)
    return bool(((figures > 0) & ~are_predicted(figures)).any())
