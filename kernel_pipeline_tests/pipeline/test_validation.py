"""What a verdict does to a workspace. A made-up device stands in for the `cpu` family's worker."""

import json
import shutil
from datetime import datetime, timedelta

import dagster as dg
import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.definitions import build_definitions
from kernel_pipeline.export.cpp.writer import Distillation
from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.measure.families.cpu import CpuFamily
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.pipeline.health import drifted_timings, failed_on_hardware
from kernel_pipeline.pipeline.publish import publish
from kernel_pipeline.pipeline.stages import VALIDATE, run_stage, unpublished, unvalidated
from kernel_pipeline.pipeline.validation.validate import validate
from kernel_pipeline.problems.files import parse_problems
from kernel_pipeline.timings.drop_ref import NOT_ONE_PAIR
from kernel_pipeline.workspace.exports import exports_folder
from kernel_pipeline.workspace.registry import read_registry
from kernel_pipeline.workspace.status import read_status
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.stand_ins.device import NAMES, table, true_ms
from kernel_pipeline_tests.support import (
    call,
    catch_up,
    configure,
    drop,
    model_status,
    tick,
    timings,
)


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Workspaces with one version, and with two."""
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("two")))
    drop(workspace, "a.csv", table(), device="cpu", toolchain="cc 12.0")
    catch_up(workspace)
    one = shutil.copytree(workspace.root, tmp_path_factory.mktemp("one") / "w")
    drop(workspace, "b.csv", table(20, seed=1), device="cpu", toolchain="cc 12.0")
    catch_up(workspace)
    return {1: one, 2: workspace.root}


@pytest.fixture
def serving(versions, tmp_path):
    return lambda count: Workspace.open(shutil.copytree(versions[count], tmp_path / "workspace"))


def check(workspace, **options):
    (key,) = read_registry(workspace)
    return validate(workspace, key, Observer(), **options)[0]


def ship(workspace):
    (model,) = read_status(workspace).models
    return model.ship.answer


def problem_of(result):
    return {name: int(cells[0]) for name, cells in parse_problems([result.problem]).columns.items()}


def slow_picks(device, found, share, slowdown):
    """Makes every kernel but the oracle slow, on a share of a validation's problems."""
    slow = {
        tuple(problem_of(r).values()): r.oracle.kernel for r in found[: round(share * len(found))]
    }
    device.special = lambda p, kernel: (
        slowdown * true_ms(p, kernel) * (slow.get(tuple(p.values()), kernel) != kernel)
    )


def failing_pair(workspace, device, kind="wrong result"):
    """Makes the served pick fail on one problem of the sample, and returns that pair."""
    problem = problem_of(check(workspace).results[7])
    pair = (problem, Selector.load().best(problem).kernel)
    device.special = lambda *asked: Failure(kind, "3 of 9 differ") if asked == pair else None
    return pair


@pytest.mark.parametrize("kind", ["wrong result", "crash"])
def test_a_failed_pick_stops_a_first_version_and_is_never_proposed_again(
    serving, device, tmp_path, kind
):
    workspace = serving(1)
    key = Selector.load().key
    problem, kernel = failing_pair(workspace, device, kind)
    publish(workspace, key, print)
    assert call("validate").code == 1
    assert ship(workspace) == "No"
    assert not (exports_folder(workspace, key) / "selector.hpp").exists()
    assert not unpublished(workspace)
    export = ["export", "--format", "kernel-set", "--output", tmp_path / "set.json"]
    assert "`kernel-pipeline run` trains a version without what failed" in call(*export).err
    assert call(*export, "--version", 1).code == 0

    selector = Selector.load(version=1)
    assert kernel not in [pick.kernel for pick in selector.rank(problem)]
    student = Distillation(Exporter(workspace, selector, selector.choose(None))).student
    assert student.picks(selector.read_problem(problem)) != [kernel]
    assert check(workspace).status == "passed"  # the pair is not tried again
    assert ship(workspace) == "No"

    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]
    assert Selector.load().record.pairs == selector.record.pairs
    assert kernel not in [pick.kernel for pick in Selector.load().rank(problem)]
    assert check(workspace).status == "passed"
    assert ship(workspace) == "Yes"


