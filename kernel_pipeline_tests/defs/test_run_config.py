"""No part of a run's config may read the server's environment."""

import os

import pytest
from dagster._config.source import BoolSourceType, IntSourceType, StringSourceType

from kernel_pipeline.defs import steps
from kernel_pipeline.defs.assembly import assemble
from kernel_pipeline.defs.assets import ExportOptions
from kernel_pipeline.defs.project import Project
from kernel_pipeline.pipeline.sweeps.request import SweepRequest
from kernel_pipeline.runtime.errors import PipelineError


def test_no_step_logger_or_resource_takes_an_environment_variable(workspace):
    for job in assemble(Project(workspace)).resolve_all_job_defs():
        for kind in job.run_config_schema.all_config_types():
            assert not isinstance(kind, BoolSourceType | IntSourceType | StringSourceType), job.name


def test_no_path_leads_to_the_files_of_a_process(workspace, tmp_path, monkeypatch):
    environ = tmp_path / "proc" / "1" / "environ"
    environ.parent.mkdir(parents=True)
    environ.write_bytes(b"PRIVATE=do-not-echo\0")
    monkeypatch.setattr(steps, "_PROCESS_FILES", tmp_path / "proc")
    settings = workspace.root / "assets_config"
    settings.mkdir(exist_ok=True)
    (workspace.root / "link.txt").symlink_to(environ)
    for options, config in [
        (ExportOptions, {"candidates": str(environ)}),
        (ExportOptions, {"like": os.path.relpath(environ, settings)}),
        (ExportOptions, {"problems": os.path.relpath(environ)}),
        (SweepRequest, {"family": "cpu", "config": ["sample", "link.txt"]}),
    ]:
        with pytest.raises(PipelineError, match="no file in"):
            steps.read_options(options, config, workspace)
    assert steps.read_options(ExportOptions, {"candidates": "sample"}, workspace).candidates
