"""Which versions and builds are deleted."""

import os

import pytest

from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline_tests.support import (
    KEY,
    call,
    catch_up,
    configure,
    drop,
    timings,
)


@pytest.mark.slow
def test_pruning_spares_what_serves_its_fallback_and_what_was_kept(workspace):
    configure(workspace, upkeep={"keep_versions": 1})
    for seed in range(6):
        drop(workspace, f"{seed}.csv", timings(3, seed=seed))
        catch_up(workspace)
    call("promote", 1, "--pin")
    call("promote", 3)
    call("promote", 4)
    with workspace.model(KEY).changing_state() as state:
        assert state.served_version == 4
        assert state.fallback == 3
    builds = [workspace.build_cache / "cpu" / name for name in ("old.so", "old.so.json", "used.so")]
    builds[0].parent.mkdir(parents=True)
    for path in builds:
        path.touch()
    os.utime(builds[0], (0, 0))
    prune(workspace)
    assert workspace.model(KEY).version_numbers() == [1, 3, 4, 6]
    assert workspace.model(KEY).version(2).problems == 6
    assert [path.exists() for path in builds] == [False, False, True]
    assert call("report").code == 0
