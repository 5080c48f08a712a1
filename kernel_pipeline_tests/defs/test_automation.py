import dagster as dg
import pytest

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.defs import sensors
from kernel_pipeline.defs.assembly import assemble
from kernel_pipeline.defs.debounce import settle
from kernel_pipeline.defs.launcher import open_launcher
from kernel_pipeline.defs.resources import WorkspaceFolder
from kernel_pipeline.defs.runs import WORK_TAG
from kernel_pipeline_tests.pipeline.test_gate import scrambled
from kernel_pipeline_tests.support import KEY, catch_up, configure, drop, ingest, timings


def test_files_are_taken_together_once_all_have_stopped_growing():
    settings, seen, ready = Settings().ingest, {}, []
    for now, growing in ((0, "1"), (6, "2"), (12, "3"), (15, "3"), (18, "3")):
        state = settle({"still": "x", "growing": growing}, seen, now, settings)
        seen = state.seen
        ready.append(state.ready)
    assert ready == [[], [], [], [], ["growing", "still"]]
    assert settle({"still": "x", "growing": "4"}, seen, 61, settings).ready == ["still"]


def test_the_night_skips_what_has_not_changed(workspace):
    def night():
        with dg.instance_for_test() as instance:
            found = sensors.nightly_training(
                dg.build_schedule_context(instance), WorkspaceFolder(path=str(workspace.root))
            )
        return (
            [] if isinstance(found, dg.SkipReason) else [request.partition_key for request in found]
        )

    drop(workspace, "a.csv", timings(10))
    ingest(workspace)
    assert night() == [KEY]
    catch_up(workspace)
    assert night() == []
    configure(workspace, training={"seed": 1})
    assert night() == [KEY]


def test_a_sensor_retries_failed_work_up_to_its_limit(workspace):
    configure(workspace, schedule={"retry_wait_seconds": 0})
    drop(workspace, "a.csv", timings(10))
    ingest(workspace)
    job, asked = assemble(workspace).resolve_job_def("train"), []
    with dg.DagsterInstance.ephemeral() as instance:
        for _ in range(5):
            requests = sensors.training_sensor(
                dg.build_sensor_context(instance), WorkspaceFolder(path=str(workspace.root))
            ).run_requests
            asked.append(len(requests))
            for request in requests:
                instance.report_run_failed(
                    instance.create_run_for_job(job, tags={WORK_TAG: request.tags[WORK_TAG]})
                )
    assert asked == [1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("asset", "name", "cause"),
    [
        ("normalized", "drops_accepted", "broken.csv: the file is empty"),
        ("model", "promotion", "bad.csv"),
    ],
)
def test_a_refusal_is_a_failed_check_that_says_why(workspace, asset, name, cause):
    drop(workspace, "a.csv", timings())
    catch_up(workspace)
    drop(workspace, "bad.csv", scrambled(timings(seed=1)))
    (workspace.inbox / "broken.csv").touch()
    with open_launcher(workspace, Observer()) as runner:
        runner.ingest()
        if asset == "model":
            runner.train()
        record = runner.instance.get_latest_asset_check_evaluation_record(
            dg.AssetCheckKey(dg.AssetKey(asset), name)
        )
    assert (runner.failures, record.evaluation.passed) == ([], False)
    assert cause in record.evaluation.description
