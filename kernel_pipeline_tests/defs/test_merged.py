"""The definitions, merged into a user's own Dagster project."""

import inspect
import logging
from importlib import reload

import dagster as dg
import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline import definitions as ours
from kernel_pipeline.defs import history
from kernel_pipeline_tests.support import KEY, configure, drop, tick, timings


class TheirStorage(dg.IOManager):
    def handle_output(self, context, obj):
        raise AssertionError("nothing of ours is for their storage")

    def load_input(self, context):
        raise AssertionError("nothing of ours is in their storage")


def their_project(asset="model", job="train", resource="folder"):
    partitions = dg.DynamicPartitionsDefinition(name="model_key")
    return dg.Definitions(
        assets=[dg.asset(name=asset, partitions_def=partitions)(lambda: 1)],
        jobs=[dg.define_asset_job(job, [asset])],
        resources={resource: "theirs", "observer": "theirs", "io_manager": TheirStorage()},
        loggers={"theirs": dg.logger(lambda _: logging.getLogger("theirs"))},
        executor=dg.multiprocess_executor,
    )


def test_a_prefixed_project_goes_from_a_file_to_a_model(workspace, tmp_path):
    configure(workspace, ingest={"settle_seconds": 0})
    drop(workspace, "a.csv", timings(10))
    merged = dg.Definitions.merge(
        their_project(),
        ours.build_definitions(str(workspace.root), prefix="kp"),
        ours.build_definitions(tmp_path / "other", prefix="other"),
    )
    dg.Definitions.validate_loadable(merged)
    assert not (tmp_path / "other").exists()
    with dg.instance_for_test() as instance:
        cursor = tick(merged, "kp_inbox_sensor", instance).cursor
        for stage in ("inbox", "training", "validation", "report"):
            name = f"kp_{stage}_sensor"
            result = tick(merged, name, instance, cursor if stage == "inbox" else None)
            for added in result.dynamic_partitions_requests:
                instance.add_dynamic_partitions(added.partitions_def_name, added.partition_keys)
            (request,) = result.run_requests
            job = merged.resolve_job_def(merged.resolve_sensor_def(name).job_name)
            assert job.executor_def.name == "in_process"
            job.execute_in_process(
                request.run_config, instance, request.partition_key, tags=request.tags
            )
        assert instance.get_materialized_partitions(dg.AssetKey(["kp", "exports"])) == {KEY}
        assert instance.get_dynamic_partitions("kp_model_key") == [KEY]
        assert instance.get_dynamic_partitions("model_key") == []
        for stage in ("inbox", "training", "validation", "export", "report"):
            assert not tick(merged, f"kp_{stage}_sensor", instance).run_requests
            assert not tick(merged, f"other_{stage}_sensor", instance).run_requests
    assert Selector.load().version == 1


def test_with_no_prefix_it_merges_and_ends_none_of_their_runs(workspace, monkeypatch):
    merged = dg.Definitions.merge(their_project("a", "b", "c"), ours.build_definitions())
    dg.Definitions.validate_loadable(merged)
    monkeypatch.setattr(history, "_SILENT_SECONDS", -1)
    with dg.instance_for_test() as instance:
        for job in map(merged.resolve_job_def, ("b", "publish_report")):
            instance.create_run_for_job(job, tags=job.tags, status=dg.DagsterRunStatus.STARTED)
        tick(merged, "upkeep_sensor", instance)
        statuses = {run.job_name: run.status.name for run in instance.get_runs()}
    assert statuses == {"b": "STARTED", "publish_report": "FAILURE"}


def test_only_defs_reads_the_default_workspace(workspace):
    definitions = dict(inspect.getmembers(reload(ours)))["defs"]  # as `dagster dev` looks for it
    assert definitions.resolve_implicit_global_asset_job_def().executor_def.name == "in_process"
    (workspace.root / "workspace.json").write_text('{"format": 99}')
    reload(ours)
    with pytest.raises(PipelineError, match="format 99"):
        ours.defs.get_repository_def()
