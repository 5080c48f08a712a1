import os
from pathlib import Path

import pytest

from kernel_pipeline.store.workspace import Workspace
from kernel_pipeline_tests.support import configure

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def _apart_from_the_users_workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_PIPELINE_WORKSPACE", str(tmp_path / "workspace"))


@pytest.fixture
def workspace(tmp_path):
    return configure(Workspace.open(tmp_path / "workspace"))


@pytest.fixture
def shared_data():
    folder = Path(os.environ.get("KERNEL_PIPELINE_DATA", SHARED_DATA))
    if not folder.is_dir():
        pytest.skip("the real data is absent: set KERNEL_PIPELINE_DATA")
    return folder
