"""What a validation's sample and its speeds do to the served version, and to the answer on shipping."""

import shutil

import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.pipeline.validation.dispatch import unvalidated
from kernel_pipeline.report.tables import validation_remarks
from kernel_pipeline_tests.pipeline.validating import (
    check,
    cpu_versions,
    finding_ids,
    night,
    problem_of,
    ship,
    slow_down,
    slow_picks,
    without_header,
)
from kernel_pipeline_tests.stand_ins.device import NAMES, table, true_ms
from kernel_pipeline_tests.support import (
    call,
    catch_up,
    configure,
    drop,
    model_status,
    ship_rule,
)


@pytest.mark.slow
@pytest.mark.usefixtures("good_models")
def test_a_false_record_fails_a_plain_run_and_then_answers_only_by_number(stored, device, tmp_path):
    workspace = without_header(stored(cpu_versions, 1))
    device.special = lambda *pair: 1e4 / true_ms(*pair)
    ran = call("run")
    assert ran.code == 1
    assert len(ran.out.splitlines()) <= 25
    assert ran.out.count("beat the recorded oracle") == 1
    verdict = model_status()["validation"]
    assert (verdict["status"], verdict["sample"]) == ("failed", "fresh")
    assert verdict["efficiency_mean"] < 0.5

    table(20, seed=3).to_csv(other := tmp_path / "other.csv", index=False)
    for command in (
        ["select", "--problem", "512x512x512"],
        ["evaluate", other],
        ["export", "--format", "model", "--output", tmp_path / "m.kpmodel"],
        ["export", "--format", "json", "--problems", other, "--output", tmp_path / "p.json"],
        ["sweep", "--shortlist", "--problems", other, "--pairs", tmp_path / "pairs.csv"],
    ):
        refused = call(*command)
        assert (refused.code, refused.out) == (1, "")
        assert "does not answer" in refused.err
        if command[0] != "sweep":
            named = call(*command, "--version", 1)
            assert named.code == 0
            assert "failed on" not in named.err
    with pytest.raises(PipelineError, match="version=1"):
        Selector.load()
    assert call("report").code == call("promote", "--version", 1).code == 0
    assert "does not answer" in call("select", "--problem", "512x512x512").err

    swept = table()
    swept["latency_ms"] = 1e4 / swept["latency_ms"]
    drop(workspace, "swept.csv", swept, device="cpu", toolchain="cc 99.0")
    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]
    assert Selector.load().version == 2


def test_one_kernel_that_the_record_calls_slow_is_found_to_win(stored, device):
    workspace = stored(cpu_versions, 1)
    slowest = table().groupby("kernel")["latency_ms"].sum().idxmax()
    device.special = lambda p, kernel: kernel == slowest and min(true_ms(p, k) for k in NAMES) / 2
    validation = check(workspace)
    assert not validation.drift.stale  # the picks and the recorded oracles are as fast as ever
    assert (validation.status, validation.sample) == ("failed", "fresh")
    assert {result.oracle.kernel for result in validation.results} == {slowest}


def test_a_true_record_takes_a_few_rivals_and_no_fresh_sample(stored, device):
    workspace = stored(cpu_versions, 1)
    validation = check(workspace)
    assert validation.sample == "held_out"
    assert all(5 <= result.rivals <= 7 for result in validation.results)
    assert model_status()["ship"]["answer"] == "Yes"
    assert not finding_ids(workspace, "hardware_verdict")


def test_a_slower_machine_passes_but_no_sample_earns_a_yes_until_the_record_agrees(stored, device):
    workspace = stored(cpu_versions, 1)
    device.special = lambda *pair: 1.7 * true_ms(*pair)
    for sample in ("fresh", None):
        validation = check(workspace, sample=sample)
        assert (validation.status, validation.sample) == ("passed", "fresh")
        assert ship(workspace) == "Not yet"
    assert finding_ids(workspace, "hardware_verdict") == ["drifted"]
    assert finding_ids(workspace, "timings_current") == ["drifted"]
    device.special = lambda *_: None
    check(workspace)
    assert ship(workspace) == "Yes"


def test_unchecked_outputs_earn_no_yes(stored, device):
    workspace = stored(cpu_versions, 1)
    device.checks_outputs = False
    assert check(workspace).status == "passed"
    assert (ship(workspace), ship_rule(workspace)) == ("Not yet", "outputs_unchecked")


