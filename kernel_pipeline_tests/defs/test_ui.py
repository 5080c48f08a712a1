"""What the UI shows and does, through Dagster's GraphQL API and its daemons' loops."""

import re
import shutil

import dagster as dg
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.pipeline.status import read_snapshot, report_path
from kernel_pipeline.workspace.exports import exports_folder
from kernel_pipeline_tests.defs.ui import NO_HEADER, open_ui
from kernel_pipeline_tests.stand_ins.device import table
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    call,
    catch_up,
    configure,
    drop,
    ingest,
    model_status,
    scrambled,
    timings,
)

pytestmark = pytest.mark.slow
VERDICT = ("hardware_validation", "hardware_verdict")


def test_a_check_is_red_while_a_refused_file_or_a_quarantined_drop_remains(served, ui):
    broken = served.inbox / "![a](b).csv"
    broken.touch()
    drop(served, "bad.csv", scrambled(timings(seed=2)))
    ui.sensors()
    drop(served, "other.csv", timings(10, seed=3), device="mi325x")
    assert ui.sensors() == {"ingest", "train", "validate", "publish_report"}
    assert ui.shown("inbox")["new or changed"] == 1
    assert ui.check("normalized", "drops_accepted") == ("red", r"!\[a\](b).csv: the file is empty")
    colour, text = ui.check("model", "promotion")
    assert colour == "red"
    assert f"mi300x/bad.csv is in quarantine for {KEY}" in text
    assert ui.check(*VERDICT)[0] == "grey"

    overview = ui.shown("report")
    assert overview["open the report"] == "/report.html"
    figure = f"{read_snapshot(served).model(KEY).served.figures.mean:.1%}"
    assert f"{KEY} version 2. Held out: {figure}. On hardware: not run." in overview["models"]
    assert "mi325x" in overview["models"]
    assert "mi300x/bad.csv: quarantined" in overview["refused and in quarantine"]
    assert "![a](b).csv: refused" in overview["refused and in quarantine"]
    assert f"(/assets/model?view=partitions&partition={KEY})" in overview["with links to each"]
    fed_by = re.findall(r"mi300x/\S+", ui.shown("model", KEY)["drops"])
    assert fed_by == ["mi300x/0.csv", "mi300x/1.csv"]

    broken.unlink()
    (served.inbox / "mi300x" / "bad.csv").unlink()
    assert ui.sensors() == {"ingest", "publish_report"}
    assert ui.check("normalized", "drops_accepted")[0] == "green"
    assert ui.check("model", "promotion")[0] == "green"


def test_a_failed_model_stays_red_whichever_is_validated_last(served, ui, device):
    drop(served, "cpu.csv", table(), device="cpu", toolchain="cc 12.0")
    ui.sensors()
    key = Selector.load("cpu").key
    assert ui.check(*VERDICT)[0] == "green"
    assert "Not run: gemm" in ui.check(*VERDICT)[1]
    assert ui.check("hardware_validation", "timings_current")[0] == "green"

    first = ui.shown("hardware_validation", key)["kernels and speeds"].splitlines()[2]
    oracle = first.split(" | ")[4]
    device.special = lambda _, kernel: kernel != oracle and Failure("wrong result", "it differs")
    assert ui.launch("validate", partition=key) == "SUCCESS"
    assert ui.launch("validate", partition=KEY) == "SUCCESS"
    colour, text = ui.check(*VERDICT)
    assert colour == "red"
    assert text.startswith(f"{key}, version 1, failed")

    # With the failed model gone, nothing has run. No step of this asset tells the check so.
    shutil.rmtree(served.root / "models" / key)
    for path in (*served.inbox.glob("mi300x/cpu.csv*"), *served.inbox.glob("cpu*/*")):
        path.unlink()
    ingest(served)
    assert "validate" not in ui.sensors()
    assert ui.check(*VERDICT)[0] == "grey"


def test_runs_that_end_out_of_order_leave_no_check_blank(served, ui):
    (served.inbox / "empty.csv").touch()
    ui.sensors()
    ui.instance.report_runless_asset_event(
        dg.AssetMaterialization("normalized", partition="latest")
    )
    assert ui.check("normalized", "drops_accepted")[0] == "grey"
    assert not ui.sensors()
    assert ui.check("normalized", "drops_accepted")[0] == "red"
    newest = ui.instance.event_log_storage.get_maximum_record_id()
    assert not ui.sensors()
    assert ui.instance.event_log_storage.get_maximum_record_id() == newest

    (served.inbox / "empty.csv").unlink()
    catch_up(served)
    assert ui.launch("__ASSET_JOB", only_check=("normalized", "drops_accepted")) == "SUCCESS"
    assert ui.check("normalized", "drops_accepted")[0] == "green"


def test_materialize_all_and_update_all_work_on_an_empty_workspace(workspace):
    configure(workspace, exports=NO_HEADER)
    with open_ui(workspace) as ui:
        for _ in range(2):  # before the sensors have added any partition, and after
            ui.materialize_all()
            assert ui.shown("report")["models"] == "none"
            assert not ui.sensors()
        assert ui.launch("update_all") == "SUCCESS"
        drop(workspace, "a.csv", timings(10))
        before = len(ui.runs())
        assert ui.launch("update_all") == "SUCCESS"
        jobs = [run.job_name for run in ui.runs()[before:]]
        assert jobs == ["update_all", "ingest", "train", "validate", "publish_report"]
        assert KEY in ui.shown("report")["models"]
        assert not ui.sensors()


