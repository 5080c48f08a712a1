"""Picks for AITER's fused-MoE table.

A kernel is a whole row as the tuner timed it: both stages, `block_m` and the other choices. What
one needs of a layer is not known, so it is written only for a layer that it has run.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.aiter.keys import TOKEN_TIERS, Row, key_cells, padded_tokens
from kernel_pipeline.libraries.aiter.tables import MOE, MOE_OP
from kernel_pipeline.libraries.aiter.tuned_table import (
    ALREADY_SERVED,
    Key,
    TunedTable,
    outranks,
    read_target,
    takes_bf16,
)
from kernel_pipeline.libraries.picks import (
    ModelProblems,
    PicksRequest,
    RankedKernel,
    RankedProblem,
    Tally,
    ranked_problems,
)
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names.aiter import STAGE_JOINT
from kernel_pipeline.runtime.names.base import split_settings
from kernel_pipeline.runtime.problems import plain_fields
from kernel_pipeline.runtime.values import Value
from kernel_pipeline.timings.predicted_time_marker import predicted_text

_HEADER = (
    *("gfx", "cu_num", *MOE.columns, "block_m", "ksplit", "us1", "kernelName1", "err1"),
    *("us2", "kernelName2", "err2", "us", "run_1stage", "xbf16", "flat", "tflops", "bw"),
)
_CHOICES = ("block_m", "ksplit", "run_1stage", "xbf16", "flat")
_SWITCHES = ("use_g1u1", "doweight_stage1", "run_1stage")
Layer = frozenset[tuple[str, Any]]
"""A problem's fields, but for its count of tokens."""


def can_name(key: ModelKey, kernel: str, _parameters: Mapping[str, Value]) -> bool:
    """Rules out a stage that was timed alone, and the grouped MoE's kernels."""
    name, settings = split_settings(kernel)
    is_whole = (STAGE_JOINT in name) != bool(settings.get("run_1stage"))
    is_plain = "block_m" in settings and settings.keys() <= {*_CHOICES}
    return key.op_type == MOE_OP and is_whole and is_plain


def write(request: PicksRequest) -> Export:
    request = replace(request, models=[_with_padded_tokens(model) for model in request.models])
    tally = Tally(request.unanswered)
    table = read_target(request, MOE, _HEADER)
    histories = {model.selector.key: _RunHistory(model) for model in request.models}
    serving = {_dispatch_key(table, row): row for row in reversed(table.looked_up)}
    measured = {table.key(row): row for row in reversed(table.measured)}
    switch_words = _switch_words(table)
    rows = []
    for problem in _one_for_each_row(ranked_problems(request, tally, can_name, None), table, tally):
        cells = key_cells(problem)
        shipped = serving.get(_dispatch_key(table, cells))
        if shipped and table.key(shipped) != table.key(cells):
            tally.leave_out(problem.place, "AITER takes the row of another activation for it")
            continue
        history = histories[problem.model.selector.key]
        picks = problem.with_measured_times().ranked
        fitting = (pick for pick in picks if _fits(table, _kernel_cells(pick)))
        if not (pick := next((p for p in fitting if history.is_sure(problem, p.kernel)), None)):
            tally.leave_out(problem.place, "no kernel is sure to run its layer on so many tokens")
            continue
        row = cells | _kernel_cells(pick) | _time_cells(problem, pick)
        chosen = replace(problem, ranked=[pick, *(other for other in picks if other != pick)])
        rival = measured.get(table.key(row))
        stays = rival and outranks(rival, chosen, _kernel_cells, tally)
        if stays or table.is_elsewhere(row):
            tally.leave_out(problem.place, ALREADY_SERVED)
        else:
            rows.append(row | {name: bool(row[name]) for name in switch_words})
            tally.written.append(replace(problem, ranked=[pick]))
    return table.export(rows, tally)


def _with_padded_tokens(model: ModelProblems) -> ModelProblems:
    """Moves each problem to the count of tokens whose row will serve it."""
    fields = model.problems.fields
    padded = fields | {"token": padded_tokens(fields["token"])}
    return replace(model, problems=replace(model.problems, fields=padded))


