"""The sensors, the schedules, and the jobs that `run` and `validate` start."""

import os
import subprocess
import sys
from functools import partial

import dagster as dg
import pytest

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.definitions import build_definitions
from kernel_pipeline.defs.launcher import open_launcher
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.ingestion import debounce
from kernel_pipeline.pipeline.stages import INGEST, REPORT, TRAIN, VALIDATE, run_stage, run_until
from kernel_pipeline.pipeline.training_inputs import TRAINING_VERSION
from kernel_pipeline.pipeline.validation.dispatch import validate_on_request
from kernel_pipeline_tests.support import (
    KEY,
    TINY_MODELS,
    call,
    catch_up,
    configure,
    drop,
    ingest,
    scrambled,
    tick,
    timings,
    train_versions,
)


def latest_check(instance, asset, name):
    key = dg.AssetCheckKey(dg.AssetKey(asset), name)
    record = instance.get_latest_asset_check_evaluation_record(key)
    return record and record.evaluation


def latest_materialization(instance, asset):
    return instance.get_latest_materialization_event(dg.AssetKey(asset)).asset_materialization


def test_files_are_taken_together_once_all_have_stopped_growing():
    settings = Settings().ingest
    seen = {}
    ready = [
        debounce({"still": "x", "growing": growing}, seen, now, settings)
        for now, growing in ((0, "1"), (6, "2"), (12, "3"), (15, "3"), (18, "3"))
    ]
    assert ready == [[], [], [], [], ["growing", "still"]]
    assert debounce({"still": "x", "growing": "4"}, seen, 61, settings) == ["still"]


def test_a_file_that_grew_since_an_early_look_must_hold_still_again(workspace, monkeypatch):
    monkeypatch.setattr(ingestion, "_STILL_SECONDS", 50)
    waits = []
    monkeypatch.setattr(ingestion.time, "sleep", waits.append)
    drop(workspace, "a.csv", timings(2))
    early = ingestion.scan_inbox(workspace)
    early = early._replace(time=early.time - 50)
    assert ingestion.wait_until_still(workspace, early) == early.stat_keys
    assert waits == [0]
    drop(workspace, "a.csv", timings(3))
    assert ingestion.wait_until_still(workspace, early) == ingestion.waiting(workspace)
    assert waits[1:] == [0, pytest.approx(50, abs=10)]


def test_a_run_takes_a_thousand_files_that_the_sensor_names_and_no_later_one(workspace, instance):
    configure(workspace, ingest={"settle_seconds": 0})
    first = drop(workspace, "0.csv", timings(2))
    for number in range(1, 1000):
        first.with_name(f"{number}.csv").hardlink_to(first)
    definitions = build_definitions()
    cursor = tick(definitions, "inbox_sensor", instance).cursor
    (request,) = tick(definitions, "inbox_sensor", instance, cursor).run_requests
    drop(workspace, "late.csv", timings(2, seed=1))
    instance.add_dynamic_partitions("batch", ["latest"])
    job = definitions.resolve_job_def("ingest")
    job.execute_in_process(request.run_config, instance, "latest")
    assert latest_materialization(instance, "raw").metadata["files"].value == 1000
    assert list(ingestion.waiting(workspace)) == ["mi300x/late.csv"]

    job.execute_in_process(instance=instance, partition_key="latest")
    assert latest_materialization(instance, "raw").metadata["files"].value == 1
    assert not ingestion.waiting(workspace)


