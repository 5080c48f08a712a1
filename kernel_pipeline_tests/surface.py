"""Lists the public surface, one fact a line."""

import dataclasses
import inspect
import json
import re
import tarfile
from importlib import reload
from pathlib import Path

import pandas as pd
import typer
import yaml

import kernel_pipeline
from kernel_pipeline.cli.main import app
from kernel_pipeline.common.config import shipped
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline_tests.support import call

PROBLEM = {"m": 512, "n": 1024, "k": 256}


def unpack_workspace(workspace_format, folder):
    archive = Path(__file__).with_name(f"workspace_format_{workspace_format}.tar.xz")
    with tarfile.open(archive) as stored:
        stored.extractall(folder, filter="data")
    return folder / "workspace"


def public_surface(root):
    """Gives the sorted lines. `root` is the default workspace, of format 1, and is changed."""
    parts = (commands(), python_names(), definitions(), settings(), outputs(root))
    return sorted({line for part in parts for line in part})


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            for flag in parameter.opts:
                (default,) = (
                    parameter.default or [None] if parameter.multiple else [parameter.default]
                )
                yield f"command {name} {flag} default={default}"
    choices = re.findall(r"'([\w-]+)'", call("export", "--format", "?").err.partition("one of")[2])
    yield from (f"command export --format {choice}" for choice in choices)


def python_names():
    for name in kernel_pipeline.__all__:
        exported = getattr(kernel_pipeline, name)
        yield from signature(name, exported)
        for base in getattr(exported, "__mro__", ())[1:]:
            if base.__name__ in (*kernel_pipeline.__all__, "Exception"):
                yield f"python {name} is a {base.__name__}"
    for place, field in enumerate(dataclasses.fields(kernel_pipeline.Pick)):
        yield f"python Pick field {place} {field.name}"
    selector = kernel_pipeline.Selector.load()
    for name in dir(selector):
        if not name.startswith("_"):
            yield from signature(f"Selector.{name}", getattr(selector, name))
    for path in ("record.number", "record.figures.mean"):
        value = selector
        for name in path.split("."):
            value = getattr(value, name)
        yield f"python Selector.{path} is a {type(value).__name__}"
    fields = selector.read_problem(PROBLEM)
    candidates = selector.choose(None)
    for name, result in {
        "key": selector.key,
        "version": selector.version,
        "kernels": selector.kernels,
        "proven": selector.proven,
        "shortlist_size": selector.shortlist_size,
        "best": selector.best(PROBLEM),
        "rank": selector.rank(PROBLEM),
        "shortlist": selector.shortlist(PROBLEM),
        "rank_many": selector.rank_many([PROBLEM]),
        "read_problem": fields,
        "read_problems": selector.read_problems(pd.DataFrame([PROBLEM])),
        "rank_fields": selector.rank_fields(fields, candidates, 2),
        "grid().log_ms": selector.grid(fields, candidates).log_ms,
        "why_nothing_fits": selector.why_nothing_fits(fields, candidates),
    }.items():
        yield f"python Selector.{name} gives a {type(result).__name__}"
    yield from columns("python Selector.rank_many", selector.rank_many([PROBLEM]))


def signature(name, member):
    yield f"python {name}"
    is_error = inspect.isclass(member) and issubclass(member, Exception)
    if callable(member) and not is_error:
        for place, parameter in enumerate(inspect.signature(member).parameters.values()):
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"python {name} argument {place} {parameter.name}{default}"


def definitions():
    import kernel_pipeline.definitions

    yield from signature("build_definitions", kernel_pipeline.definitions.build_definitions)
    repository = reload(kernel_pipeline.definitions).defs.get_repository_def()
    graph = repository.asset_graph
    for key in graph.get_all_asset_keys():
        node = graph.get(key)
        partitions = node.partitions_def and node.partitions_def.name
        yield f"dagster asset {key.to_user_string()} partitions={partitions}"
    for key in graph.asset_check_keys:
        yield f"dagster check {key.to_user_string()}"
    for job in repository.get_all_jobs():
        if not job.name.startswith("__"):
            yield f"dagster job {job.name}"
            for node in job.nodes:
                yield f"dagster job {job.name} step {node.name}"
                for name in getattr(node.definition.config_schema.config_type, "fields", ()):
                    yield f"dagster step {node.name} config {name}"
    for automation in (*repository.sensor_defs, *repository.schedule_defs):
        yield f"dagster automation {automation.name}"


def settings():
    yield from (f"sidecar {name}" for name in Sidecar.model_fields)
    for path in shipped("assets_config").glob("*.yaml"):
        if path.stem not in ("devices", "ck_rules"):
            yield from keys(f"setting {path.name}", yaml.safe_load(path.read_text()))


def outputs(root):
    problem = ",".join(f"{name}={value}" for name, value in PROBLEM.items())
    yield from columns("select", call("select", "--problem", problem, "--explain").table)
    yield from keys("status", json.loads(call("status", "--json").out))
    yield from keys("validate", json.loads(call("validate", "--json").out))
    listed = json.loads(call("kernels", "--json", "--arch", "gfx942").out)
    yield from (f"kernels {name}" for name in listed)
    timings = min((root / "inbox").rglob("*.csv"), key=lambda path: -path.stat().st_size)
    call("convert", "--input", timings, "--output", root / "rows.parquet", "--device", "mi300x")
    yield from (f"normalized {name}" for name in pd.read_parquet(root / "rows.parquet"))
    yield from columns("workload", call("workload", root / "problems.csv").table)
    scored = call("evaluate", timings, "--baseline", timings, "--device", "mi300x", "--json")
    yield from keys("evaluate", json.loads(scored.out))
    compared = call("compare", timings, timings, "--json")
    yield from keys("compare", json.loads(compared.out))
    call("run", "--no-validate")
    (exports,) = (root / "exports").iterdir()
    yield f"model key {exports.name}"
    yield from (f"exports {path.name}" for path in exports.iterdir())
    yield from keys("kernel_set.json", json.loads((exports / "kernel_set.json").read_text()))
    header = (exports / "selector.hpp").read_text()
    header = re.sub(r"namespace detail \{.*?// namespace detail", "", header, flags=re.DOTALL)
    for declared in re.findall(r"^(?:inline|struct) [^={]*", header, re.MULTILINE):
        yield f"header {declared.strip()}"
    for arguments in (["select"], ["select", "--problem", problem, "--model", "none"], ["status"]):
        yield f"exit {call(*arguments).code} for {' '.join(arguments)}"


def columns(name, table):
    return (f"{name} column {place} {column}" for place, column in enumerate(table))


def keys(name, content):
    if isinstance(content, dict):
        for key, value in content.items():
            yield f"{name} .{key}"
            yield from keys(f"{name} .{key}", value)
    elif isinstance(content, list):
        for value in content:
            yield from keys(name, value)
