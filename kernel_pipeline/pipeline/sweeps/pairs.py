"""`sweep --pairs`: lists of pairs for someone who measures them by other means."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.libraries.ck.exports import pairs_text
from kernel_pipeline.libraries.workloads import read_workload
from kernel_pipeline.measure.families.user.family import UserFamily
from kernel_pipeline.measure.families.user.file import BUILT_IN, family_paths
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.pipeline.kernels import context_of, read_kernels
from kernel_pipeline.pipeline.sweeps.candidates import (
    is_built_in_kind,
    not_retired,
    plan_family,
    problems_in,
    subsample,
)
from kernel_pipeline.pipeline.sweeps.known import recorded
from kernel_pipeline.pipeline.sweeps.request import SweepPlan, SweepRequest
from kernel_pipeline.pipeline.sweeps.sweep import ChosenPairs
from kernel_pipeline.pipeline.training_inputs import all_inputs
from kernel_pipeline.problems.merging import merge_problems, problem_fields
from kernel_pipeline.problems.synthetic import DRAWN_OPS, synthetic_problems
from kernel_pipeline.problems.tables import parse_problems, read_problem_flags
from kernel_pipeline.runtime.code_hash import revision_in
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import OPS, op_by_columns
from kernel_pipeline.runtime.problems import ANY_VALUES, Domain, describe, plain_fields
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.spellings import KEY_SPELLINGS
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings.frames import columns_of, kernel_table
from kernel_pipeline.timings.toolchains import oldest_first
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.workspace import Workspace


class PairsTable(NamedTuple):
    table: str
    """A CSV that lacks only its times."""
    sidecar: str
    """The YAML that makes the filled-in table a drop."""


def as_json(chosen: Sequence[ChosenPairs]) -> str:
    """Lists each problem's kernels, by model if there are several.

    A built-in GEMM is spelt as CK's driver takes it.
    """
    if len(chosen) > 1:
        by_model = {str(part.plan.key): json.loads(as_json([part])) for part in chosen}
        return json.dumps(by_model, indent=1) + "\n"
    key = chosen[0].plan.key
    named = [(problem, [kernel.name for kernel in kernels]) for problem, kernels in chosen[0].tasks]
    if key.family in BUILT_IN and key.op_type == "gemm_universal":
        return pairs_text((problem.fields, names) for problem, names in named)
    by_problem = {describe(problem.fields, problem.op): names for problem, names in named}
    return json.dumps(by_problem, indent=1) + "\n"


def as_table(chosen: Sequence[ChosenPairs]) -> PairsTable:
    """What all models share goes into the sidecar, and the rest into columns."""
    plans = [part.plan for part in chosen]
    if len({(plan.key.op_type, plan.key.family, plan.key.device) for plan in plans}) > 1:
        keys = some_of(plan.key for plan in plans)
        raise WrongCall(
            f"one table is of one op, family and device; name those with --model: {keys}"
        )
    abouts = {plan.key: plan.key.parts() | {"toolchain": plan.toolchain} for plan in plans}
    words = dict.fromkeys(name for about in abouts.values() for name in about)
    varying = [name for name in words if len({about.get(name) for about in abouts.values()}) > 1]
    pairs = [
        (abouts[part.plan.key], problem, kernel)
        for part in chosen
        for problem, kernels in part.tasks
        for kernel in kernels
    ]
    fields = list(dict.fromkeys(name for _, problem, _ in pairs for name in problem.fields))
    names = dict.fromkeys(name for _, _, kernel in pairs for name in kernel.parameters)
    parameters = [name for name in names if name not in fields]
    rows = (
        [
            kernel.name,
            *(about.get(name) or "" for name in varying),
            *(value_text(problem.fields.get(name, "")) for name in fields),
            *(kernel.parameters.get(name, "") for name in parameters),
            "",
        ]
        for about, problem, kernel in pairs
    )
    sidecar = {name: word for name, word in abouts[plans[0].key].items() if name not in varying} | {
        "problem_columns": fields,
        "kernel_parameters": parameters,
        "absent": plans[0].request.absent,
    }
    table = csv_text(["kernel", *varying, *fields, *parameters, "latency_ms"], rows)
    return PairsTable(table, yaml.safe_dump(sidecar, sort_keys=False))


def plan_any_family(workspace: Workspace, request: SweepRequest, warn: Warn) -> SweepPlan:
    """Plans for a family that need not be buildable here. Its drops say what no file does."""
    family = _user_family(workspace, request)
    if family and not (family.on_host or request.device):
        devices = {key.device for key in _keys_of_drops(workspace, request.key_parts(workspace))}
        if len(devices) == 1:
            request = request.model_copy(update={"device": devices.pop()})
    if request.family in BUILT_IN or (family and (request.config or family.sample(1)[0])):
        plan = plan_family(workspace, request, warn)
    else:
        plan = _plan_from_drops(workspace, request, warn)
    return _with_toolchain(workspace, plan, family)


def _user_family(workspace: Workspace, request: SweepRequest) -> UserFamily | None:
    if str(request.family).lower() not in family_paths(workspace.settings):
        return None
    family = request.target(workspace).family
    return family if isinstance(family, UserFamily) else None


def _with_toolchain(workspace: Workspace, plan: SweepPlan, family: UserFamily | None) -> SweepPlan:
    """Sets the toolchain under which the timings will neither replace earlier ones nor be lost."""
    inputs = all_inputs(workspace).get(str(plan.key))
    toolchains = [drop.toolchain for drop in inputs.drops if drop.valid_rows] if inputs else []
    has_code_hash = not toolchains or any(map(revision_in, toolchains))
    if family and has_code_hash:
        same_code = (name for name in toolchains if revision_in(name) == family.code_hash)
        toolchains = [family.code_hash, *same_code]
    newest = next(reversed(oldest_first(list(filter(None, toolchains)))), None)
    return replace(plan, toolchain=newest, replaces_other_toolchains=bool(family) and has_code_hash)


def _keys_of_drops(workspace: Workspace, parts: dict[str, str]) -> list[ModelKey]:
    ledger = workspace.drops.ledger()
    keys = (ledger.keys[name] for name in ledger.feeding())
    return [key for key in keys if parts.items() <= key.parts().items()]


def _model_key(workspace: Workspace, parts: dict[str, str]) -> ModelKey:
    """Finds the one model key with these parts among the drops', or else makes it."""
    keys = _keys_of_drops(workspace, parts)
    if len(keys) > 1:
        raise WrongCall(f"say which, with --op, --dtype, --device and so on: {some_of(keys, 20)}")
    if not keys and not {"op_type", "device"} <= set(parts):
        raise WrongCall(
            f"no such drops, and no file in assets_config/families, list the {parts['family']}"
            " family's kernels: give --op, --device, --config and --problems"
        )
    return keys[0] if keys else ModelKey(**parts)