@pytest.mark.slow
def test_a_run_with_nothing_due_imports_no_dagster_and_still_prunes(served):
    abandoned = served.build_cache / "cpu" / "old.so"
    abandoned.parent.mkdir(parents=True, exist_ok=True)
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    run_until(served, REPORT)
    command = [sys.executable, "-X", "importtime", "-m", "kernel_pipeline", "run"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "kernel_pipeline.pipeline.stages" in modules
    assert "dagster" not in modules
    assert "1 model is up to date" in result.stdout
    assert not abandoned.exists()


def test_the_night_skips_what_has_not_changed(workspace):
    schedule = build_definitions().resolve_schedule_def("nightly_training")

    def night():
        with dg.instance_for_test() as instance:
            requests = schedule(dg.build_schedule_context(instance))
        if isinstance(requests, dg.SkipReason):
            return []
        return [request.partition_key for request in requests]

    drop(workspace, "a.csv", timings(10))
    ingest(workspace)
    assert night() == [KEY]
    catch_up(workspace)
    assert night() == []
    configure(workspace, training=TINY_MODELS | {"seed": 1})
    assert night() == [KEY]


def test_with_training_left_to_the_night_the_sensor_only_tries_its_failures_again(
    workspace, instance
):
    configure(workspace, schedule={"train_only_at_night": True, "retry_wait_seconds": 0})
    drop(workspace, "a.csv", timings(3))
    ingest(workspace)
    definitions = build_definitions()
    assert tick(definitions, "training_sensor", instance).skip_message == (
        f"waiting for the night: {KEY}"
    )
    (request,) = definitions.resolve_schedule_def("nightly_training")(
        dg.build_schedule_context(instance)
    )
    job = definitions.resolve_job_def("train")
    instance.create_run_for_job(job, tags=request.tags, status=dg.DagsterRunStatus.FAILURE)
    assert len(tick(definitions, "training_sensor", instance).run_requests) == 1


@pytest.mark.parametrize(
    ("ending", "wait", "expected"),
    [
        ("FAILURE", 0, [1, 1, 1, 0, 0]),
        ("FAILURE", 30, [1, 0, 0, 0, 0]),
        ("SUCCESS", 0, [1, 1, 1, 1, 1]),
    ],
)
def test_a_sensor_asks_again_for_work_that_is_still_due(
    workspace, instance, ending, wait, expected
):
    configure(workspace, schedule={"retry_wait_seconds": wait})
    drop(workspace, "a.csv", timings(3))
    ingest(workspace)
    definitions = build_definitions()
    job = definitions.resolve_job_def("train")
    counts = []
    for _ in expected:
        requests = tick(definitions, "training_sensor", instance).run_requests
        counts.append(len(requests))
        for request in requests:
            instance.create_run_for_job(job, tags=request.tags, status=dg.DagsterRunStatus[ending])
    assert counts == expected


def test_each_sensor_waits_for_the_stages_before_it(workspace, instance):
    drop(workspace, "a.csv", timings(3))
    catch_up(workspace)
    configure(workspace, training=TINY_MODELS | {"seed": 1})
    definitions = build_definitions()

    def asking_while(job, partition):
        tags = {"dagster/partition": partition}
        run = instance.create_run_for_job(definitions.resolve_job_def(job), tags=tags)
        names = ("training", "validation", "export", "report")
        asking = [n for n in names if tick(definitions, f"{n}_sensor", instance).run_requests]
        instance.delete_run(run.run_id)
        return asking

    assert asking_while("ingest", "latest") == ["validation"]
    assert asking_while("train", KEY) == []
    assert asking_while("train", "another key") == ["training", "validation"]
    assert call("validate").code == 0
    assert asking_while("validate", KEY) == ["training"]
    assert asking_while("validate", "another key") == ["training", "export"]


def test_a_refusal_is_a_failed_check_and_the_training_set_leaves_it_out(workspace, stored):
    stored(train_versions)
    drop(workspace, "bad.csv", scrambled(timings(seed=1)))
    drop(workspace, "good.csv", timings(10, seed=2))
    (workspace.inbox / "broken.csv").touch()
    with open_launcher(workspace, Observer()) as launcher:
        for stage in (INGEST, TRAIN):
            assert run_stage(workspace, stage, launcher.execute_all).results == [None]
        accepted = latest_check(launcher.instance, "normalized", "drops_accepted")
        promotion = latest_check(launcher.instance, "model", "promotion")
        drops = latest_materialization(launcher.instance, "training_set").metadata["drops"]
        model = latest_materialization(launcher.instance, "model")
    assert not accepted.passed
    assert "broken.csv: the file is empty" in accepted.description
    assert not promotion.passed
    assert "bad.csv" in promotion.description
    assert [row.data["file"] for row in drops.records] == ["mi300x/night1.csv", "mi300x/good.csv"]
    assert model.metadata["version"].value == 2
    assert model.tags["dagster/code_version"] == str(TRAINING_VERSION)


def test_a_local_validation_shows_in_dagster_and_needs_no_history(workspace):
    drop(workspace, "a.csv", timings(3), device="mi100")
    (decision,) = catch_up(workspace)
    assert call("validate").code == 0
    with open_launcher(workspace, Observer()) as launcher:
        shown = latest_materialization(launcher.instance, "hardware_validation")
        assert not latest_check(launcher.instance, "hardware_validation", "hardware_verdict")
        assert launcher.instance.get_dynamic_partitions("model_key") == [shown.partition]
    assert shown.partition == KEY.replace("mi300x", "mi100")
    assert shown.metadata["version"].value == decision.version
    assert "not run: mi100 is not attached" in shown.metadata["verdict"].value

    (workspace.root / "dagster" / "history" / "runs.db").write_text("not a database" * 99)
    result = call("validate")
    assert result.code == 0
    assert "not_run: mi100 is not attached" in result.out
    assert "warning: the verdict is stored" in result.err
    assert len(list((workspace.root / "validations").rglob("*.json"))) == 2


def test_a_job_takes_the_options_of_validate(workspace):
    drop(workspace, "a.csv", timings(3), device="mi100")
    catch_up(workspace)
    key = KEY.replace("mi300x", "mi100")
    announced = []
    with open_launcher(workspace, Observer()) as launcher:
        run_job = partial(launcher.execute, VALIDATE, key)
        validation = validate_on_request(
            workspace, key, Observer(), announced.append, run_job, sample="fresh", problems=2
        )
    assert validation.sample == "fresh"
    assert [outcome.validation for outcome in announced] == [validation]
