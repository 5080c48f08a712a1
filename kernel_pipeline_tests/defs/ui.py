"""Dagster's real GraphQL API and its daemons' loops, one turn at a time and in this process."""

import json
import logging
from contextlib import contextmanager
from unittest import mock

import dagster as dg
import yaml
from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.test_utils import (
    InProcessTestWorkspaceLoadTarget,
    create_test_daemon_workspace_context,
)
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._daemon.backfill import execute_backfill_iteration
from dagster._daemon.sensor import execute_sensor_iteration
from dagster_graphql.test.utils import execute_dagster_graphql

from kernel_pipeline.defs.history import report_failure
from kernel_pipeline.pipeline.ingestion import waiting

_DEFINITIONS = """
from kernel_pipeline.defs.assembly import assemble
from kernel_pipeline.defs.project import Project
from kernel_pipeline.workspace.workspace import Workspace

defs = assemble(Project(Workspace.at({root!r})))
"""
_AT_ONCE = {
    "run_launcher": {
        "module": "dagster._core.launcher.sync_in_memory_run_launcher",
        "class": "SyncInMemoryRunLauncher",
    },
    "run_coordinator": {
        "module": "dagster._core.run_coordinator",
        "class": "DefaultRunCoordinator",
    },
    "python_logs": {"python_log_level": "WARNING"},
}
_WHERE = {"repositoryLocationName": "here", "repositoryName": "__repository__"}
_METADATA = """metadataEntries { label
    ... on TextMetadataEntry { text }  ... on IntMetadataEntry { intValue }
    ... on FloatMetadataEntry { floatValue }  ... on UrlMetadataEntry { url }
    ... on MarkdownMetadataEntry { mdStr }  ... on TableMetadataEntry { table { records } } }"""
NO_HEADER = {"formats": ["kernel-set"]}  # to distill one takes longer than all the rest
_LOG = logging.getLogger("daemon")


@contextmanager
def open_ui(workspace):
    source = workspace.root.parent / "definitions_under_test.py"
    source.write_text(_DEFINITIONS.format(root=str(workspace.root)))
    origin = LoadableTargetOrigin(python_file=str(source), attribute="defs")
    target = InProcessTestWorkspaceLoadTarget(
        InProcessCodeLocationOrigin(origin, location_name="here")
    )
    with (
        dg.instance_for_test(_AT_ONCE) as instance,
        create_test_daemon_workspace_context(target, instance) as context,
        # Each tick would open the instance anew, which is a third of the time.
        mock.patch.object(dg.DagsterInstance, "from_ref", lambda _: instance),
        mock.patch.object(instance, "dispose"),
        # Dagster would inspect the database's schema for each query of a sensor's state.
        mock.patch.multiple(
            instance.schedule_storage,
            has_instigators_table=lambda: True,
            has_built_index=lambda _: True,
        ),
        mock.patch("dagster._daemon.sensor.is_under_min_interval", return_value=False),
    ):
        context._read_only = False  # a daemon's context may launch nothing by GraphQL
        yield Ui(workspace, instance, context)