def test_only_a_gpus_drift_is_called_stale_for_certain(stored, device, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    device.special = lambda *pair: 2 * true_ms(*pair)
    validation = check(stored(cpu_versions, 1))
    assert "may be stale" in validation_remarks(validation)[-1]
    assert "is stale" in validation_remarks(validation.model_copy(update={"device": "mi300x"}))[-1]


@pytest.mark.parametrize(
    "options", [{"problems": 1}, {"problems": 12}, {"sample": "training", "problems": 40}], ids=str
)
def test_less_evidence_replaces_no_verdict(stored, device, options):
    workspace = stored(cpu_versions, 1)
    everything = check(workspace, problems=80).results
    oracles = {tuple(problem_of(r).values()): r.oracle.kernel for r in everything}
    shutil.rmtree(workspace.root / "validations")
    device.special = lambda p, kernel: 1e6 * (oracles.get(tuple(p.values())) not in (kernel, None))
    failed = check(workspace)
    assert failed.status == "failed"
    device.special = lambda *_: None
    assert check(workspace, **options).status == "passed"
    assert model_status()["validation"]["problems"] == failed.problems
    assert ship(workspace) == "No"


@pytest.mark.parametrize("options", [{"problems": 3}, {"sample": "training"}], ids=str)
def test_a_spot_check_or_a_training_sample_promotes_nothing_and_earns_no_yes(
    stored, device, options
):
    workspace = stored(cpu_versions, 1)
    assert check(workspace, **options).status == "passed"
    assert ship(workspace) == "Not yet"
    configure(workspace, promotion={"require_validation": True})
    drop(workspace, "b.csv", table(20, seed=1), device="cpu", toolchain="cc 12.0")
    catch_up(workspace)
    assert check(workspace, **options).version == 2
    assert Selector.load().version == 1
    assert list(unvalidated(workspace).values()) == [2]
    check(workspace)
    assert Selector.load().version == 2
    assert ship(workspace) == "Yes"


def test_a_spot_check_that_fails_clearly_grows_to_a_verdict(stored, device):
    workspace = stored(cpu_versions, 2)
    check(workspace)
    slow_down(device)
    assert check(workspace, problems=8).problems >= 20
    assert Selector.load().version == 1


def test_a_clear_failure_that_is_no_verdict_withdraws_a_yes(stored, device):
    workspace = stored(cpu_versions, 1)
    check(workspace, problems=40)
    slow_down(device)
    configure(workspace, validation={"most_problems": 8, "problems": 8})
    check(workspace, problems=7, sample="training")
    device.special = lambda *_: None
    configure(workspace, validation={"most_problems": 160, "problems": 20})
    assert ship_rule(workspace) == "contrary_evidence"
    assert "A small sample" in model_status()["ship"]["reason"]
    check(workspace)
    assert ship(workspace) == "Yes"


def test_no_version_that_newer_timings_contradict_earns_a_yes_until_it_passes_again(stored, device):
    workspace = stored(cpu_versions, 2)
    check(workspace, version=1)
    check(workspace)
    assert call("promote", "--version", 2, "--pin").code == 0
    assert night(workspace, "c.csv", table(5, seed=2)) == ["held"]
    assert ship(workspace) == "Yes"
    assert night(workspace, "d.csv", slow_down(device)) == ["held"]
    assert ship(workspace) == "Not yet"
    assert call("rollback", "--version", 1, "--pin").code == 0  # the gate never met this one
    assert ship_rule(workspace) == "contrary_evidence"
    assert "By newer timings" in model_status()["ship"]["reason"]
    device.special = lambda *_: None
    check(workspace, problems=3)
    assert ship(workspace) == "Not yet"
    check(workspace)
    assert ship(workspace) == "Yes"


@pytest.mark.slow
@pytest.mark.parametrize("way_out", ["pass", "person", "sweep"])
def test_timings_that_led_to_slow_picks_wait_night_after_night(stored, device, way_out):
    workspace = stored(cpu_versions, 1)
    swept = slow_down(device)
    assert check(workspace).is_conclusive_failure
    assert night(workspace, "b.csv", table(1, seed=5)) == ["held"]
    if way_out == "sweep":
        (first,) = workspace.inbox.rglob("a.csv")
        first.unlink()
        assert night(workspace, "copy.csv", table().iloc[1:]) == ["held"]
        with pytest.raises(PipelineError, match="does not answer"):
            Selector.load()
        swept["latency_ms"] *= 1.1
        assert night(workspace, "c.csv", swept) == ["promoted"]
        return
    device.special = lambda *_: None
    assert call("validate" if way_out == "pass" else "promote").code == 0
    assert night(workspace, "c.csv", table(1, seed=6)) == ["promoted"]


@pytest.mark.parametrize(("everywhere", "serves"), [(False, 2), (True, 1)])
def test_an_unclear_verdict_takes_more_problems_before_it_rolls_back(
    stored, device, everywhere, serves
):
    workspace = stored(cpu_versions, 2)
    sample = [r for r in check(workspace).results if not r.same_kernel][:3]
    others = [r for r in check(workspace, problems=100).results if not r.same_kernel]
    slow_picks(device, sample + others * everywhere, 1, 5.0)
    validation = check(workspace)
    assert validation.problems > 20 or validation.interval[1] < 0.9
    assert Selector.load().version == serves


@pytest.mark.usefixtures("good_models")
def test_recorded_oracles_of_sparse_data_give_a_partial_verdict(workspace, device):
    drop(
        workspace, "a.csv", table(120).groupby(list("mnk")).sample(6, random_state=0), device="cpu"
    )
    catch_up(workspace)
    assert "at most" in check(workspace).summary()
    assert ship(workspace) == "Not yet"
    check(workspace, sample="fresh", problems=15)
    assert model_status()["validation"]["sample"] == "fresh"
    assert ship(workspace) == "Yes"
