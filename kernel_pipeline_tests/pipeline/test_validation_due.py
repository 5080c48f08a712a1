"""When a version is validated again."""

import json
from datetime import timedelta

import dagster as dg
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.definitions import build_definitions
from kernel_pipeline.measure.families.cpu import CpuFamily
from kernel_pipeline.measure.results import Timed
from kernel_pipeline.pipeline.publish import publish
from kernel_pipeline.pipeline.scheduling import unpublished
from kernel_pipeline.pipeline.stages import VALIDATE, run_stage
from kernel_pipeline.workspace.records import read_record, write_record
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.pipeline.validating import (
    check,
    cpu_versions,
    finding_ids,
    ship,
    slow_picks,
    without_header,
)
from kernel_pipeline_tests.stand_ins.device import true_ms
from kernel_pipeline_tests.support import (
    call,
    configure,
    model_status,
    note_texts,
    ship_rule,
    tick,
)


def rewrite(path, **changes):
    """Makes a verdict one of an older format. The next command converts it."""
    record = json.loads(path.read_text()) | changes
    for name in ("checksum", "timed_rivals", "needs_repeating"):
        del record[name]
    path.write_text(json.dumps(record))
    (path.parents[3] / "workspace.json").write_text('{"format": 2}')
    Workspace.at(path.parents[3])


def test_a_stored_pass_that_timed_no_rivals_earns_no_yes_and_is_due_again(stored, device):
    workspace = stored(cpu_versions, 1)
    check(workspace, problems=40)
    (path,) = workspace.root.glob("validations/*/v1/*.json")
    rewrite(path, rules=2)
    assert (ship(workspace), ship_rule(workspace)) == ("Not yet", "no_rivals")
    assert list(VALIDATE.due(workspace).values()) == [1]
    run_stage(workspace, VALIDATE)
    assert model_status()["validation"]["problems"] == 20
    assert ship(workspace) == "Yes"
    assert not VALIDATE.due(workspace)


@pytest.mark.usefixtures("without_jobs")
def test_a_validation_that_did_not_run_is_tried_again_when_it_can(stored, device, monkeypatch):
    workspace = without_header(stored(cpu_versions, 1))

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


def test_a_verdict_of_the_first_release_is_read_by_todays_rules(stored, device):
    workspace = stored(cpu_versions, 1)
    check(workspace)
    (path,) = workspace.root.glob("validations/*/v1/*.json")
    rewrite(path, rules=1, interval=(1.0, 1.0))
    assert model_status()["validation"]["interval"][0] < 0.98
    first, *others = read_record(Validation, path).results
    wrong = {"efficiency": 0, "pick": Timed(kernel="x", failure_kind="wrong result")}
    results = [first.model_copy(update=wrong), *others]
    rewrite(path, rules=1, results=[result.model_dump() for result in results])
    assert ship(workspace) == "No"


def test_a_cut_verdict_is_named_and_the_version_is_validated_again(stored, device):
    workspace = without_header(stored(cpu_versions, 1))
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
        validation = read_record(Validation, path)
        validation.time -= timedelta(**by)
        write_record(path, validation)


def test_an_old_verdict_is_due_at_night_and_the_newest_drift_counts(stored, device, monkeypatch):
    workspace = stored(cpu_versions, 1)
    check(workspace, problems=40)
    device.special = lambda *pair: 2 * true_ms(*pair)
    age(workspace, hours=20)
    assert not VALIDATE.due(workspace)
    configure(workspace, schedule={"revalidate_after_days": 1})
    assert not VALIDATE.due(workspace)
    age(workspace, hours=3, minutes=50)  # it ended ten minutes after last night's tick
    assert list(VALIDATE.due(workspace).values()) == [1]
    with dg.instance_for_test() as instance:
        assert not tick(build_definitions(), "validation_sensor", instance).run_requests
    with monkeypatch.context() as away:
        away.setattr(CpuFamily, "missing", lambda *_: ["no C compiler"])
        assert not VALIDATE.due(workspace)
    assert not finding_ids(workspace, "timings_current")
    run_stage(workspace, VALIDATE)
    assert not VALIDATE.due(workspace)
    assert model_status()["validation"]["problems"] == 40
    assert finding_ids(workspace, "timings_current") == ["drifted"]


@pytest.mark.usefixtures("without_jobs")
def test_a_failure_under_a_higher_pass_mark_is_judged_again(stored, device):
    workspace = stored(cpu_versions, 1)
    slow_picks(device, check(workspace, problems=100).results, 1, 2.0)
    configure(workspace, validation={"good": 0.999, "excellent": 1})
    assert check(workspace, problems=60).is_conclusive_failure
    assert not VALIDATE.due(workspace)
    assert not publish(workspace, Selector.load(version=1).key, print).files
    configure(workspace, validation={"good": 0.4})
    assert call("run").code == 0
    assert model_status()["validation"]["status"] == "passed"
    assert model_status()["header"]
    assert not VALIDATE.due(workspace)

    # A stricter mark shows at once, but withdraws nothing until the hardware is asked.
    configure(workspace, validation={"good": 0.9995, "excellent": 1})
    assert "99.95%" in note_texts(workspace, "pass_mark_raised")[0]
    assert not VALIDATE.due(workspace)
    assert not unpublished(workspace)
