"""What follows when a kernel is wrong, crashes or hangs in a validation."""

import shutil

import pytest

from kernel_pipeline import Selector
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.pipeline.export import Exporter
from kernel_pipeline.pipeline.publish import publish
from kernel_pipeline.pipeline.scheduling import unpublished
from kernel_pipeline.timings.sidecar import read_sidecars
from kernel_pipeline.workspace.exports import exports_folder
from kernel_pipeline_tests.pipeline.validating import check, cpu_versions, failing_pair, ship
from kernel_pipeline_tests.stand_ins.device import NAMES, table
from kernel_pipeline_tests.support import (
    call,
    catch_up,
    configure,
    drop,
    timings,
)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wrong result", "crash"])
def test_a_failed_pick_stops_a_first_version_and_is_never_proposed_again(
    stored, device, tmp_path, kind
):
    workspace = stored(cpu_versions, 1)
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
    student = Exporter(workspace, selector, selector.choose(None)).distillation.student
    assert student.picks(selector.read_problem(problem)) != [kernel]
    assert check(workspace).status == "passed"  # the pair is not tried again
    assert ship(workspace) == "No"

    assert [decision.action for decision in catch_up(workspace)] == ["promoted"]
    assert Selector.load().record.pairs == selector.record.pairs
    assert kernel not in [pick.kernel for pick in Selector.load().rank(problem)]
    assert check(workspace).status == "passed"
    assert ship(workspace) == "Yes"


@pytest.mark.usefixtures("good_models")
def test_a_rival_that_is_wrong_once_is_reported_and_is_no_oracle_elsewhere(stored, device):
    workspace = stored(cpu_versions, 1)
    slowest = table().groupby("kernel")["latency_ms"].sum().idxmax()
    met = []

    def fast_and_wrong_at_last(problem, kernel):
        if kernel != slowest:
            return None
        met.extend([problem] if problem not in met else [])
        return Failure("wrong result", "3 differ") if met.index(problem) == 1 else 0.001

    device.special = fast_and_wrong_at_last
    validation = check(workspace)
    assert validation.status == "passed"
    assert slowest not in {result.oracle.kernel for result in validation.results}
    (row,) = (workspace.root / validation.feedback).read_text().splitlines()[1:]
    assert slowest in row

    # Once it is barred it is not even run, though it would now pass every check and win.
    met.clear()
    for sample in (None, "fresh"):
        assert check(workspace, sample=sample).status == "passed"
    assert not met


def test_wrong_results_are_left_to_their_own_rule_however_many(stored, device):
    workspace = stored(cpu_versions, 1)
    _, kernel = failing_pair(workspace, device)
    device.special = lambda _, name: name == kernel and Failure("wrong result", "3 differ")
    feedback = workspace.root / check(workspace).feedback
    assert feedback.read_text().count(kernel) >= 3
    assert read_sidecars(feedback).barred_kernels is None


def test_a_wrong_result_in_a_spot_check_rolls_back(stored, device):
    workspace = stored(cpu_versions, 2)
    assert check(workspace).status == "passed"
    device.special = lambda *_: Failure("wrong result", "all differ")
    assert check(workspace, problems=1).status == "failed"
    assert Selector.load().version == 1


@pytest.mark.parametrize("every", [1, 4], ids=["everywhere", "on a quarter of the problems"])
def test_a_kernel_that_crashes_on_many_problems_is_barred_from_all(stored, device, every):
    workspace = stored(cpu_versions, 1)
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


def test_the_same_timings_serve_again_only_once_they_pass(stored, device):
    workspace = stored(cpu_versions, 2)
    failing_pair(workspace, device)
    check(workspace)
    assert [decision.action for decision in catch_up(workspace)] == ["held"]
    assert Selector.load().version == 1
    check(workspace)
    assert Selector.load().version == 3


def test_a_device_that_launches_nothing_condemns_no_kernel(stored, device):
    workspace = stored(cpu_versions, 2)
    device.special = lambda *_: Failure("launch", "hipErrorLaunchFailure")
    assert "busy or broken" in check(workspace).reason
    assert catch_up(workspace) == []
    assert Selector.load().version == 2


def test_deleting_a_failures_drop_lets_a_new_verdict_stand(stored, device):
    workspace = stored(cpu_versions, 1)
    failing_pair(workspace, device, "timeout")
    (workspace.root / check(workspace).feedback).unlink()
    assert ship(workspace) == "No"
    device.special = lambda *_: None
    check(workspace)
    assert ship(workspace) == "Yes"


def test_failures_on_a_broken_device_do_not_retrain_for_ever(stored, device):
    workspace = stored(cpu_versions, 1)
    trainings = []
    device.special = lambda *_: Failure("crash", "SIGSEGV")
    for _ in range(5):
        check(workspace, problems=2)
        trainings.append(len(catch_up(workspace)))
    assert trainings == [1, 1, 1, 0, 0]


@pytest.mark.slow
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
    timing = {"budget_ms": 1, "min_repeats": 3, "max_repeats": 3}
    configure(workspace, validation={"timing": timing, "sweep_timing": timing})
    catch_up(workspace)
    validation = check(workspace, problems=2)
    assert validation.is_fatal
    assert set(validation.failed_picks) == {"wrong result"}
    catch_up(workspace)
    assert check(workspace, problems=2).status == "passed"
    assert Selector.load().best({"m": 50, "n": 60, "k": 70}).kernel == good
