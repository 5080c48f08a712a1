"""The JSON of tile_engine's benchmark runner."""

import re
from typing import Any

import msgspec

from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.common.text import counted
from kernel_pipeline.libraries.ck.tile_engine import finish, flat_record, frame_of
from kernel_pipeline.timings.raw import RawTable, Request
from kernel_pipeline.timings.sidecar import Sidecar


class _Report(msgspec.Struct):
    kernel_results: list[dict[str, Any]]
    best_kernels_by_problem: Any = None


def recognises(head: str, source: Sidecar) -> bool:
    marks = r'"(kernel_results|benchmark_metadata|best_kernels_by_problem|config_id)"\s*:'
    return head.lstrip().startswith(("{", "[")) and bool(re.search(marks, head))


def read(request: Request) -> list[RawTable]:
    document = read_json(request.path, _Report | list[dict[str, Any]])
    report = _Report(document) if isinstance(document, list) else document
    records = [flat_record(record) for record in report.kernel_results]
    if winners := _lone_winners(report, records):
        request.warn(
            f"the file is incomplete: {counted(len(winners), 'winner', 'stands')} only under"
            " best_kernels_by_problem, and rivals may be missing too"
        )
    if not records + winners:
        return []
    return [finish(RawTable(frame_of(records + winners), latency_step_ms=0.01), request)]


def _lone_winners(report: _Report, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Gives the summary's records that repeat none of the results."""

    def trial(record: dict[str, Any]) -> str:
        return str([record.get(name) for name in ("kernel_name", *"mnk", "split_k")])

    best = report.best_kernels_by_problem
    listed = best.values() if isinstance(best, dict) else ()
    winners = [flat_record(each) for each in listed if isinstance(each, dict) and "problem" in each]
    seen = set(map(trial, records))
    return [winner for winner in winners if trial(winner) not in seen]
