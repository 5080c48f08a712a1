"""`workload.yaml`, and `sweep --shortlist`. A made-up device stands in for the `cpu` worker."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.pipeline import comparisons, train, workload
from kernel_pipeline.pipeline.gate.contest import is_worse_in_time
from kernel_pipeline.pipeline.stages import (
    REPORT,
    run_until,
    stale_models,
    stale_report,
    unpublished,
)
from kernel_pipeline.pipeline.status import read_snapshot, update_report
from kernel_pipeline.pipeline.validation.validate import validate
from kernel_pipeline.report.findings import all_findings, run_check
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.stand_ins.device import NAMES, table
from kernel_pipeline_tests.support import call, catch_up, configure, drop, model_status

FIELDS = list("mnk")
SHIPPED = NAMES[0]
NEW = table(12, seed=5)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("trained")))
    configure(workspace, exports={"formats": ["kernel-set"]})
    drop(workspace, "a.csv", table(), device="cpu", toolchain="cc 99.0")
    catch_up(workspace)
    return workspace.root


@pytest.fixture
def served(trained, tmp_path, device):
    return Workspace.open(shutil.copytree(trained, tmp_path / "workspace"))


def name_workload(workspace, rows, **settings):
    """Makes a workload of a table's problems, each called more often than the one before."""
    problems = rows[FIELDS].drop_duplicates(ignore_index=True)
    problems["count"] = 10 * (problems.index + 1)
    problems.to_csv(workspace.root / "assets_config" / "calls.csv", index=False)
    configure(workspace, workload={"files": "calls.csv", **settings})
    return problems


def time_as(device, truth):
    times = truth.set_index([*FIELDS, "kernel"])["latency_ms"].to_dict()
    device.special = lambda problem, kernel: times.get((*problem.values(), kernel))


@pytest.mark.usefixtures("without_jobs")
def test_a_shortlist_sweep_gives_measured_picks_and_no_partial_figures(served, device):
    before = Selector.load()
    problems = name_workload(served, NEW, baseline=SHIPPED)
    wanted = before.rank_many(problems[FIELDS], top=before.shortlist_size).join(
        problems, on="problem"
    )
    assert 1 < before.shortlist_size < 9
    time_as(device, NEW)
    swept = pd.read_csv(call("sweep", "--shortlist").out.strip())
    pairs = set(swept[[*FIELDS, "kernel"]].itertuples(index=False, name=None))
    assert pairs == {
        *wanted[[*FIELDS, "kernel"]].itertuples(index=False, name=None),
        *((*problem, SHIPPED) for problem in problems[FIELDS].to_numpy()),
    }

    assert call("run", "--no-validate").code == 0
    status = model_status()
    assert (status["version"], status["partial"], status["problems"]) == (2, False, 80)
    picks = problems.assign(kernel=Selector.load().rank_many(problems[FIELDS])["kernel"]).merge(
        swept
    )
    best = swept.groupby(FIELDS)["latency_ms"].min().to_numpy()
    assert (picks["latency_ms"] <= 1.015 * best).all()
    shipped = problems.merge(swept[swept["kernel"] == SHIPPED])
    saved = problems["count"] @ (shipped["latency_ms"] - picks["latency_ms"])
    assert status["comparison"]["served"]["results"][0]["saved_ms"] == pytest.approx(saved, 1e-4)

    page = (served.root / "reports" / "report.html").read_text()
    first_screen, sections = page.split("<h2", 1)
    shown = re.search("On the workload it saves ([0-9,]+) ms of the baseline", first_screen)
    assert int(shown[1].replace(",", "")) == pytest.approx(saved, abs=1)
    assert sections.partition("<h3>History")[2].count("×</td>") == 2


def test_shortlists_as_pairs_and_their_refusals(served, tmp_path):
    NEW[FIELDS].to_csv(tmp_path / "p.csv", index=False)
    flags = ["--shortlist", "--problems", tmp_path / "p.csv"]
    assert call("sweep", *flags, "--limit", 2, "--pairs", tmp_path / "todo.csv").code == 0
    assert len(pd.read_csv(tmp_path / "todo.csv")) == 24
    assert "absent: unlikely" in (tmp_path / "todo.csv.source.yaml").read_text()
    assert "none is for bf16" in call("sweep", *flags, "--dtype", "bf16").err
    assert call("sweep", *flags, "--budget", 5).code == call("sweep").code == 2


