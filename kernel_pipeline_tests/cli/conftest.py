import shutil

import pytest

from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import catch_up, configure, drop, timings


@pytest.fixture(scope="session")
def trained_root(tmp_path_factory):
    workspace = configure(Workspace.open(tmp_path_factory.mktemp("trained")))
    drop(workspace, "a.csv", timings(30))
    catch_up(workspace)
    return workspace.root


@pytest.fixture
def beside_a_workspace(trained_root, tmp_path, monkeypatch):
    """Works in a folder that holds a trained workspace of the test's own."""
    shutil.copytree(trained_root, tmp_path / "workspace")
    monkeypatch.chdir(tmp_path)