class Ui:
    def __init__(self, workspace, instance, context):
        self._workspace = workspace
        self.instance = instance
        self._context = context

    def ask(self, query, **variables):
        request = self._context.create_request_context()
        (answer,) = execute_dagster_graphql(request, query, variables).data.values()
        return answer

    def runs(self):
        return self.instance.get_runs(ascending=True)

    def sensors(self, may_fail=False):
        """Lets every sensor tick until a round starts nothing. Returns the jobs that ran."""
        before = len(self.runs())
        for _ in range(20):
            count = len(self.runs())
            errors = list(execute_sensor_iteration(self._context, _LOG, None, None, None))
            assert may_fail or not any(errors)
            if len(self.runs()) == count and not waiting(self._workspace):
                return {run.job_name for run in self.runs()[before:]}
        raise AssertionError("the sensors never came to rest")

    def materialize_all(self):
        """Presses the button, and lets the backfill's daemon finish. Returns its runs."""
        before = len(self.runs())
        assets = [node["assetKey"] for node in self.ask("{ assetNodes { assetKey { path } } }")]
        launched = self.ask(
            """mutation($it: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $it) {
                ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message } } }""",
            it={"assetSelection": assets, "allPartitions": True},
        )
        for _ in range(10):
            assert not any(execute_backfill_iteration(self._context, _LOG))
            if (
                backfill := self.instance.get_backfill(launched["backfillId"])
            ).status.name != "REQUESTED":
                break
        assert backfill.status.name == "COMPLETED_SUCCESS", backfill.error
        return self.runs()[before:]

    def launch(self, job, step=None, partition=None, only_check=None, **config):
        """Launches a job. Returns its run's status, or else why no run was created."""
        selector = _WHERE | {"jobName": job}
        if only_check:
            asset, name = only_check
            selector["assetSelection"] = []
            selector["assetCheckSelection"] = [{"assetKey": {"path": [asset]}, "name": name}]
        before = len(self.runs())
        tags = [{"key": "dagster/partition", "value": partition}] if partition else []
        answer = self.ask(
            """mutation($it: ExecutionParams!) { launchRun(executionParams: $it) {
                ... on PythonError { message }
                ... on RunConfigValidationInvalid { errors { message } } } }""",
            it={
                "selector": selector,
                "runConfigData": {"ops": {step or job: {"config": config}}} if config else {},
                "executionMetadata": {"tags": tags},
            },
        )
        return self.runs()[before].status.name if self.runs()[before:] else json.dumps(answer)

    def last_failure(self):
        """Returns the text by which the newest run failed."""
        return report_failure(self._workspace, self.instance, self.runs()[-1])

    def launchpad(self, job):
        """Returns the settings that a job's launchpad opens with, and each setting's description."""
        schema = self.ask(
            """query($it: PipelineSelector!) { runConfigSchemaOrError(selector: $it) {
                ... on RunConfigSchema { rootDefaultYaml allConfigTypes {
                    ... on CompositeConfigType { fields { name description } } } } } }""",
            it=_WHERE | {"pipelineName": job},
        )
        shapes = [kind.get("fields", []) for kind in schema["allConfigTypes"]]
        return yaml.safe_load(schema["rootDefaultYaml"])["ops"], [
            {field["name"]: field["description"] for field in fields} for fields in shapes
        ]

    def check(self, asset, name):
        """Returns the colour in which the graph draws a check, and its text."""
        node = self.ask(
            """query($it: AssetKeyInput!) { assetNodeOrError(assetKey: $it) { ... on AssetNode {
                assetChecksOrError { ... on AssetChecks { checks { name
                    executionForLatestMaterialization { status evaluation { severity description } }
                } } } } } }""",
            it={"path": [asset]},
        )
        checks = {check["name"]: check for check in node["assetChecksOrError"]["checks"]}
        last = checks[name]["executionForLatestMaterialization"] or {"status": "SKIPPED"}
        result = last.get("evaluation") or {}
        colours = {"SKIPPED": "grey", "SUCCEEDED": "green", "EXECUTION_FAILED": "red"}
        colours["FAILED"] = "yellow" if result.get("severity") == "WARN" else "red"
        return colours[last["status"]], result.get("description")

    def events(self, asset, partition=None):
        """Returns the metadata of an asset's materializations, newest first. Tables become text."""
        node = self.ask(
            """query($it: AssetKeyInput!, $partitions: [String!]) { assetNodeOrError(assetKey: $it) {
                ... on AssetNode { assetMaterializations(partitions: $partitions) { """
            + _METADATA
            + "} } } }",
            it={"path": [asset]},
            partitions=partition and [partition],
        )
        return [
            {entry.pop("label"): _value(entry) for entry in event["metadataEntries"]}
            for event in node["assetMaterializations"]
        ]

    def shown(self, asset, partition=None):
        return self.events(asset, partition)[0]


def _value(entry):
    if "table" in entry:
        return "\n".join(" ".join(json.loads(row).values()) for row in entry["table"]["records"])
    return next(iter(entry.values()), None)
