"""Families from a user's YAML file. Their commands and functions really run; most times are made up."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline import Selector
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.families.user.command import read_reply
from kernel_pipeline.measure.families.user.file import FamilyFile
from kernel_pipeline.measure.families.user.space import sample_configurations
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.process import FinishedCommand, OutputTail
from kernel_pipeline.pipeline.targets import choose_target
from kernel_pipeline.pipeline.validation.dispatch import validate_model
from kernel_pipeline_tests import stand_ins
from kernel_pipeline_tests.support import call, catch_up, configure, drop, model_status

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
EXAMPLES = Path(__file__).parents[2] / "examples"
BENCH = {
    "op": "scan",
    "runs_on": "host",
    "problem": {"rows": {"min": 16, "max": 2048}, "cols": [24, 100, 1024]},
    "parameters": {"BLOCK": [8, 32, 128]},
    "sources": ["bench.c"],
    "build": ["cc", "-DBLOCK={BLOCK}", "bench.c", "-o", "{output}"],
    "run": ["{output}", "{rows}", "{cols}"],
}
FUNCTION = {"sources": None, "build": None, "run": None, "python": "mine.py:set_up"}
ONCE = {"budget_ms": 1, "min_repeats": 3, "max_repeats": 3}


@pytest.fixture(autouse=True)
def _quick(workspace, monkeypatch, tmp_path):
    configure(
        workspace,
        validation={"timing": ONCE, "sweep_timing": ONCE, "problems": 10, "extra_passes": 0},
        exports={"formats": ["kernel-set"]},
    )
    monkeypatch.setattr("kernel_pipeline.measure.local_devices.LOCK_FOLDER", tmp_path / "locks")


def family(workspace, name="mine", **changes):
    folder = workspace.root / "assets_config" / "families"
    folder.mkdir(exist_ok=True)
    if not (folder / "bench.c").exists():
        shutil.copy(Path(stand_ins.__file__).with_name("bench.c"), folder)
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(BENCH | changes, sort_keys=False))
    return folder


def problems(tmp_path, count=1, start=20):
    sizes = [(start + 37 * n, (24, 100, 1024)[n % 3]) for n in range(count)]
    pd.DataFrame(sizes, columns=["Rows", "cols"]).to_csv(tmp_path / "p.csv", index=False)
    return ["--problems", tmp_path / "p.csv"]


def sweep(*flags, name="mine"):
    done = call("sweep", "--family", name, *flags)
    assert done.code == 0, done.err
    return pd.read_csv(done.out.strip(), keep_default_na=False)


def verdict(workspace, **options):
    return validate_model(workspace, model_status()["key"], Observer(), **options).validation


def test_a_command_goes_from_a_sweep_to_a_verdict_and_an_edit_voids_its_timings(
    workspace, tmp_path
):
    folder = family(workspace, where="BLOCK <= 2 * cols", dtype="fp32")
    swept = sweep(*problems(tmp_path, 36))
    ruled_out = swept[~swept["is_valid"]]
    assert set(ruled_out["kernel"] + ruled_out["error"]) == {
        "scan:BLOCK=128failed: unsupported: it breaks BLOCK <= 2 * cols"
    }
    assert call("run").code == 0
    assert model_status()["validation"]["status"] == "passed"
    selector = Selector.load()
    assert selector.best({"rows": 77, "cols": 1024}).parameters == {"BLOCK": 128}
    assert len(selector.rank({"rows": 77, "cols": 63})) == 2
    assert len(selector.rank({"rows": 77, "cols": 64})) >= 2
    fresh = verdict(workspace, sample="fresh", problems=10)
    assert (fresh.status, fresh.unchecked, fresh.of_other_sources) == ("passed", False, False)
    assert "mine family: sources " in call("doctor").out

    builds = {path: path.stat().st_ino for path in workspace.build_cache.glob("mine/*")}
    sweep(*problems(tmp_path, 3))
    assert {path: path.stat().st_ino for path in workspace.build_cache.glob("mine/*")} == builds
    assert "2 pairs were" in call("sweep", "--shortlist", "--limit", 1, *problems(tmp_path, 2)).err
    source = folder / "bench.c"
    source.write_text(source.read_text().replace("BLOCK + 12.0", "BLOCK * BLOCK"))
    assert "its sources have changed" in call("sweep", "--shortlist").err
    assert "sources have changed" in "".join(verdict(workspace, problems=3).remarks())
    sweep(*problems(tmp_path, 33, start=21))
    catch_up(workspace)
    assert (Selector.load().version, Selector.load().record.problems) == (2, 33)
    assert Selector.load().best({"rows": 77, "cols": 1024}).parameters == {"BLOCK": 8}


def test_a_failure_counts_only_against_the_source_that_failed(workspace, tmp_path):
    source = family(workspace) / "bench.c"
    sound = source.read_text()
    sweep(*problems(tmp_path, 33))
    catch_up(workspace)
    wide = {"rows": 20, "cols": 1024}
    source.write_text(
        sound.replace('arguments[3] : ""', 'arguments[3] : BLOCK == 128 ? "wrong" : ""')
    )
    assert verdict(workspace).is_fatal
    source.write_text(sound)
    assert verdict(workspace, version=1).status == "passed"
    assert model_status()["validation"]["status"] == "passed"
    catch_up(workspace)
    assert Selector.load(version=2).best(wide).parameters == {"BLOCK": 128}


def test_a_value_that_is_taken_out_of_the_file_is_picked_no_more(workspace, tmp_path):
    family(workspace)
    sweep(*problems(tmp_path, 33))
    catch_up(workspace)
    family(workspace, parameters={"BLOCK": [8, 32, 128, 256]})
    assert not catch_up(workspace)
    family(workspace, parameters={"BLOCK": [8, 32]})
    catch_up(workspace)
    assert Selector.load().best({"rows": 20, "cols": 1024}).parameters == {"BLOCK": 32}
    (tmp_path / "k.txt").write_text("scan:BLOCK=128")
    assert (
        "does not allow '128'"
        in call("sweep", "--family", "mine", "--config", tmp_path / "k.txt").err
    )


def test_values_go_as_typed_and_an_edit_stops_a_sweep(workspace, tmp_path):
    problem = {"kind": ["a", "b c"], "n": {"min": 1, "max": 6}}
    run = ["sh", "src/time.sh", "{SCALE}f", "{MASK}", "{n}"]
    parameters = {"SCALE": ["1.0", "2.50"], "MASK": "007"}
    folder = family(
        workspace, problem=problem, parameters=parameters, sources=["src"], build=None, run=run
    )
    (folder / "src" / ".git").mkdir(parents=True)
    reply = 'echo $1 $2 >> src/.git/log; echo "{\\"latency_ms\\": $3}"\n'
    (folder / "src" / "time.sh").write_text(reply)
    sweep()
    assert set((folder / "src/.git/log").read_text().splitlines()) == {"1.0f 007", "2.50f 007"}
    catch_up(workspace)
    assert Selector.load().model.domain.levels == {"kind": ["a", "b c"]}
    (folder / "src" / "time.sh").write_text(f"{reply}echo >> src/more.h")
    assert "changed while it was measured" in call("sweep", "--family", "mine").err


def test_pairs_that_are_timed_elsewhere_join_the_sweeps_of_the_same_source(workspace, tmp_path):
    folder = family(workspace)
    sweep("--budget", 20, *problems(tmp_path, 10))
    catch_up(workspace)
    path = tmp_path / "next.csv"
    plan = ["sweep", "--family", "mine", "--budget", 99, *problems(tmp_path, 10), "--pairs", path]
    assert "10 pairs" in call(*plan).err
    pd.read_csv(path).assign(latency_ms=0.5).to_csv(path, index=False)
    call("run", path, "--no-validate")
    assert Selector.load(version=2).record.pairs == 30
    (folder / "bench.c").write_text("")
    assert "30 pairs" in call(*plan, "--force").err


def test_each_kind_of_failure_costs_one_pair(workspace, tmp_path):
    faults = ["none", "crash", "hang", "flood", "daemon", "garbled", "unsupported", "wrong"]
    parameters = {"BLOCK": [7, 8], "FAULT": faults}
    family(workspace, parameters=parameters, run=[*BENCH["run"], "{FAULT}"])
    configure(workspace, validation={"run_seconds": 1, "sweep_timing": ONCE})
    errors = sweep(*problems(tmp_path)).set_index("kernel")["error"]
    assert all("failed: build: " in errors[f"scan:BLOCK=7:FAULT={each}"] for each in faults)
    assert "no tile of seven" in errors["scan:BLOCK=7:FAULT=none"]
    kinds = [errors[f"scan:BLOCK=8:FAULT={each}"].removeprefix("failed: ") for each in faults]
    assert [each.partition(":")[0] for each in kinds] == [
        *("", "crash", "timeout", "timeout", "", "garbled reply", "unsupported", "wrong result")
    ]
    assert len(list(workspace.build_cache.glob("mine/*.json"))) == 1


@pytest.mark.parametrize("stream", [1, 2])
def test_a_verdict_before_a_long_output_counts(workspace, tmp_path, stream):
    script = f"(echo $0; yes 'got 0.5' | head -c 5000000) >&{stream}; echo took 1"
    patterns = {"wrong_pattern": "^MISMATCH$", "unsupported_pattern": "NO_TILE"}
    family(
        workspace,
        parameters={"SAYS": ["MISMATCH", "NO_TILE", "fine"]},
        build=None,
        run=["sh", "-c", script, "{SAYS}"],
        time_pattern="took (.*)",
        time_unit="ms",
        **patterns,
    )
    assert sweep(*problems(tmp_path))[["error", "verified"]].values.tolist() == [
        ["wrong result: MISMATCH", ""],
        ["failed: unsupported: NO_TILE", ""],
        ["", "True"],
    ]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(["\n", "é", "BAD", "xxxxxxx"]), max_size=40), st.integers(1, 9))
def test_a_tail_sees_what_the_whole_output_shows_however_it_is_split(pieces, size):
    text, patterns = "".join(pieces), ["^BAD$", "BADé", "BAD\nx"]
    tail = OutputTail(patterns, length=8)
    for start in range(0, len(text.encode()), size):
        tail.add(text.encode()[start : start + size])
        assert len(tail.text) <= 16
    done = FinishedCommand(0, tail.text, "", tail.earlier)
    for pattern in patterns:
        assert bool(done.line_with(pattern)) == bool(re.search(pattern, text, re.MULTILINE))


def test_a_verdict_says_that_no_output_was_checked(workspace, tmp_path):
    family(workspace, run=[*BENCH["run"], "unchecked"])
    sweep(*problems(tmp_path, 36))
    assert "outputs not checked" in call("run").out
    assert model_status()["validation"]["unchecked"]
    assert "outputs were not checked" in call("report", "--output", "-").out


@pytest.mark.parametrize(
    ("out", "patterns", "found"),
    [
        ('{"latency_ms": NaN}', {}, "garbled reply"),
        ('{"latency_ms": 0}', {}, "garbled reply"),
        ('{"latency_ms": true}', {}, "garbled reply"),
        ('{"latency_ms": 1' + "0" * 400 + "}", {}, "garbled reply"),
        ('{"latency_ms": 1, "correct": "false"}', {}, "garbled reply"),
        ('{"latency_ms": 1}\nbye', {}, "garbled reply"),
        ("[" * 100_000, {}, "garbled reply"),
        ("", {}, "garbled reply"),
        ('{"latency_ms": 2, "correct": true}\r\n', {}, (2, True)),
        ("took 900 us\ntook 250 us", {}, (0.25, False)),
        ("took 250 us", {"wrong_pattern": "^BAD"}, (0.25, True)),
        ("took 250 us\nBAD sums", {"wrong_pattern": "^BAD"}, "wrong result"),
        ("took 2,5 us", {}, "garbled reply"),
    ],
    ids=range(13),
)
def test_a_reply_is_a_time_or_a_kind_of_failure(out, patterns, found):
    if "took" in out:
        patterns = patterns | {"time_pattern": r"took (\S+) us", "time_unit": "us"}
    file = FamilyFile.model_validate(yaml.load(yaml.safe_dump(BENCH | patterns), yaml.BaseLoader))
    try:
        assert read_reply(file, FinishedCommand(0, out, "")) == found
    except Failure as failure:
        assert failure.kind == found


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"run": "./bench {rows}"}, "run: give a list"),
        ({"run": [{"output": None}]}, "run.0: an argument with braces needs quotes"),
        ({"run": ["{output}", "{row}"]}, "run.1: row is no problem field or parameter"),
        ({"run": ["./{cols}"]}, "run.0: {cols} may not be part of the program's name"),
        ({"run": ["{output}", "{rows.__class__}"]}, "run.1: 'rows.__class__' is not allowed"),
        ({"build": ["cc", "bench.c"]}, "build: it must write to {output}"),
        ({"build": None}, "run.0: {output} is what `build` makes"),
        ({"run": None}, "run: a family needs run, or python"),
        ({"python": "a.py:f"}, "build: it is for a command"),
        (FUNCTION | {"python": "a.f"}, "python: 'a.f' is not of the form"),
        (FUNCTION, "no such file as"),
        ({"runs_on": "cpu"}, "runs_on: Input should be 'host' or 'gpu'"),
        ({"parameter": {}}, "parameter: unknown key"),
        ({"parameters": {"BLOCK": []}}, "parameters.BLOCK: give a value"),
        ({"parameters": {"BLOCK": 8, "rows": 1}}, "parameters.rows: it is a problem field too"),
        ({"problem": {"rows": {"min": 9, "max": 1}}}, "problem.rows: min (9) is above max (1)"),
        ({"problem": {"rows": {"min": 1, "maks": 9}}}, "problem.rows.maks: unknown key"),
        ({"problem": {"dtype": ["fp16"]}}, "problem.dtype: each has its own model"),
        ({"where": "__import__('os').system('x')"}, "where: "),
        ({"where": "BLOCK > 9 ** 9 ** 9"}, "where: of 3 configurations, it allows none"),
        ({"where": "rows < 0"}, "problem: none was found"),
        ({"as_gemm": {"tile_m": "BLOK"}}, "as_gemm.tile_m: BLOK is no problem field"),
        ({"as_gemm": {"m": "cdiv(rows"}}, "as_gemm.m: 'cdiv(rows' is cut off"),
        ({"time_pattern": "(", "time_unit": "ms"}, "time_pattern: not a regular expression"),
        ({"time_pattern": "(.*)"}, "time_unit: time_pattern needs it"),
        ({"build": ["no-such-cc", "{output}"]}, "build.0: there is no program no-such-cc"),
    ],
)
def test_a_mistake_in_the_file_is_named_by_its_key_path(workspace, changes, cause):
    family(workspace, **changes)
    done = call("sweep", "--family", "mine")
    assert done.code == 1
    assert "families/mine.yaml: " in done.err
    assert cause in done.err


def test_a_wrong_file_stops_only_its_own_family_and_a_new_as_gemm_retrains(workspace, tmp_path):
    family(workspace, "other", where="(")
    family(workspace)
    sweep(*problems(tmp_path, 12))
    catch_up(workspace)
    assert "other.yaml: where" in call("status").err
    family(workspace, as_gemm={"m": "rows", "k": "cols", "tile_m": 1, "tile_k": "BLOCK"})
    catch_up(workspace)
    tiling = Selector.load(version=2).features.tiling
    assert (tiling.expressions["tile_k"], tiling.is_inferred) == ("BLOCK", False)


def test_nothing_in_a_drop_reaches_a_command_unchecked(workspace, tmp_path):
    log = tmp_path / "arguments"
    script = tmp_path / "tool"
    script.write_text(f'#!/bin/sh\necho "$@" >> {log}\necho \'{{"latency_ms": 1}}\'\n')
    script.chmod(0o755)
    problem = {"rows": {"min": 1, "max": 9}, "mode": ["up", "none"]}
    parameters = {"BLOCK": [8, 16], "WAY": {"pattern": "[-a-z]+"}}
    run = [str(script), "{rows}", "{mode}", "{BLOCK}", "{WAY}", "{{{rows * 2}}}"]
    family(workspace, problem=problem, parameters=parameters, build=None, run=run)
    kernels = {
        "fine": ("8", "left"),
        "unlisted": ("9", "left"),
        "spaces": ("16", "left --evil"),
        "option": ("16", "--evil"),
        "shell": ("8", "$(evil)"),
    }
    rows = [
        (name, size, mode, *own, 1 + (place + abs(size)) % 5)
        for size in (-3, *range(1, 12))
        for mode in ("up", "none", "--evil", "up; evil")
        for place, (name, own) in enumerate(kernels.items())
    ]
    table = pd.DataFrame(rows, columns=["kernel", "rows", "mode", "BLOCK", "WAY", "latency_ms"])
    said = {"op_type": "scan", "family": "mine", "kernel_parameters": ["BLOCK", "WAY"]}
    drop(workspace, "a.csv", table, device="cpu", **said)
    catch_up(workspace)
    found = [verdict(workspace, problems=100), verdict(workspace, sample="fresh", problems=3)]
    assert "does not allow '--evil' for mode" in "".join(found[0].left_out)
    allowed = {f"{n} {mode} 8 left {{{2 * n}}}" for n in range(1, 12) for mode in ("up", "none")}
    assert set() < set(log.read_text().splitlines()) <= allowed


def test_a_huge_space_is_counted_and_sampled(workspace, tmp_path):
    parameters = {f"P{n}": {"min": 1, "max": 10**6} for n in range(6)} | BENCH["parameters"]
    family(workspace, parameters=parameters, where="P0 == P1 + 1 or P0 < 1000 and P5 % 1000 == 0")
    done = call("sweep", "--family", "mine", "--limit", 4, *problems(tmp_path))
    assert "3.0e+36 configurations" in done.err
    family(workspace, parameters=parameters, where="P0 < 1000 and P1 < 1000 and P5 % 1000 == 0")
    assert len(sweep("--budget", 7, *problems(tmp_path, 2))) == 7


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 7), min_size=3, max_size=3), st.integers(0, 12), st.integers(1, 400))
def test_a_small_space_is_counted_exactly(sizes, limit, most):
    axes = {name: {"min": 1, "max": size} for name, size in zip("ABC", sizes, strict=True)}
    said = BENCH | FUNCTION | {"parameters": axes, "where": f"C * B <= {limit} and A != B"}
    file = FamilyFile.model_validate(
        yaml.load(yaml.safe_dump({k: v for k, v in said.items() if v}), yaml.BaseLoader)
    )
    a, b, c = (range(1, size + 1) for size in sizes)
    every = {(i, j, k) for i in a for j in b for k in c if k * j <= limit and i != j}
    sample = sample_configurations(file, most)
    drawn = {tuple(each.values()) for each in sample.configurations}
    assert drawn <= every
    assert (sample.allowed, len(drawn)) == (len(every), min(most, len(every)))


PYTHON = """
import os, signal, time
from helper import wait