def _dispatch_key(table: TunedTable, row: Row) -> Key:
    """AITER takes the first row that matches in all but the activation.

    It does try the activation first, but as an enum, which equals no text of a table.
    """
    return table.key(row | {"act_type": ""})


def _one_for_each_row(
    problems: Iterable[RankedProblem], table: TunedTable, tally: Tally
) -> list[RankedProblem]:
    """Leaves out the layers that one row would serve, as its kernels are built for only one."""
    by_key: dict[Key, dict[Layer, RankedProblem]] = {}
    for problem in problems:
        if "stage" in problem.fields:
            tally.leave_out(problem.place, "it is one stage of a layer")
        else:
            layers = by_key.setdefault(_dispatch_key(table, key_cells(problem)), {})
            layers.setdefault(_layer(problem.fields), problem)
    alone: list[RankedProblem] = []
    for layers in by_key.values():
        if len(layers) == 1:
            alone += layers.values()
            continue
        for problem in layers.values():
            tally.leave_out(problem.place, "AITER would take its row for another layer too")
    return alone


def _layer(fields: Mapping[str, Any]) -> Layer:
    return frozenset(item for item in fields.items() if item[0] != "token")


class _RunHistory:
    """The counts of tokens on which each kernel ran a layer correctly, and on which it did not."""

    def __init__(self, model: ModelProblems) -> None:
        data = model.timings
        problems = [plain_fields(row) for row in data.problems.to_dict("records")]
        layers = [_layer(fields) for fields in problems]
        self._works: dict[tuple[Layer, str], dict[int, bool]] = {}
        names = data.kernels.index[data.kernel]
        for at, name, works in zip(data.problem.tolist(), names, data.works.tolist(), strict=True):
            self._works.setdefault((layers[at], name), {})[problems[at]["token"]] = works

    def is_sure(self, problem: RankedProblem, kernel: str) -> bool:
        """Returns whether the kernel will run each count of tokens that the row serves."""
        token = problem.fields["token"]
        works = self._works.get((_layer(problem.fields), kernel), {})
        is_open_ended = token >= TOKEN_TIERS[0]  # such a row also serves larger counts
        if works.get(token):
            served = (at for at in works if token // 2 < at and (at <= token or is_open_ended))
            return all(works[at] for at in served)
        return not is_open_ended and all(works.values()) and max(works, default=0) > token


def _kernel_cells(pick: RankedKernel) -> Row:
    name, settings = split_settings(pick.kernel)
    first, _, second = name.partition(STAGE_JOINT)
    cells: Row = {"kernelName1": first, "kernelName2": second, **dict.fromkeys(_CHOICES, 0)}
    return cells | {"xbf16": int(takes_bf16(first))} | settings


def _fits(table: TunedTable, cells: Row) -> bool:
    # Without the column, AITER tells `xbf16` from the name.
    is_in_name = cells["xbf16"] == takes_bf16(str(cells["kernelName1"]))
    return table.can_hold(cells | {"xbf16": int(not is_in_name)})


def _time_cells(problem: RankedProblem, pick: RankedKernel) -> Row:
    """Leaves each stage's time and error empty, which marks the row as an export's too."""
    fields = problem.fields
    products = 3 if fields["use_g1u1"] else 2
    flops = (
        2 * products * fields["token"] * fields["topk"] * fields["model_dim"] * fields["inter_dim"]
    )
    us = predicted_text(pick.ms * 1e3, was_timed=problem.was_timed(pick.kernel))
    return {"us": us, "tflops": round(flops / pick.ms / 1e9, 2)}


def _switch_words(table: TunedTable) -> list[str]:
    """Lists the columns of True and False. A 1 among those would make pandas read all as text."""
    return [
        name
        for name in _SWITCHES
        if any(str(row[name]).strip().lower() in ("true", "false") for row in table.rows)
    ]
