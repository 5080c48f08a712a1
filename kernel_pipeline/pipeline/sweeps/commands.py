"""`sweep --commands`: the shortlists as the library's own commands, or as its tuner's input."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries import COMMANDS
from kernel_pipeline.libraries.picks import ModelProblems, PicksRequest
from kernel_pipeline.libraries.scripts import SCRIPT_MARKER, log_of
from kernel_pipeline.libraries.target_build import device_of
from kernel_pipeline.pipeline.export import (
    Exporter,
    Print,
    deliver_files,
    folder_of,
    has_kernels_for,
)
from kernel_pipeline.pipeline.output_kinds import plan_sidecar_kind
from kernel_pipeline.pipeline.sweeps.request import SweepRequest
from kernel_pipeline.pipeline.sweeps.shortlists import (
    only_runnable,
    served_selectors,
    shortlists_of,
)
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.files import Guard
from kernel_pipeline.timings.sidecar import SIDECAR_SUFFIX
from kernel_pipeline.workspace.workspace import Workspace


def write_commands(
    workspace: Workspace,
    request: SweepRequest,
    output: Path,
    guard: Guard,
    to_stdout: Print,
    warn: Warn,
) -> list[str]:
    """Writes what times the shortlists. Returns what it holds, and what to do next."""
    served = served_selectors(workspace, request, warn)
    forms = {
        key: form
        for key, model in served.items()
        for form in COMMANDS
        if has_kernels_for(form, model)
    }
    if not forms:
        tools = ", ".join(form.about for form in COMMANDS)
        raise PipelineError(
            f"--commands is for {tools}, which cannot time the kernels of {some_of(served, 3)}."
            " --pairs lists the pairs for any other tool"
        )
    can_name = {key: form.function("can_name") for key, form in forms.items()}
    selectors = {key: served[key] for key in forms}
    shortlists, saving = shortlists_of(workspace, request, selectors, warn, can_name)
    if len(used := {forms[key] for key in shortlists}) > 1:
        raise WrongCall(
            f"these are for several libraries; name one with --model: {some_of(shortlists)}"
        )
    (form,) = used
    if not form.tries_all:
        shortlists = only_runnable(shortlists, request, warn)
    models = []
    for selector, problems, kernels in shortlists.values():
        candidates = selector.choose(dict.fromkeys(name for names in kernels for name in names))
        model = Exporter(workspace, selector, candidates).answering(problems)
        models.append(replace(model, shortlists=kernels))
    picks = PicksRequest(models, workspace.settings, folder=folder_of(output), output=output)
    device = device_of(picks).name
    result: Export = form.function(form.writer)(picks)
    steps = list(result.next_steps)
    is_script = isinstance(result.content, str) and result.content.startswith(SCRIPT_MARKER)
    sidecar = {}
    if is_script and str(output) != "-":
        log = log_of(output)
        steps = [f"sh {shlex.quote(str(output))} > {shlex.quote(str(log))} 2>&1"]
        steps.append(shlex.join(["kernel-pipeline", "run", str(log)]))
        sidecar[log.with_name(log.name + SIDECAR_SUFFIX)] = _sidecar(device, form.name, models)
    for path, text in sidecar.items():
        guard.check(path, plan_sidecar_kind(text))
    deliver_files(result, form, output, guard, to_stdout)
    for path, text in sidecar.items():
        guard.write(path, text, plan_sidecar_kind(text))
    for warning in result.warnings:
        warn(warning)
    next_steps = [f"run these, all but the last on the {device}:", *(f"  {step}" for step in steps)]
    return [f"wrote {output}: {result.summary}", saving, *(next_steps if steps else ())]


def _sidecar(device: str, library: str, models: Sequence[ModelProblems]) -> str:
    """Says what the log does not. hipblaslt-bench names its own build, which must not be hidden."""
    settings = {"device": device, "absent": "unlikely"}
    toolchain, *others = {model.toolchain for model in models}
    if library == "miopen" and toolchain and not others:
        settings["toolchain"] = toolchain
    return yaml.safe_dump(settings, sort_keys=False)