def test_a_false_record_fails_a_plain_run_and_then_answers_only_by_number(
    serving, device, tmp_path
):
    workspace = serving(1)
    device.special = lambda *pair: 1e4 / true_ms(*pair)
    assert call("run").code == 1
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


def test_one_kernel_that_the_record_calls_slow_is_found_to_win(serving, device):
    workspace = serving(1)
    slowest = table().groupby("kernel")["latency_ms"].sum().idxmax()
    device.special = lambda p, kernel: kernel == slowest and min(true_ms(p, k) for k in NAMES) / 2
    found = check(workspace)
    assert not found.drift.stale  # the picks and the recorded oracles are as fast as ever
    assert (found.status, found.sample) == ("failed", "fresh")
    assert {result.oracle.kernel for result in found.results} == {slowest}


def test_a_true_record_takes_a_few_rivals_and_no_fresh_sample(serving, device):
    workspace = serving(1)
    found = check(workspace)
    assert found.sample == "held_out"
    assert all(5 <= result.rivals <= 7 for result in found.results)
    assert model_status()["ship"]["answer"] == "Yes"
    assert failed_on_hardware(workspace).all_well


def test_a_slower_machine_passes_but_no_sample_earns_a_yes_until_the_record_agrees(serving, device):
    workspace = serving(1)
    device.special = lambda *pair: 1.7 * true_ms(*pair)
    for sample in ("fresh", None):
        found = check(workspace, sample=sample)
        assert (found.status, found.sample) == ("passed", "fresh")
        assert ship(workspace) == "Not yet"
    assert "disagree with the hardware" in failed_on_hardware(workspace).warnings[0]
    assert drifted_timings(workspace).warnings
    device.special = lambda *_: None
    check(workspace)
    assert ship(workspace) == "Yes"


def test_unchecked_outputs_earn_no_yes(serving, device):
    workspace = serving(1)
    device.checks_outputs = False
    assert check(workspace).status == "passed"
    assert "ship? Not yet. No output was checked" in call("status").out


def test_a_rival_that_is_wrong_once_is_reported_and_is_no_oracle_elsewhere(serving, device):
    workspace = serving(1)
    slowest = table().groupby("kernel")["latency_ms"].sum().idxmax()
    met = []

    def fast_and_wrong_at_last(problem, kernel):
        if kernel != slowest:
            return None
        met.extend([problem] if problem not in met else [])
        return Failure("wrong result", "3 differ") if met.index(problem) == 1 else 0.001

    device.special = fast_and_wrong_at_last
    found = check(workspace)
    assert found.status == "passed"
    assert slowest not in {result.oracle.kernel for result in found.results}
    (row,) = (workspace.root / found.feedback).read_text().splitlines()[1:]
    assert slowest in row

    # Once it is barred it is not even run, though it would now pass every check and win.
    met.clear()
    for sample in (None, "fresh"):
        assert check(workspace, sample=sample).status == "passed"
    assert not met


def test_wrong_results_are_left_to_their_own_rule_however_many(serving, device):
    workspace = serving(1)
    _, kernel = failing_pair(workspace, device)
    device.special = lambda _, name: name == kernel and Failure("wrong result", "3 differ")
    told = (workspace.root / check(workspace).feedback).read_text()
    assert told.count(kernel) >= 3
    assert NOT_ONE_PAIR not in told


