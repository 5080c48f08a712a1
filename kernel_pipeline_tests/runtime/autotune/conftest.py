import shutil

import pytest

from kernel_pipeline.workspace.workspace import Workspace


@pytest.fixture
def gpu():
    import triton  # the modules that need it skip without it

    from kernel_pipeline_tests.stand_ins.triton_driver import Driver

    triton.runtime.driver.set_active(driver := Driver())
    return driver


@pytest.fixture
def served(trained, tmp_path):
    """A copy of the workspace that the test's module has as `trained`."""
    return Workspace.open(shutil.copytree(trained, tmp_path / "workspace"))