def test_materialize_all_does_only_what_is_due(served, ui, device):
    ui.instance.add_dynamic_partitions("model_key", ["no.such.model"])
    assert ui.launch("train", partition="no.such.model") == "FAILURE"
    ui.instance.add_dynamic_partitions("batch", ["added by a program"])
    assert ui.launch("ingest", partition="added by a program") == "SUCCESS"
    drop(served, "cpu.csv", table(), device="cpu", toolchain="cc 12.0")
    ui.sensors()
    assert ui.instance.get_dynamic_partitions("batch") == ["latest"]
    assert len(ui.instance.get_dynamic_partitions("model_key")) == 2

    def state():
        folders = ("models", "validations", "exports", "reports")
        times = {p: p.stat().st_mtime_ns for f in folders for p in (served.root / f).rglob("*")}
        return times, ui.shown("raw"), ui.shown("normalized")

    before = state()
    assert len(ui.materialize_all()) == 5
    assert state() == before
    assert "cpu.csv" in before[1]["received"]


@pytest.mark.parametrize("moved", [False, True])
def test_materialize_all_works_after_files_were_removed_or_moved(served, ui, moved):
    ui.sensors()
    if moved:
        (served.inbox / "mi300x").rename(served.inbox / "mi355x")
    else:
        shutil.rmtree(served.inbox / "mi300x")
    ui.materialize_all()
    assert exports_folder(served, KEY).exists() != moved
    ui.sensors()
    serving = KEY.replace("mi300x", "mi355x") if moved else KEY
    assert model_status()["key"] == serving
    assert ui.instance.get_dynamic_partitions("model_key") == [serving]


def test_a_mistake_in_the_settings_is_red_and_stops_no_other_check(served, ui):
    configure(served, validation={"god": 0.9})
    (served.inbox / "empty.csv").touch()
    ui.sensors(may_fail=True)
    colour, text = ui.check("inbox", "settings_valid")
    assert colour == "red"
    assert "god: unknown key" in text
    assert ui.check("normalized", "drops_accepted")[0] == "red"
    assert "god: unknown key" in call("status").err


def test_a_pass_mark_a_retired_kernel_and_a_set_each_make_their_outputs_stale(served, ui):
    ui.sensors()
    configure(served, validation={"good": 0.9999, "excellent": 1})
    assert ui.sensors() == {"publish_report"}
    assert "Ship? No. Its held-out efficiency is below 99.99%" in ui.shown("report")["models"]
    assert "below 99.99%" in report_path(served).read_text()

    listed = exports_folder(served, KEY) / "kernel_set.json"
    retired = next(name for name in KERNELS if name in listed.read_text())
    (served.root / "retired_kernels.txt").write_text(retired)
    assert "train" in ui.sensors()
    assert retired not in listed.read_text()

    (served.root / "assets_config" / "kernel_sets").mkdir()
    (served.root / "assets_config" / "kernel_sets" / "cut.json").write_text("{")
    ui.sensors()
    assert ui.check("kernel_sets", "sets_valid")[0] == "yellow"


def test_the_workload_and_the_baseline_are_assets_that_follow_their_files(served, ui):
    ui.sensors()
    assert "no workload" in ui.shown("workload")
    calls = served.root / "assets_config" / "calls.csv"
    configure(served, workload={"files": "calls.csv", "baseline": KERNELS[0]})
    timings().head(1)[list("mnk")].assign(count=7, dtype="fp16").to_csv(calls, index=False)
    assert ui.sensors() == {"export", "publish_report"}
    assert KEY in ui.shown("workload")["kinds"]
    assert "On the workload it saves" in ui.shown("baseline")["in service"]
    assert "On the workload it saves" in ui.shown("report")["models"]
    assert ui.check("baseline", "baseline_applies")[0] == "green"
    calls.write_text("nothing of use")
    ui.sensors(may_fail=True)
    assert ui.check("workload", "workload_readable")[0] == "red"


def unsynced(ui, asset, partition):
    node = ui.ask(
        """query($it: AssetKeyInput!, $partition: String) { assetNodeOrError(assetKey: $it) {
            ... on AssetNode { staleCauses(partition: $partition) { reason dependency { path } } } }
        }""",
        it={"path": [asset]},
        partition=partition,
    )
    return node["staleCauses"]


def test_a_model_that_is_up_to_date_is_never_unsynced(served, ui):
    def settled():
        ui.sensors()
        return unsynced(ui, "model", KEY)

    assert settled() == []
    drop(served, "more.csv", timings(10, seed=3))
    assert settled() == []
    drop(served, "other.csv", timings(10, seed=4), device="mi325x")
    assert settled() == []
    drop(served, "bad.csv", scrambled(timings(seed=2)))
    assert settled() == []
    assert ui.launch("rollback", model=KEY) == "SUCCESS"
    assert settled() == []
    ui.materialize_all()
    assert settled() == []


def test_the_overview_is_of_a_model_that_serves_after_a_file_has_moved(served, ui):
    drop(served, "other.csv", timings(10, seed=4), device="mi325x")
    ui.sensors()
    for path in list(served.inbox.rglob("other.csv*")):
        path.unlink()
    ui.sensors()
    assert ui.shown("exports").get("files")


def test_a_mistake_is_told_in_the_launchpads_terms(served, ui):
    drop(served, "other.csv", timings(10, seed=4), device="mi325x")
    ui.sensors()
    assert ui.launch("rollback") == "FAILURE"
    assert "name one with the setting “model”" in ui.last_failure()
    assert ui.launch("validate", "hardware_validation", KEY, sample="") == "SUCCESS"