def test_a_baseline_alone_is_set_against_the_held_out_picks(served):
    picks = table().query("kernel == @SHIPPED")[[*FIELDS, "kernel"]].head(30)
    picks.to_csv(served.root / "assets_config" / "today.csv", index=False)
    run_until(served, REPORT)
    configure(served, workload={"baseline": [NAMES[8], "today.csv", "todya.csv"]})
    assert stale_report(served)
    assert not stale_models(served)
    assert not unpublished(served)
    run_until(served, REPORT)
    status = model_status()
    version, baseline = status["comparison"]["held_out"]["results"]
    assert version["efficiency_mean"] == pytest.approx(status["efficiency_mean"])
    rest = table().query("kernel == @NAMES[8]").tail(50)
    expected = picks.merge(table())["latency_ms"].sum() + rest["latency_ms"].sum()
    assert baseline["total_ms"] == pytest.approx(expected)
    assert "Held out, with each problem run once, it saves" in call("status").out
    assert "'todya.csv' is no kernel of any model" in call("status").err
    (finding,), _ = run_check(read_snapshot(served), "baseline_applies")
    assert "'todya.csv'" in finding.text


def test_the_few_kernels_are_those_for_the_workload(served):
    def chosen(*flags):
        called = call("export", "--format", "kernel-set", "--output", "-", *flags)
        return json.loads(called.out)["kernels"], called.err

    (for_all,), _ = chosen("--top", 1)
    every, _ = chosen()
    run_until(served, REPORT)
    small = table().query("m * n < 200_000")
    weighted = small.merge(name_workload(served, small)).eval("ms = count * latency_ms")
    assert unpublished(served)
    assert chosen("--top", 1)[0] == [weighted.groupby("kernel")["ms"].sum().idxmin()] != [for_all]
    assert len(chosen()[0]) < len(every)
    name_workload(served, NEW)
    assert "the workload's 12 problems, 12 of them with only predicted times" in chosen()[1]


def test_the_gate_holds_a_version_that_is_worse_only_on_the_workload(served, monkeypatch):
    real = train.train
    heavy = table().head(18)

    def with_one_poor_pick(data, *arguments):
        trained = real(data, *arguments)
        identity = data.problems.reset_index().merge(heavy[FIELDS].head(1))["problem_id"][0]
        trained.held_out.loc[identity, "first_known_efficiency"] = 0.3
        return trained

    monkeypatch.setattr(train, "train", with_one_poor_pick)
    copy = Workspace.open(shutil.copytree(served.root, served.root.with_name("copy")))
    name_workload(served, heavy)
    for workspace, action in ((copy, "promoted"), (served, "held")):
        drop(workspace, "b.csv", table(10, seed=1), device="cpu", toolchain="cc 99.0")
        (decision,) = catch_up(workspace)
        assert decision.action == action
    assert decision.rule == "worse_on_workload"
    assert "30.0% against" in decision.reason


def test_the_gate_holds_a_version_that_would_serve_the_workload_worse(served, monkeypatch):
    real = train.train

    def with_timings_upside_down(*arguments):
        trained = real(*arguments)
        timings = replace(trained.model.timings, ms=1 / trained.model.timings.ms)
        return replace(trained, model=replace(trained.model, timings=timings))

    monkeypatch.setattr(train, "train", with_timings_upside_down)
    name_workload(served, table().head(18))
    drop(served, "b.csv", table(10, seed=1), device="cpu", toolchain="cc 99.0")
    (decision,) = catch_up(served)
    assert (decision.action, decision.rule) == ("held", "worse_on_workload")
    assert "as served, it would take" in decision.reason


def test_a_weighted_loss_must_be_beyond_noise():
    limits = Settings().promotion
    random = np.random.default_rng(0)
    alarms = 0
    for count in (1, 2, 5, 20, 100) * 40:
        new, old = 1 - random.exponential(0.01, (2, count))
        alarms += is_worse_in_time(new, old, random.lognormal(0, 2, count), limits)
    assert alarms <= 6
    weights = np.append(np.ones(10), np.full(90, 1e-3))
    old = np.ones(100)
    assert is_worse_in_time(np.where(weights == 1, 0.97, 1), old, weights, limits)
    assert not is_worse_in_time(np.where(weights == 1, 1, 0.97), old, weights, limits)


