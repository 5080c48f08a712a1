"""The snapshot, and the status, findings and cached files that follow from it."""

import json
import shutil
from unittest import mock

import pytest

from kernel_pipeline.common.progress import SILENT
from kernel_pipeline.defs.checks import CHECKS, is_blocked
from kernel_pipeline.pipeline.status import read_snapshot, report_entry, update_report
from kernel_pipeline.pipeline.validation.dispatch import validate_model
from kernel_pipeline.report import charts
from kernel_pipeline.report.findings import all_findings, run_check
from kernel_pipeline.report.status import model_notes, ship_answer, status_fields
from kernel_pipeline.runtime.errors import PipelineError, WrongSettings
from kernel_pipeline.workspace.drops import Drops
from kernel_pipeline.workspace.validations import Validations
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import (
    KEY,
    call,
    catch_up,
    configure,
    drop,
    ingest,
    model_status,
    timings,
    train_versions,
)


@pytest.fixture
def served(stored):
    return stored(train_versions, 1)


def finding_ids(workspace):
    return {(finding.check, finding.id) for finding in all_findings(read_snapshot(workspace))}


def test_a_healthy_workspace_has_no_finding(served):
    snapshot = read_snapshot(served)
    assert all_findings(snapshot) == []
    assert ship_answer(snapshot.model(KEY)).rule == "not_run"
    grey = {check.name for check in CHECKS if check.result(snapshot) is None}
    assert grey == {
        "hardware_verdict",
        "timings_current",
        "workload_readable",
        "baseline_applies",
        "no_slowdown",
    }


def test_the_status_and_all_checks_read_a_record_once(served, monkeypatch):
    readers = {}
    for owner, name in ((Workspace, "model_states"), (Drops, "ledger"), (Validations, "standing")):
        readers[name] = mock.create_autospec(getattr(owner, name), side_effect=getattr(owner, name))
        monkeypatch.setattr(owner, name, readers[name])
    snapshot = read_snapshot(served)
    status_fields(snapshot)
    all_findings(snapshot)
    assert {reader.call_count for reader in readers.values()} == {1}


def test_a_damaged_ledger_stops_only_the_checks_that_need_it(served):
    (served.root / "ledger.json").write_text("{")
    needing = ("no_slowdown", "drops_accepted", "rows_readable", "timings_plausible", "promotion")
    assert finding_ids(served) == {(check, "unreadable") for check in needing}
    assert run_check(read_snapshot(served), "enough_data").success


def test_a_mistake_in_the_pass_mark_hides_no_model_that_has_a_verdict(served):
    validate_model(served, KEY, SILENT)
    configure(served, validation={"god": 0.9})
    assert model_status()["version"] == 1
    snapshot = read_snapshot(served)
    assert snapshot.model(KEY).verdict
    assert ship_answer(snapshot.model(KEY)).rule == "settings_mistake"
    assert finding_ids(served) == {("settings_valid", "settings_mistake")}
    assert is_blocked(snapshot, "hardware_validation", KEY, WrongSettings())
    assert not is_blocked(snapshot, "hardware_validation", KEY, PipelineError())


def test_a_mistake_in_the_export_settings_shows_before_any_model_is_served(workspace):
    configure(workspace, exports={"namespace": "my-kernels"})
    assert finding_ids(workspace) == {("settings_valid", "settings_mistake")}


def test_damage_blocks_only_its_model(served):
    (served.root / "models" / KEY / "v1" / "quality.json").unlink()
    snapshot = read_snapshot(served)
    assert finding_ids(served) == {("promotion", "damaged")}
    assert (
        model_notes(snapshot.model(KEY))[0].id == ship_answer(snapshot.model(KEY)).rule == "damaged"
    )
    assert is_blocked(snapshot, "exports", KEY, PipelineError())
    assert not is_blocked(snapshot, "exports", "another.key", PipelineError())
    assert "Its files are damaged" in update_report(served).read_text()


def test_the_report_is_written_again_only_when_stale_or_damaged(served, monkeypatch):
    draw = mock.Mock(wraps=charts.version_charts)
    monkeypatch.setattr(charts, "version_charts", draw)
    path = update_report(served)
    written = path.stat().st_mtime_ns
    assert update_report(served).stat().st_mtime_ns == written

    path.write_text(path.read_text()[:2000])
    assert not report_entry(read_snapshot(served)).is_current()
    assert "</html>" in update_report(served).read_text()

    configure(served, validation={"good": 0.9999, "excellent": 1})
    assert "below 99.99%" in update_report(served).read_text()
    assert draw.call_count == 1

    shutil.rmtree(served.root / "cache" / "plots")
    path.unlink()
    update_report(served)
    assert (served.root / "cache" / "plots" / KEY / "v1" / "weakness.png").exists()


def test_validating_an_earlier_version_makes_the_history_stale(stored):
    workspace = stored(train_versions, 2)
    before = report_entry(read_snapshot(workspace))
    validate_model(workspace, KEY, SILENT, version=1)
    assert report_entry(read_snapshot(workspace)).inputs_digest != before.inputs_digest


def test_status_names_what_waits_until_it_is_done(workspace):
    drop(workspace, "a.csv", timings(3))
    assert "1 file waits to be read" in call("status").out
    ingest(workspace)
    assert f"1 model waits for training; use `kernel-pipeline run`:\n  {KEY}" in call("status").out
    assert json.loads(call("status", "--json").out)["waiting_models"] == [KEY]
    catch_up(workspace)
    assert " wait" not in call("status").out
