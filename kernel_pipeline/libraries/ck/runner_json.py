"""The JSON of tile_engine's benchmark runner."""

import re
from typing import Any

import msgspec

from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.common.text import counted
from kernel_pipeline.libraries.ck.tile_engine import _flat_record, _frame_of, _with_roles
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar


class _RunnerReport(msgspec.Struct):
    kernel_results: list[dict[str, Any]]
    best_kernels_by_problem: Any = None


def _recognises_runner_json(head: str, source: Sidecar) -> bool:
    marks = r'"(kernel_results|benchmark_metadata|best_kernels_by_problem|config_id)"\s*:'
    return head.lstrip().startswith(("{", "[")) and bool(re.search(marks, head))


def _read_runner_json(request: ReadRequest) -> list[RawTable]:
    document = read_json(request.path, _RunnerReport | list[dict[str, Any]])
    report = _RunnerReport(document) if isinstance(document, list) else document
    records = [_flat_record(record) for record in report.kernel_results]
    if winners := _lone_winners(report, records):
        request.warn(
            f"the file is incomplete: {counted(len(winners), 'winner', 'stands')} only under"
            " best_kernels_by_problem, and rivals may be missing too"
        )
    if not records + winners:
        return []
    return [_with_roles(RawTable(_frame_of(records + winners), latency_step_ms=0.01), request)]


def _lone_winners(report: _RunnerReport, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Gives the summary's records that repeat none of the results."""

    def trial(record: dict[str, Any]) -> str:
        return str([record.get(name) for name in ("kernel_name", *"mnk", "split_k")])

    best = report.best_kernels_by_problem
    listed = best.values() if isinstance(best, dict) else ()
    winners = [
        _flat_record(each) for each in listed if isinstance(each, dict) and "problem" in each
    ]
    seen = set(map(trial, records))
    return [winner for winner in winners if trial(winner) not in seen]