def _plan_from_drops(workspace: Workspace, request: SweepRequest, warn: Warn) -> SweepPlan:
    key = _model_key(workspace, request.key_parts(workspace))
    device = Catalog.load(workspace.settings).named(key.device)
    known = recorded(workspace, key, device)
    table = kernel_table(known.kernels)
    names = table.names
    if request.config:
        context = context_of(key.op_type, key.dtype, key.layout, device.arch)
        names = read_kernels(workspace, request.config, context, warn)
    if request.problems or request.problem:
        listed = [row for name in request.problems for row in _problems(known, name, warn)]
        if request.problem and (reader := _reader(known)):
            listed += read_problem_flags(reader, request.problem, warn).field_rows()
        elif request.problem:
            listed += problem_fields(merge_problems([parse_problems(request.problem)]))
        rows = list({frozenset(row.items()): row for row in listed}.values())
    else:
        rows = [plain_fields(row) for row in known.problems.to_dict("records")]
    if not names or not rows:
        raise WrongCall(f"no drop feeds {key} yet, so give --config and --problems")
    kernels = [
        replace(kernel, parameters=table.parameters(row)) if row >= 0 else kernel
        for kernel, row in zip(map(Kernel.named, names), known.find_kernels(names), strict=True)
    ]
    kernels = subsample(not_retired(workspace, kernels), request.limit)
    return SweepPlan(request, key, device, kernels, [ProblemSpec.of(key, row) for row in rows])


def _problems(known: TrainingSet, name: str, warn: Warn) -> list[dict[str, Any]]:
    """Reads a file of problems, or draws a built-in kind."""
    key = known.about.key
    if is_built_in_kind(name) and key.op_type in DRAWN_OPS:
        return list(synthetic_problems(key.op_type, on_host=False, kind=name))
    if reader := _reader(known):
        return list(problems_in(reader, name, warn).field_rows())
    workload = read_workload([Path(name)])
    if workload.errors:
        raise PipelineError(some_of(workload.errors))
    for note in workload.notes:
        warn(note)
    return problem_fields(workload)


def _reader(known: TrainingSet) -> ProblemReader | None:
    """Returns None where nothing but the problems themselves says what the fields are."""
    key = known.about.key
    parts = {part: getattr(key, part) for part in KEY_SPELLINGS}
    if len(known.problems):
        op = op_by_columns(key.op_type, list(known.problems))
        return ProblemReader(Domain.of(columns_of(known.problems), op), op, parts)
    return ProblemReader(ANY_VALUES, OPS[key.op_type], parts) if key.op_type in DRAWN_OPS else None