def test_a_stored_pass_that_timed_no_rivals_earns_no_yes_and_is_due_again(serving, device):
    workspace = serving(1)
    check(workspace, problems=40)
    (path,) = workspace.root.glob("validations/*/v1/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"rules": 2}))
    assert ship(workspace) == "Not yet"
    assert list(VALIDATE.all_due(workspace).values()) == [1]
    run_stage(workspace, VALIDATE)
    assert model_status()["validation"]["problems"] == 20
    assert ship(workspace) == "Yes"
    assert not VALIDATE.all_due(workspace)


def test_a_wrong_result_in_a_spot_check_rolls_back(serving, device):
    workspace = serving(2)
    assert check(workspace).status == "passed"
    device.special = lambda *_: Failure("wrong result", "all differ")
    assert check(workspace, problems=1).status == "failed"
    assert Selector.load().version == 1


@pytest.mark.parametrize("every", [1, 4], ids=["everywhere", "on a quarter of the problems"])
def test_a_kernel_that_crashes_on_many_problems_is_barred_from_all(serving, device, every):
    workspace = serving(1)
    problem, kernel = failing_pair(workspace, device)
    crash = Failure("crash", "SIGSEGV")
    device.special = lambda p, name: (
        crash if name == kernel and (p["m"] - problem["m"]) // 64 % every == 0 else None
    )
    assert check(workspace).status == "failed"
    unseen = table(40, seed=5)[list("mnk")].drop_duplicates()
    for version in (1, 2):  # at once, and once it is trained on
        assert kernel not in set(
            Selector.load(version=version).rank_many(unseen, top=None)["kernel"]
        )
        catch_up(workspace)
    assert check(workspace).status == "passed"
    drop(
        workspace,
        "mended.csv",
        table(),
        device="cpu",
        toolchain="cc 13.0",
        measured_at="2999-01-01T00:00:00",
    )
    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]
    assert kernel in [pick.kernel for pick in Selector.load().rank(problem)]


def test_the_same_timings_serve_again_only_once_they_pass(serving, device):
    workspace = serving(2)
    failing_pair(workspace, device)
    check(workspace)
    assert [decision.action for decision in catch_up(workspace)] == ["held"]
    assert Selector.load().version == 1
    check(workspace)
    assert Selector.load().version == 3


def test_a_device_that_launches_nothing_condemns_no_kernel(serving, device):
    workspace = serving(2)
    device.special = lambda *_: Failure("launch", "hipErrorLaunchFailure")
    assert "busy or broken" in check(workspace).reason
    assert catch_up(workspace) == []
    assert Selector.load().version == 2


def test_deleting_a_failures_drop_lets_a_new_verdict_stand(serving, device):
    workspace = serving(1)
    failing_pair(workspace, device, "timeout")
    (workspace.root / check(workspace).feedback).unlink()
    assert ship(workspace) == "No"
    device.special = lambda *_: None
    check(workspace)
    assert ship(workspace) == "Yes"


def test_failures_on_a_broken_device_do_not_retrain_for_ever(serving, device):
    workspace = serving(1)
    trainings = []
    device.special = lambda *_: Failure("crash", "SIGSEGV")
    for _ in range(5):
        check(workspace, problems=2)
        trainings.append(len(catch_up(workspace)))
    assert trainings == [1, 1, 1, 0, 0]


