"""A failure in one place must lose no timing, and stop no other work."""

import os
import shutil
from tempfile import TemporaryDirectory

import pytest

from kernel_pipeline.defs.checks import is_blocked
from kernel_pipeline.pipeline import comparisons
from kernel_pipeline.pipeline.export import Exporter
from kernel_pipeline.pipeline.status import read_snapshot, update_report
from kernel_pipeline.runtime.errors import PipelineError, Unreadable
from kernel_pipeline.workspace.exports import exports_entry
from kernel_pipeline_tests.exporting.helpers import publish_two_versions
from kernel_pipeline_tests.support import (
    KEY,
    call,
    configure,
    drop,
    ingest,
    timings,
    train_versions,
)


def test_a_comparison_that_fails_stops_no_report_and_is_tried_again(workspace, stored, monkeypatch):
    stored(train_versions, 1)
    configure(workspace, workload={"baseline": workspace.model(KEY).load().kernels[0]})

    def unreadable(*_):
        raise Unreadable("the share is away")

    with monkeypatch.context() as patch:
        patch.setattr(comparisons, "Evidence", unreadable)
        assert "the share is away" in update_report(workspace).read_text()
    assert "the share is away" not in update_report(workspace).read_text()
    assert read_snapshot(workspace).model(KEY).comparison.held_out


def test_a_withdrawn_header_is_set_aside_even_if_no_record_of_it_is_left(stored, monkeypatch):
    workspace = stored(publish_two_versions)
    folder = workspace.root / "exports" / KEY
    header = (folder / "selector.hpp").read_text()
    (folder / "exports.json").unlink()
    shutil.rmtree(workspace.root / "manifests")
    (folder / "notes.txt").write_text("mine")
    monkeypatch.setattr(Exporter, "export", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        call("rollback")
    assert not (folder / "selector.hpp").exists()
    assert [path.read_text() for path in folder.glob("selector.hpp.kept-*")] == [header]
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a second file system")
@pytest.mark.parametrize("name", ["normalized", "manifests"])
def test_a_derived_folder_may_be_a_link_to_another_file_system(workspace, name):
    with TemporaryDirectory(dir="/dev/shm") as elsewhere:
        (workspace.root / name).symlink_to(elsewhere)
        drop(workspace, "a.csv", timings(5))
        assert [result.status for result in ingest(workspace)] == ["ingested"]


def test_a_backfill_skips_a_step_only_for_the_mistake_that_a_check_shows(workspace):
    configure(workspace, training={"trees": "many"})
    with pytest.raises(PipelineError) as mistake:
        _ = workspace.settings.training
    assert is_blocked(read_snapshot(workspace), "model", KEY, mistake.value)
    assert not is_blocked(read_snapshot(workspace), "model", KEY, PipelineError("another cause"))


def test_exports_are_stale_once_a_file_in_a_named_folder_or_the_family_changes(stored, monkeypatch):
    workspace = stored(train_versions, 1)
    (shipped := workspace.settings_folder / "shipped").mkdir()
    (shipped / "a.json").write_text("128")
    configure(workspace, exports={"like": "shipped"})
    digests = [
        exports_entry(workspace, workspace.model(KEY).state()).inputs_digest for _ in range(2)
    ]
    (shipped / "a.json").write_text("32")
    digests.append(exports_entry(workspace, workspace.model(KEY).state()).inputs_digest)
    monkeypatch.setattr("kernel_pipeline.workspace.models.family_size", lambda *_: 1000)
    digests.append(exports_entry(workspace, workspace.model(KEY).state()).inputs_digest)
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3
