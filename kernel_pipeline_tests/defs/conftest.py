import dagster as dg
import pytest

from kernel_pipeline.pipeline.stages import REPORT, run_until
from kernel_pipeline_tests.defs.ui import NO_HEADER, open_ui
from kernel_pipeline_tests.support import catch_up, configure, drop, timings


def publish_two_versions(workspace):
    configure(
        workspace,
        ingest={"settle_seconds": 0},
        schedule={"retry_wait_seconds": 0, "attempts": 1},
        exports=NO_HEADER,
    )
    for seed in (0, 1):
        drop(workspace, f"{seed}.csv", timings(60 if seed == 0 else 10, seed=seed))
        catch_up(workspace)
    run_until(workspace, REPORT)


@pytest.fixture
def served(stored):
    """Two versions of one model, whose device is not attached."""
    workspace = stored(publish_two_versions)
    catch_up(workspace)  # the copies have new times
    return workspace


@pytest.fixture
def ui(served):
    with open_ui(served) as opened:
        yield opened


@pytest.fixture
def instance():
    with dg.instance_for_test() as opened:
        yield opened