def set_up(problem, parameters):
    fault = parameters["FAULT"]
    print("words that are no answer")
    assert type(problem["FLAG"]) is bool and problem["dtype"] == "fp32"
    if fault == "unsupported":
        raise NotImplementedError("too wide")
    if fault == "build":
        raise ValueError("no such tile")

    def launch():
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "launch":
            raise RuntimeError("illegal address")
        wait(60 if fault == "timeout" else 0.0002 * parameters["SLOW"])

    def check():
        assert fault != "asserts", "it differs"
        return fault != "wrong"

    return None if fault == "garbled" else (launch, None if fault == "unchecked" else check)
"""


def function_family(workspace, **parameters):
    problem = {"rows": {"min": 1, "max": 999}, "FLAG": [True, False]}
    folder = family(workspace, **FUNCTION, problem=problem, parameters=parameters, dtype="float32")
    (folder / "mine.py").write_text(PYTHON)
    (folder / "helper.py").write_text("from time import sleep as wait")
    return folder


def test_a_function_fails_by_kind_and_a_bad_import_is_told_once(workspace, tmp_path):
    kinds = {
        "none": "",
        "wrong": "wrong result",
        "asserts": "wrong result",
        "garbled": "garbled reply",
    }
    kinds |= {kind: kind for kind in ("unsupported", "build", "crash", "launch", "timeout")}
    folder = function_family(workspace, FAULT=list(kinds), SLOW=[1, 2])
    configure(workspace, validation={"run_seconds": 1, "sweep_timing": ONCE})
    (tmp_path / "p.csv").write_text("rows,flag\n5,TRUE\n")
    errors = sweep("--problems", tmp_path / "p.csv").set_index("kernel")["error"]
    found = {
        fault: errors[f"scan:FAULT={fault}:SLOW=2"].removeprefix("failed: ") for fault in kinds
    }
    assert {fault: text.partition(":")[0] for fault, text in found.items()} == kinds
    assert found["build"] == "build: ValueError: no such tile (mine.py, line 12)"
    (folder / "helper.py").write_text("import no_such_library")
    assert "python: ModuleNotFoundError" in call("sweep", "--family", "mine").err


@pytest.mark.parametrize("fault", ["none", "unchecked"])
def test_a_function_is_swept_on_a_budget_and_validated(workspace, fault):
    function_family(workspace, FAULT=fault, SLOW=[1, 10])
    assert len(sweep("--budget", 40)) == 40
    catch_up(workspace)
    found = verdict(workspace, sample="fresh", problems=10)
    assert all(result.same_kernel for result in found.results)
    assert (found.status, found.unchecked) == ("passed", fault == "unchecked")


def test_the_next_pairs_of_a_family_with_no_file_come_from_its_drops(workspace, tmp_path):
    def ms(table):
        return table["rows"] * (1 + abs(table["TILE"] - table["rows"] % 8))

    every = pd.DataFrame([(r, t) for r in range(1, 21) for t in range(8)], columns=["rows", "TILE"])
    every.insert(0, "kernel", "k" + every["TILE"].astype(str))
    known = every.sample(60, random_state=0)
    drop(
        workspace,
        "a.csv",
        known.assign(latency_ms=ms),
        op_type="scan",
        family="far",
        kernel_parameters=["TILE"],
    )
    catch_up(workspace)
    plan = ["sweep", "--family", "far", "--budget", 30, "--pairs"]
    assert call(*plan, tmp_path / "next.json").code == call(*plan, tmp_path / "next.csv").code == 0
    listed = json.loads((tmp_path / "next.json").read_text())
    table = pd.read_csv(tmp_path / "next.csv")
    assert listed == {f"rows={r}": list(own) for r, own in table.groupby("rows")["kernel"]}
    assert len(table.merge(every)) == 30
    assert table.merge(known).empty
    table.assign(latency_ms=ms).to_csv(tmp_path / "next.csv", index=False)
    assert call("run", tmp_path / "next.csv", "--no-validate").code == 0
    assert Selector.load("far", version=2).record.pairs == 90

    assert "give --op, --device" in call(*plan[:2], "new", *plan[3:], "-").err
    (tmp_path / "k.txt").write_text("a\nb\n")
    flags = [
        "--op",
        "scan",
        "--device",
        "h100",
        "--config",
        tmp_path / "k.txt",
        *problems(tmp_path, 2),
    ]
    listed = json.loads(call(*plan[:2], "new", *plan[3:], "-", *flags).out)
    assert listed == {"Rows=20,cols=24": ["a", "b"], "Rows=57,cols=100": ["a", "b"]}


def test_the_next_pairs_of_a_family_whose_tools_are_elsewhere(workspace):
    shutil.copytree(EXAMPLES / "tools", workspace.root / "assets_config" / "families")
    done = call(
        "sweep", "--family", "hipblaslt", "--device", "mi300x", "--budget", 50, "--pairs", "-"
    )
    assert sum(map(len, json.loads(done.out).values())) == 50
    assert choose_target(workspace, "hipblaslt", None).problem({"m": 1, "n": 2, "k": 3}).gflop
