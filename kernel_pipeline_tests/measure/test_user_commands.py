"""A user's family that commands build and time."""

import re

import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_pipeline import Selector
from kernel_pipeline.measure.families.user.command import read_reply
from kernel_pipeline.measure.families.user.file import FamilyFile
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.process import FinishedCommand, OutputTail
from kernel_pipeline.report.tables import validation_remarks
from kernel_pipeline_tests.measure.user_families import (
    BENCH,
    ONCE,
    family,
    problems,
    sweep,
    swept_family,
    verdict,
)
from kernel_pipeline_tests.support import call, catch_up, configure, drop, model_status

pytestmark = pytest.mark.usefixtures("quick_timing")


@pytest.mark.slow
def test_a_command_goes_from_a_sweep_to_a_verdict_and_an_edit_voids_its_timings(
    workspace, tmp_path
):
    folder = family(workspace, where="BLOCK <= 2 * cols", dtype="fp32")
    swept = sweep(*problems(tmp_path, 36))
    ruled_out = swept[~swept["is_valid"]]
    assert set(ruled_out["kernel"] + ruled_out["error"]) == {
        "scan:BLOCK=128failed: unsupported: it breaks BLOCK <= 2 * cols"
    }
    catch_up(workspace)
    assert verdict(workspace).status == "passed"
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
    assert "sources have changed" in "".join(validation_remarks(verdict(workspace, problems=3)))
    sweep(*problems(tmp_path, 33, start=21))
    catch_up(workspace)
    assert (Selector.load().version, Selector.load().record.problems) == (2, 33)
    assert Selector.load().best({"rows": 77, "cols": 1024}).parameters == {"BLOCK": 8}


@pytest.mark.slow
def test_a_failure_counts_only_against_the_source_that_failed(workspace, stored):
    source = family(stored(swept_family)) / "bench.c"
    correct = source.read_text()
    wide = {"rows": 20, "cols": 1024}
    source.write_text(
        correct.replace('arguments[3] : ""', 'arguments[3] : BLOCK == 128 ? "wrong" : ""')
    )
    assert verdict(workspace).is_fatal
    source.write_text(correct)
    assert verdict(workspace, version=1).status == "passed"
    assert model_status()["validation"]["status"] == "passed"
    catch_up(workspace)
    assert Selector.load(version=2).best(wide).parameters == {"BLOCK": 128}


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


@pytest.mark.usefixtures("without_jobs")
@pytest.mark.slow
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
    assert all("failed: build: " in errors[f"scan:BLOCK=7:FAULT={fault}"] for fault in faults)
    assert "no tile of seven" in errors["scan:BLOCK=7:FAULT=none"]
    kinds = [errors[f"scan:BLOCK=8:FAULT={fault}"].removeprefix("failed: ") for fault in faults]
    assert [error.partition(":")[0] for error in kinds] == [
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
    finished = FinishedCommand(0, tail.text, "", tail.earlier)
    for pattern in patterns:
        assert bool(finished.line_with(pattern)) == bool(re.search(pattern, text, re.MULTILINE))


def test_a_verdict_says_that_no_output_was_checked(workspace, tmp_path):
    family(workspace, run=[*BENCH["run"], "unchecked"])
    sweep(*problems(tmp_path, 12))
    catch_up(workspace)
    assert "outputs not checked" in call("validate").out
    assert model_status()["validation"]["unchecked"]
    assert "outputs were not checked" in call("report", "--output", "-").out


@pytest.mark.parametrize(
    ("out", "patterns", "expected"),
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
def test_a_reply_is_a_time_or_a_kind_of_failure(out, patterns, expected):
    if "took" in out:
        patterns = patterns | {"time_pattern": r"took (\S+) us", "time_unit": "us"}
    file = FamilyFile.model_validate(yaml.load(yaml.safe_dump(BENCH | patterns), yaml.BaseLoader))
    try:
        assert read_reply(file, FinishedCommand(0, out, "")) == expected
    except Failure as failure:
        assert failure.kind == expected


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
        (name, size, mode, *values, 1 + (place + abs(size)) % 5)
        for size in (-3, *range(1, 12))
        for mode in ("up", "none", "--evil", "up; evil")
        for place, (name, values) in enumerate(kernels.items())
    ]
    table = pd.DataFrame(rows, columns=["kernel", "rows", "mode", "BLOCK", "WAY", "latency_ms"])
    sidecar = {"op_type": "scan", "family": "mine", "kernel_parameters": ["BLOCK", "WAY"]}
    drop(workspace, "a.csv", table, device="cpu", **sidecar)
    catch_up(workspace)
    validations = [verdict(workspace, problems=100), verdict(workspace, sample="fresh", problems=3)]
    assert "does not allow '--evil' for mode" in "".join(validations[0].left_out)
    allowed = {f"{n} {mode} 8 left {{{2 * n}}}" for n in range(1, 12) for mode in ("up", "none")}
    assert set() < set(log.read_text().splitlines()) <= allowed
