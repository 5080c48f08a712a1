"""`export --format aiter`: chooses the table, and hands over to its writer."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.aiter import gemm_picks, moe_picks
from kernel_pipeline.libraries.aiter.keys import table_of
from kernel_pipeline.libraries.aiter.tables import MOE, Table
from kernel_pipeline.libraries.aiter.tuned_table import is_table_of, target_files
from kernel_pipeline.libraries.picks import (
    ModelProblems,
    PicksRequest,
    holds_only_predictions,
    loses_only_predictions,
)
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.values import Value


def can_name(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    return any(writer.can_name(key, kernel, parameters) for writer in (gemm_picks, moe_picks))


def write(request: PicksRequest) -> Export:
    by_table: dict[Table, list[ModelProblems]] = {}
    for model in [model for model in request.models if model.problems] or request.models:
        by_table.setdefault(table_of(model), []).append(model)
    table = _chosen_table(request, by_table)
    others = (model for other, models in by_table.items() if other != table for model in models)
    unanswered = request.unanswered + sum(len(model.problems) for model in others)
    request = replace(request, models=by_table[table], unanswered=unanswered)
    return moe_picks.write(request) if table is MOE else gemm_picks.write(request, table)


def is_replaceable(path: Path, content: str) -> bool:
    return loses_only_predictions(path, content) or holds_only_predictions(path, "aiter")


def _chosen_table(request: PicksRequest, by_table: Mapping[Table, list[ModelProblems]]) -> Table:
    """A server's log has the misses of several tables. A file as `--like` says which is meant."""
    possible = list(by_table)
    if len(possible) > 1 and request.likes and not any(map(Path.is_dir, request.likes)):
        possible = [
            table
            for table in possible
            if all(is_table_of(file, table) for file in target_files(request, table))
        ]
    if len(possible) != 1:
        keys = some_of(model.selector.key for models in by_table.values() for model in models)
        raise PipelineError(
            f"these models are of different tables of AITER: name one with --model: {keys}"
        )
    return possible[0]
