"""Lists the pairs that teach most, for someone who measures them by other means."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.family_file import BUILT_IN
from kernel_pipeline.common.files import existing_file
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.data.frames import columns_of, kernel_table
from kernel_pipeline.data.training_set import TrainingSet
from kernel_pipeline.export.pairs import pairs_text
from kernel_pipeline.measure.families.table import family_names
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Task
from kernel_pipeline.pipeline.kernel_lists import context_of, read_kernels
from kernel_pipeline.pipeline.sweeps import spec
from kernel_pipeline.pipeline.sweeps.spec import Pool
from kernel_pipeline.pipeline.sweeps.tuning import recorded, search_space
from kernel_pipeline.runtime.domain import Domain
from kernel_pipeline.runtime.errors import WrongCall, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import OPS, shape_for
from kernel_pipeline.runtime.ops.conv import canonical_direction
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype
from kernel_pipeline.runtime.problems import describe, plain_fields
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.spellings import KEY_SPELLINGS
from kernel_pipeline.runtime.values import typed, value_text
from kernel_pipeline.store.drop_index import read_drop_index
from kernel_pipeline.store.workspace import Workspace
from kernel_pipeline.workloads.files import read_problems
from kernel_pipeline.workloads.synthetic import DRAWN_OPS, KINDS, synthetic_problems


def plan_pool(workspace: Workspace, family: str, *parts: str | None, **flags: Any) -> Pool:
    """Takes the arguments of `plan_sweep`, for any family. One with no file goes by its drops."""
    if family.lower() in family_names(workspace.settings):
        return spec.plan_sweep(workspace, family, *parts, **flags).pool
    return _pool_of_drops(workspace, _key(workspace, family, parts, flags.pop("device")), **flags)


def next_tasks(workspace: Workspace, pool: Pool, budget: int) -> list[Task]:
    return search_space(workspace, pool).next_tasks(budget, {})


def as_json(key: ModelKey, tasks: Sequence[Task]) -> str:
    """Lists each problem's kernels. A built-in GEMM is spelt as CK's driver takes it."""
    named = [(problem, [kernel.name for kernel in kernels]) for problem, kernels in tasks]
    if key.family in BUILT_IN and key.op_type == "gemm_universal":
        return pairs_text((problem.fields, names) for problem, names in named)
    return json.dumps({describe(p.fields, p.op): names for p, names in named}, indent=1) + "\n"


def as_table(key: ModelKey, tasks: Sequence[Task]) -> tuple[str, str]:
    """Gives a CSV that lacks only its times, and the sidecar that makes it a drop."""
    pairs = [(problem, kernel) for problem, kernels in tasks for kernel in kernels]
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
    sidecar = key.parts() | {"problem_columns": fields, "kernel_parameters": parameters}
    text = csv_text(["kernel", *fields, *parameters, "latency_ms"], rows)
    return text, yaml.safe_dump(sidecar, sort_keys=False)


def _key(
    workspace: Workspace, family: str, parts: Sequence[str | None], device: str | None
) -> ModelKey:
    """Finds the one model key with these parts among the drops', or else makes it."""
    op_type, variant, dtype, layout = (part and part.lower() for part in parts)
    given = {
        "family": family.lower(),
        "op_type": op_type,
        "variant": variant and canonical_direction(variant),
        "dtype": dtype and canonical_dtype(dtype),
        "layout": layout,
        "device": device and Catalog.load(workspace.settings).named(device).name,
    }
    wanted = {name: part for name, part in given.items() if part}
    index = read_drop_index(workspace)
    keys = [index.keys[name] for name in index.feeding()]
    found = [key for key in keys if wanted.items() <= key.parts().items()]
    if len(found) > 1:
        raise WrongCall(f"say which, with --op, --dtype, --device and so on: {some_of(found, 20)}")
    if not found and not (op_type and device):
        raise WrongCall(
            f"the {family} family has no file in assets_config/families, and no such drops: give"
            " --op, --device, --config and --problems"
        )
    return found[0] if found else ModelKey(**wanted)


def _pool_of_drops(
    workspace: Workspace,
    key: ModelKey,
    *,
    config: str | None,
    problems: str | None,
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
    rows = _problems(known, problems, warn)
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


def _problems(known: TrainingSet, given: str | None, warn: Warn) -> list[dict[str, Any]]:
    key = known.about.key
    if given is None:
        return [plain_fields(row) for row in known.problems.to_dict("records")]
    path = Path(given)
    if given in KINDS and key.op_type in DRAWN_OPS and not path.exists():
        return list(synthetic_problems(key.op_type, on_host=False, kind=given))
    if len(known.problems):
        op = shape_for(key.op_type, list(known.problems))
        domain = Domain.of(columns_of(known.problems), op)
    elif key.op_type in DRAWN_OPS:
        op = OPS[key.op_type]
        domain = spec.ANY_VALUES
    else:  # nothing but the file says what the fields are
        columns = read_problems(existing_file(path), ()).columns
        cells = zip(*columns.values(), strict=True)
        return [plain_fields(dict(zip(columns, map(typed, row), strict=True))) for row in cells]
    parts = {part: getattr(key, part) for part in KEY_SPELLINGS}
    return spec.problems_in(ProblemReader(domain, op, parts), path, warn)
