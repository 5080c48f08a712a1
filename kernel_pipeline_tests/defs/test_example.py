"""The manual's C example, with real timings, from its commands through the sensors to a verdict."""

import shutil
from pathlib import Path

import pytest

from kernel_pipeline_tests.defs.ui import open_ui
from kernel_pipeline_tests.support import REAL_TIMINGS, call, configure, model_status, ship_rule

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.slow
def test_the_blur_example_gets_a_verdict_from_the_sensors(workspace, tmp_path):
    shutil.copytree(ROOT / "examples" / "blur", workspace.root / "assets_config" / "families")
    assert call("sweep", "--family", "blur", "--limit", 3).code == 0
    configure(
        workspace, ingest={"settle_seconds": 0}, validation={**REAL_TIMINGS, "extra_passes": 0}
    )
    with open_ui(workspace) as ui:
        assert ui.sensors() == {"ingest", "train", "validate", "publish_report"}
        assert ui.check("hardware_validation", "hardware_verdict")[0] == "yellow"
    status = model_status()
    assert status["validation"]["status"] == "passed"
    assert ship_rule(workspace) == "lacks_kernels"
    assert (status["problems"], status["candidates"]) == (100, 3)
    assert (status["validation"]["problems"], status["validation"]["unchecked"]) == (20, False)
    assert (workspace.root / "exports" / status["key"] / "selector.hpp").exists()
    (pick,) = call("select", "--problem", "rows=100,cols=700").table.itertuples()
    assert pick.kernel == f"blur:BLOCK={pick.BLOCK}:UNROLL={pick.UNROLL}"
