import shutil

import pytest

from kernel_pipeline_tests.measure.user_families import ONCE
from kernel_pipeline_tests.support import configure


@pytest.fixture
def quick_timing(workspace, monkeypatch, tmp_path):
    """Lets a user's family time each pair once, under a device lock of this test alone."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    configure(
        workspace,
        validation={"timing": ONCE, "sweep_timing": ONCE, "problems": 10, "extra_passes": 0},
        exports={"formats": ["kernel-set"]},
    )
    monkeypatch.setattr("kernel_pipeline.measure.local_devices.LOCK_FOLDER", tmp_path / "locks")
