"""A failure in one place must lose no timing, and stop no other work."""

import errno

from kernel_pipeline.pipeline import comparisons
from kernel_pipeline.pipeline.autotuning import WorkspaceModelSource
from kernel_pipeline.pipeline.status import read_snapshot, update_report
from kernel_pipeline.runtime.autotune.model_source import HOST, KernelTarget, TuningResult
from kernel_pipeline.runtime.errors import Unreadable
from kernel_pipeline.workspace import migrations
from kernel_pipeline_tests.support import KEY, configure, train_versions
from kernel_pipeline_tests.surface import unpack_workspace


def test_a_comparison_that_fails_stops_no_report_and_is_tried_again(workspace, stored, monkeypatch):
    stored(train_versions, 1)
    configure(workspace, workload={"baseline": workspace.model(KEY).load().kernels[0]})

    def unreadable(*_):
        raise Unreadable("the share is away")

    with monkeypatch.context() as patch:
        patch.setattr(comparisons, "timings_of_version", unreadable)
        assert "the share is away" in update_report(workspace).read_text()
    assert "the share is away" not in update_report(workspace).read_text()
    assert read_snapshot(workspace).model(KEY).comparison.held_out


def test_autotune_writes_to_the_real_inbox_of_a_workspace_in_an_overlay(tmp_path, monkeypatch):
    def denied(path, **_):
        raise OSError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(migrations, "FileLock", denied)
    root = unpack_workspace(2, tmp_path)
    source = WorkspaceModelSource(None, root)
    target = KernelTarget("softmax", "fp32", HOST)
    source.keep(TuningResult(target, "triton 3", {"n": 8}, {}, {"softmax_BLOCK=8": 1.0}, None))
    assert source.workspace.overlay
    assert len(list(root.glob("inbox/*/*/softmax/*.csv"))) == 1