def test_validation_takes_the_workloads_heaviest_problems(served, device):
    rows = pd.concat([table().head(36), NEW.head(36)])
    problems = name_workload(served, rows)
    time_as(device, rows)
    names = {"m={m},n={n},k={k}".format(**row) for row in problems.to_dict("records")}
    key = Selector.load().key
    verdict = validate(served, key, Observer(), problems=10)[0]
    assert (verdict.from_workload, len(verdict.results)) == (4, 10)
    assert {result.problem for result in verdict.results[:4]} == names
    fastest = rows.loc[rows.reset_index(drop=True).groupby(FIELDS)["latency_ms"].idxmin() % 36]
    assert {result.oracle.kernel for result in verdict.results[:4]} <= set(fastest["kernel"])
    assert validate(served, key, Observer(), sample="fresh", problems=10)[0].from_workload == 2


def test_a_workload_that_cannot_be_read_is_named_and_the_served_model_stays(served):
    configure(served, workload={"files": ["gone.json"]})
    drop(served, "b.csv", table(10, seed=1), device="cpu", toolchain="cc 99.0")
    called = call("run", "--no-validate")
    assert called.code == 1
    assert "gone.json: no such file" in called.err
    assert "gone.json: no such file" in (served.root / "reports" / "report.html").read_text()
    assert call("select", "--problem", "m=128,n=128,k=128").code == 0
    assert model_status()["latest_version"] == 1


def finding_ids(workspace):
    return {finding.id for finding in all_findings(read_snapshot(workspace))}


def test_a_failure_to_compare_is_shown_but_not_stored(served):
    name_workload(served, table(), baseline=SHIPPED)
    (path,) = served.root.glob("models/*/v1/model/model.kpmodel")
    intact = path.read_bytes()
    path.write_bytes(intact[:100])
    assert "comparison_failed" in finding_ids(served)
    call("report")
    assert "comparison_failed" in finding_ids(served)
    assert not list(served.root.glob("cache/comparisons/*/*"))
    path.write_bytes(intact)
    assert "comparison_failed" not in finding_ids(served)
    call("report")
    assert model_status()["comparison"]["served"]["results"][1]["name"] == "baseline"


def test_a_refused_baseline_is_shown_everywhere_and_read_once(served, monkeypatch):
    picks = served.root / "assets_config" / "today.csv"
    table()[FIELDS].to_csv(picks, index=False)
    configure(served, workload={"baseline": "today.csv"})
    assert "it names no kernel" in model_status()["comparison"]["error"]
    with monkeypatch.context() as patch:
        patch.delattr(comparisons, "workspace_baseline")
        assert "comparison_failed" in finding_ids(served)
        assert "it names no kernel" in update_report(served).read_text()
    assert not stale_report(served)
    table().query("kernel == @SHIPPED")[[*FIELDS, "kernel"]].to_csv(picks, index=False)
    assert stale_report(served)
    update_report(served)
    assert model_status()["comparison"]["baselines"] == ["today.csv"]


def test_lost_timings_are_a_failure_to_compare(served):
    name_workload(served, table())
    for folder in ("inbox", "drops", "normalized"):
        shutil.rmtree(served.root / folder)
    assert "comparison_failed" in finding_ids(served)


def test_the_workload_comes_back_from_the_cache_as_it_was_read(served, monkeypatch):
    (served.root / "assets_config" / "calls.log").write_text(
        "GemmTunableOp_Half_TN,tn_64_2_32_ld_32_32_64\nhipblaslt-bench -m 1 -n x -k 1\n"
    )
    configure(served, workload={"files": "calls.log"})
    read = workload.workspace_workload(served)
    assert read.details and read.errors
    workload._read_workload_once.cache_clear()
    monkeypatch.delattr("kernel_pipeline.libraries.workloads.read_workload")
    assert replace(workload.workspace_workload(served), kernel_columns=()) == read


def test_a_second_budget_goes_on_from_the_first_with_no_run_between(workspace, device):
    flags = ["sweep", "--family", "cpu", "--op", "gemm", "--budget", 30]
    first, second = (pd.read_csv(call(*flags).out.strip())[["kernel", *FIELDS]] for _ in "12")
    assert len(second) == 30 and first.merge(second).empty