def test_only_a_gpus_drift_is_called_stale_for_certain(serving, device, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    device.special = lambda *pair: 2 * true_ms(*pair)
    found = check(serving(1))
    assert "may be stale" in found.remarks()[-1]
    assert "is stale" in found.model_copy(update={"device": "mi300x"}).remarks()[-1]


def test_a_real_kernel_that_computes_wrongly_is_caught(workspace, tmp_path, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    # This compiler reads B as its transpose in the kernels that are two rows high.
    (tmp_path / "cc").write_text(
        '#!/bin/sh\ncase "$*" in *-DTILE_M=2*) exec cc "$@" -UB_ROW_MAJOR -DB_ROW_MAJOR=0;; esac\nexec cc "$@"\n'
    )
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    good = NAMES[0]
    bad = NAMES[6]
    rows = timings(20, kernels=[good, bad])
    rows = rows.assign(
        **{axis: rows[axis] // 64 for axis in "mnk"}, latency_ms=2.0 - rows.index % 2
    )
    drop(workspace, "a.csv", rows, device="cpu")
    assert call("run").code == 1
    assert "wrong result" in model_status()["validation"]["reason"]
    assert not list((workspace.root / "exports").glob("*/selector.hpp"))
    assert call("run").code == 0
    assert Selector.load().best({"m": 50, "n": 60, "k": 70}).kernel == good
    assert len(list((workspace.root / "exports").glob("*/selector.hpp"))) == 1


@pytest.mark.parametrize(
    "options", [{"problems": 1}, {"problems": 12}, {"sample": "training", "problems": 40}], ids=str
)
def test_less_evidence_replaces_no_verdict(serving, device, options):
    workspace = serving(1)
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
    serving, device, options
):
    workspace = serving(1)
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


def slow_down(device):
    """Makes the kernels that mostly win four times as slow, and returns a table that shows it."""
    device.special = lambda p, kernel: true_ms(p, kernel) * (4 if kernel.endswith("x64") else 1)
    rows = table()
    rows.loc[rows["kernel"].str.endswith("x64"), "latency_ms"] *= 4
    return rows


def night(workspace, name, rows):
    drop(workspace, name, rows, device="cpu", toolchain="cc 12.0")
    return [decision.action for decision in catch_up(workspace)]


def test_a_spot_check_that_fails_clearly_grows_to_a_verdict(serving, device):
    workspace = serving(2)
    check(workspace)
    slow_down(device)
    assert check(workspace, problems=8).problems >= 20
    assert Selector.load().version == 1


def test_a_clear_failure_that_is_no_verdict_withdraws_a_yes(serving, device):
    workspace = serving(1)
    check(workspace, problems=40)
    slow_down(device)
    configure(workspace, validation={"most_problems": 8, "problems": 8})
    check(workspace, problems=7, sample="training")
    device.special = lambda *_: None
    configure(workspace, validation={"most_problems": 160, "problems": 20})
    assert "A small sample" in model_status()["ship"]["reason"]
    check(workspace)
    assert ship(workspace) == "Yes"


def test_no_version_that_newer_timings_contradict_earns_a_yes_until_it_passes_again(
    serving, device
):
    workspace = serving(2)
    check(workspace, version=1)
    check(workspace)
    assert call("promote", "--version", 2, "--pin").code == 0
    assert night(workspace, "c.csv", table(5, seed=2)) == ["held"]
    assert ship(workspace) == "Yes"
    assert night(workspace, "d.csv", slow_down(device)) == ["held"]
    assert ship(workspace) == "Not yet"
    assert call("rollback", "--version", 1, "--pin").code == 0  # the gate never met this one
    assert "By newer timings" in model_status()["ship"]["reason"]
    device.special = lambda *_: None
    check(workspace, problems=3)
    assert ship(workspace) == "Not yet"
    check(workspace)
    assert ship(workspace) == "Yes"


@pytest.mark.parametrize("way_out", ["pass", "person", "sweep"])
def test_timings_that_led_to_slow_picks_wait_night_after_night(serving, device, way_out):
    workspace = serving(1)
    swept = slow_down(device)
    assert check(workspace).condemns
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
    serving, device, everywhere, serves
):
    workspace = serving(2)
    sample = [r for r in check(workspace).results if not r.same_kernel][:3]
    others = [r for r in check(workspace, problems=100).results if not r.same_kernel]
    slow_picks(device, sample + others * everywhere, 1, 5.0)
    found = check(workspace)
    assert found.problems > 20 or found.interval[1] < 0.9
    assert Selector.load().version == serves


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


def test_a_validation_that_did_not_run_is_tried_again_when_it_can(serving, device, monkeypatch):
    workspace = serving(1)

    def sensor():
        with dg.instance_for_test() as instance:
            return len(tick(build_definitions(), "validation_sensor", instance).run_requests)

    monkeypatch.setattr(CpuFamily, "missing", lambda *_: ["no C compiler"])
    assert check(workspace).status == "not_run"
    assert sensor() == 0
    monkeypatch.setattr(CpuFamily, "missing", lambda *_: [])
    assert sensor() == 1
    assert call("run").code == 0
    assert model_status()["validation"]["status"] == "passed"
    assert sensor() == 0


def test_a_verdict_of_the_first_release_is_read_by_todays_rules(serving, device):
    workspace = serving(1)
    check(workspace)
    (path,) = workspace.root.glob("validations/*/v1/*.json")
    record = json.loads(path.read_text())
    del record["rules"]
    path.write_text(json.dumps(record | {"interval": [1.0, 1.0]}))
    assert model_status()["validation"]["interval"][0] < 0.98
    record["results"][0] |= {
        "efficiency": 0,
        "pick": {"kernel": "x", "failure_kind": "wrong result"},
    }
    path.write_text(json.dumps(record))
    assert ship(workspace) == "No"


def test_a_cut_verdict_is_named_and_the_version_is_validated_again(serving, device):
    workspace = serving(1)
    check(workspace)
    check(workspace)
    path = max(workspace.root.glob("validations/*/v1/*.json"))
    path.write_bytes(path.read_bytes()[:100])
    assert ship(workspace) == "Not yet"
    assert f"{path} is damaged" in call("status").out
    call("run")
    assert model_status()["validation"]["status"] == "passed"


def age(workspace, **by):
    for path in workspace.root.glob("validations/*/*/*.json"):
        record = json.loads(path.read_text())
        then = datetime.fromisoformat(record["time"]) - timedelta(**by)
        path.write_text(json.dumps(record | {"time": then.isoformat()}))


def test_an_old_verdict_is_due_at_night_and_the_newest_drift_counts(serving, device, monkeypatch):
    workspace = serving(1)
    check(workspace, problems=40)
    device.special = lambda *pair: 2 * true_ms(*pair)
    age(workspace, hours=20)
    assert not VALIDATE.all_due(workspace)
    configure(workspace, schedule={"revalidate_after_days": 1})
    assert not VALIDATE.all_due(workspace)
    age(workspace, hours=3, minutes=50)  # it ended ten minutes after last night's tick
    assert list(VALIDATE.all_due(workspace).values()) == [1]
    with dg.instance_for_test() as instance:
        assert not tick(build_definitions(), "validation_sensor", instance).run_requests
    with monkeypatch.context() as away:
        away.setattr(CpuFamily, "missing", lambda *_: ["no C compiler"])
        assert not VALIDATE.all_due(workspace)
    assert "stale" not in "".join(model_status()["notes"])
    run_stage(workspace, VALIDATE)
    assert not VALIDATE.all_due(workspace)
    assert model_status()["validation"]["problems"] == 40
    assert "stale" in "".join(model_status()["notes"])


def test_a_failure_under_a_higher_pass_mark_is_judged_again(serving, device):
    workspace = serving(1)
    slow_picks(device, check(workspace, problems=100).results, 1, 2.0)
    configure(workspace, validation={"good": 0.999, "excellent": 1})
    assert check(workspace, problems=60).condemns
    assert not VALIDATE.all_due(workspace)
    assert not publish(workspace, Selector.load(version=1).key, print).files
    configure(workspace, validation={"good": 0.4})
    assert call("run").code == 0
    assert model_status()["validation"]["status"] == "passed"
    assert model_status()["header"]
    assert not VALIDATE.all_due(workspace)

    # A stricter mark shows at once, but withdraws nothing until the hardware is asked.
    configure(workspace, validation={"good": 0.9995, "excellent": 1})
    assert "lower pass mark than today's 99.95%" in "".join(model_status()["notes"])
    assert not VALIDATE.all_due(workspace)
    assert not unpublished(workspace)
