"""Lists the pairs that teach most, for someone who measures them by other means."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.libraries.ck.pairs import pairs_text
from kernel_pipeline.measure.families.own.family import OwnFamily
from kernel_pipeline.measure.families.own.file import BUILT_IN, family_paths
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Task
from kernel_pipeline.pipeline.inputs import all_inputs
from kernel_pipeline.pipeline.kernel_lists import context_of, read_kernels
from kernel_pipeline.pipeline.sweeps import spec
from kernel_pipeline.pipeline.sweeps.budget import recorded, search_space
from kernel_pipeline.pipeline.sweeps.spec import Pool
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.problems.merging import read_workload
from kernel_pipeline.problems.synthetic import DRAWN_OPS, synthetic_problems
from kernel_pipeline.runtime.domain import ANY_VALUES, Domain
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import OPS, shape_for
from kernel_pipeline.runtime.ops.conv import canonical_direction
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype
from kernel_pipeline.runtime.problems import describe, plain_fields
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.sources import stamp_in
from kernel_pipeline.runtime.spellings import KEY_SPELLINGS
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings.frames import columns_of, kernel_table
from kernel_pipeline.timings.toolchains import oldest_first
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.drop_index import read_drop_index
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class Plan:
    key: ModelKey
    tasks: list[Task]
    toolchain: str | None
    """Under which the timings will join the earlier ones, and neither replace them nor be lost."""
    is_shortlist: bool = False


def plan_pairs(
    workspace: Workspace,
    budget: int,
    family: str,
    *parts: str | None,
    source: str | None,
    **flags: Any,
) -> Plan:
    """Takes the arguments of `plan_sweep`, for any family. Its drops say what its file does not."""
    if own := _own_family(workspace, family, parts):
        devices = {
            key.device for key in _keys(workspace, key_parts(workspace, family, parts, None))
        }
        if len(devices) == 1 and not own.on_host:
            flags["device"] = flags["device"] or devices.pop()
    if family in BUILT_IN or (own and (flags["config"] or own.sample(1)[0])):
        pool = spec.plan_sweep(workspace, family, *parts, **flags).pool
    else:
        key = _key(workspace, key_parts(workspace, family, parts, flags.pop("device")))
        pool = _pool_of_drops(workspace, key, **flags)
    inputs = all_inputs(workspace).get(str(pool.key))
    known = [drop.toolchain for drop in (inputs.drops if inputs else ()) if drop.valid_rows]
    is_swept = own and (not known or any(map(stamp_in, known)))
    if own and is_swept:
        known = [own.stamp, *(each for each in known if stamp_in(each) == own.stamp)]
    toolchain = next(reversed(oldest_first(list(filter(None, known)))), None)
    space = search_space(workspace, pool, toolchain if is_swept else None, source)
    return Plan(pool.key, space.next_tasks(budget, {}), toolchain)


def as_json(plan: Plan) -> str:
    """Lists each problem's kernels. A built-in GEMM is spelt as CK's driver takes it."""
    named = [(problem, [kernel.name for kernel in kernels]) for problem, kernels in plan.tasks]
    if plan.key.family in BUILT_IN and plan.key.op_type == "gemm_universal":
        return pairs_text((problem.fields, names) for problem, names in named)
    return json.dumps({describe(p.fields, p.op): names for p, names in named}, indent=1) + "\n"


def as_table(plan: Plan) -> tuple[str, str]:
    """Gives a CSV that lacks only its times, and the sidecar that makes it a drop."""
    pairs = [(problem, kernel) for problem, kernels in plan.tasks for kernel in kernels]
    fields = list(dict.fromkeys(name for problem, _ in pairs for name in problem.fields))
    parameters = list(dict.fromkeys(n for _, k in pairs for n in k.parameters if n not in fields))
    rows = (
        [
            kernel.name,
            *(value_text(problem.fields.get(name, "")) for name in fields),
            *(kernel.parameters.get(name, "") for name in parameters),
            "",
        ]
        for problem, kernel in pairs
    )
    sidecar = plan.key.parts() | {"toolchain": plan.toolchain, "problem_columns": fields}
    sidecar["kernel_parameters"] = parameters
    sidecar["absent"] = "unlikely" if plan.is_shortlist else "untried"
    text = csv_text(["kernel", *fields, *parameters, "latency_ms"], rows)
    return text, yaml.safe_dump(sidecar, sort_keys=False)


def _own_family(workspace: Workspace, name: str, parts: Sequence[str | None]) -> OwnFamily | None:
    if name.lower() not in family_paths(workspace.settings):
        return None
    family = choose_target(workspace, name, *parts).family
    return family if isinstance(family, OwnFamily) else None


def key_parts(
    workspace: Workspace, family: str | None, parts: Sequence[str | None], device: str | None
) -> dict[str, str]:
    """Spells the flags that were given as parts of a model key."""
    op_type, variant, dtype, layout = (part and part.lower() for part in parts)
    given = {
        "family": family and family.lower(),
        "op_type": op_type,
        "variant": variant and canonical_direction(variant),
        "dtype": dtype and canonical_dtype(dtype),
        "layout": layout,
        "device": device and Catalog.load(workspace.settings).named(device).name,
    }
    return {name: part for name, part in given.items() if part}


def _keys(workspace: Workspace, wanted: dict[str, str]) -> list[ModelKey]:
    index = read_drop_index(workspace)
    keys = (index.keys[name] for name in index.feeding())
    return [key for key in keys if wanted.items() <= key.parts().items()]


def _key(workspace: Workspace, wanted: dict[str, str]) -> ModelKey:
    """Finds the one model key with these parts among the drops', or else makes it."""
    found = _keys(workspace, wanted)
    if len(found) > 1:
        raise WrongCall(f"say which, with --op, --dtype, --device and so on: {some_of(found, 20)}")
    if not found and not {"op_type", "device"} <= set(wanted):
        raise WrongCall(
            f"no such drops, and no file in assets_config/families, list the {wanted['family']}"
            " family's kernels: give --op, --device, --config and --problems"
        )
    return found[0] if found else ModelKey(**wanted)


def _pool_of_drops(
    workspace: Workspace,
    key: ModelKey,
    *,
    config: Sequence[str],
    problems: Sequence[str],
    limit: int | None,
    warn: Warn,
) -> Pool:
    device = Catalog.load(workspace.settings).named(key.device)
    known = recorded(workspace, key, device)
    table = kernel_table(known.kernels)
    names = table.names
    if config:
        context = context_of(key.op_type, key.dtype, key.layout, device.arch)
        names = read_kernels(workspace, config, context, warn)
    if problems:
        listed = [row for given in problems for row in _problems(known, given, warn)]
        rows = list({frozenset(row.items()): row for row in listed}.values())
    else:
        rows = [plain_fields(row) for row in known.problems.to_dict("records")]
    if not names or not rows:
        raise WrongCall(f"no drop feeds {key} yet, so give --config and --problems")
    kernels = [
        replace(kernel, parameters=table.parameters(at)) if at >= 0 else kernel
        for kernel, at in zip(map(Kernel.named, names), known.find_kernels(names), strict=True)
    ]
    specs = [
        ProblemSpec(key.op_type, key.dtype or "", key.layout or "", row, key.variant)
        for row in rows
    ]
    return Pool(key, device, spec.thinned(spec.not_retired(workspace, kernels), limit), specs)


def _problems(known: TrainingSet, given: str, warn: Warn) -> list[dict[str, Any]]:
    key = known.about.key
    path = Path(given)
    if spec.is_built_in(given) and key.op_type in DRAWN_OPS:
        return list(synthetic_problems(key.op_type, on_host=False, kind=given))
    if len(known.problems):
        op = shape_for(key.op_type, list(known.problems))
        domain = Domain.of(columns_of(known.problems), op)
    elif key.op_type in DRAWN_OPS:
        op = OPS[key.op_type]
        domain = ANY_VALUES
    else:  # nothing but the file says what the fields are
        workload = read_workload([path])
        if workload.broken:
            raise PipelineError(some_of(workload.broken))
        for note in workload.notes:
            warn(note)
        return [dict(problem.fields) for problem in workload.counts]
    parts = {part: getattr(key, part) for part in KEY_SPELLINGS}
    return spec.problems_in(ProblemReader(domain, op, parts), path, warn)
