"""Damage to a drop's copy, to what follows from it, and to the ledger."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from kernel_pipeline import PipelineError
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.inputs import all_inputs
from kernel_pipeline.workspace.drop_index import (
    drop_index_path,
    normalized_path,
    read_drop_index,
    read_summary,
)
from kernel_pipeline.workspace.normalized import read_normalized, summary_of
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import KERNELS, KEY, call, catch_up, drop, ingest, timings


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def change_a_digit(path):
    """The size and the time stay, and JSON stays valid."""
    before = path.stat()
    content = bytearray(path.read_bytes())
    at = next(i for i in reversed(range(len(content) - 20)) if content[i] in b"12345678")
    content[at] += 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGE = [cut, change_a_digit, Path.unlink]


def latencies(workspace, drop_id):
    return read_normalized(workspace, KEY, drop_id, ("latency_ms",)).rows["latency_ms"].tolist()


def fingerprint(workspace):
    return all_inputs(workspace)[KEY].fingerprint


@pytest.fixture
def drop_id(workspace):
    drop(workspace, "a.csv", timings(6))
    ingest(workspace)
    return read_drop_index(workspace).files["mi300x/a.csv"].drop


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "pattern", ["drops/*/content", "drops/*/drop.json", "normalized/*/*", "summaries/*"]
)
def test_the_next_ingest_makes_a_damaged_file_again(workspace, drop_id, pattern, damage):
    (path,) = workspace.root.glob(pattern)
    content = path.read_bytes()
    before = fingerprint(workspace)
    damage(path)
    ingest(workspace)
    if path.name == "drop.json":
        assert json.loads(path.read_text())["modified_at"] == json.loads(content)["modified_at"]
    else:
        assert path.read_bytes() == content
    assert fingerprint(workspace) == before
    assert not ingestion.waiting(workspace)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_table_is_never_read_although_its_copy_is_cut_too(workspace, drop_id, damage):
    before = latencies(workspace, drop_id)
    damage(normalized_path(workspace, KEY, drop_id))
    cut(workspace.root / "drops" / drop_id / "content")
    assert latencies(workspace, drop_id) == before


def test_training_and_retiring_read_checked_tables(workspace, drop_id):
    path = normalized_path(workspace, KEY, drop_id)
    cut(path)
    (workspace.root / "retired_kernels.txt").write_text(KERNELS[0])
    assert all_inputs(workspace)[KEY].retired == [KERNELS[0]]
    catch_up(workspace)
    (workspace.inbox / "mi300x" / "a.csv").unlink()
    ingest(workspace)
    content = path.read_bytes()
    change_a_digit(path)
    assert call("export", "--format", "kernel-set", "--output", "-").code == 0
    assert path.read_bytes() == content


def test_a_drop_that_left_the_inbox_is_made_again_without_the_ledger(workspace, drop_id):
    before = latencies(workspace, drop_id)
    (workspace.inbox / "mi300x" / "a.csv").unlink()
    drop_index_path(workspace).unlink()
    ingest(workspace)
    shutil.rmtree(workspace.root / "normalized")
    assert latencies(workspace, drop_id) == before
    cut(workspace.root / "summaries" / f"{drop_id}.json")
    assert summary_of(workspace, drop_id).rows == len(before)
    assert not read_drop_index(workspace).active()


@pytest.mark.parametrize("name", ["content", "drop.json"])
def test_what_cannot_be_made_again_is_named_with_the_way_out(workspace, drop_id, name):
    before = latencies(workspace, drop_id)
    drop(workspace, "a.csv", timings(6, seed=1))
    cut(workspace.root / "drops" / drop_id / name)
    normalized_path(workspace, KEY, drop_id).unlink()
    with pytest.raises(PipelineError, match=f"{drop_id}/{name} is damaged.*add that file again"):
        latencies(workspace, drop_id)
    drop(workspace, "a.csv", timings(6))
    assert latencies(workspace, drop_id) == before


@pytest.mark.parametrize("damage", [*DAMAGE, lambda path: path.write_text("{}")])
def test_a_damaged_ledger_is_named_and_made_again_with_nothing_to_train(workspace, drop_id, damage):
    before = fingerprint(workspace)
    damage(drop_index_path(workspace))
    status = call("status")
    assert status.code == 1
    assert "ledger.json is damaged or missing: `kernel-pipeline run`" in status.err
    ingest(workspace)
    assert fingerprint(workspace) == before


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_batch_stands_for_what_is_waiting(workspace, damage):
    drop(workspace, "night_1234567890123456789012345.csv", timings(3))
    batch = ingestion.open_batch(workspace, list(ingestion.waiting(workspace)))
    ingestion.receive(workspace, batch)
    damage(workspace.root / "batches" / f"{batch}.json")
    assert [outcome.status for outcome in ingestion.ingest(workspace, batch).drops.values()] == [
        "ingested"
    ]


def test_looking_at_an_unchanged_inbox_hashes_nothing(workspace, drop_id, monkeypatch):
    monkeypatch.delattr("hashlib.file_digest")
    monkeypatch.delattr("kernel_pipeline.common.streams.decompressed")
    assert not ingestion.waiting(workspace)


def test_the_tables_of_a_format_1_workspace_are_checked_too(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "workspace_format_1.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    workspace = Workspace.open()
    drop_id = read_drop_index(workspace).files["mi300x/a.csv"].drop
    before = latencies(workspace, drop_id)
    path = normalized_path(workspace, KEY, drop_id)
    content = bytearray(path.read_bytes())
    content[1000:5000] = bytes(4000)
    path.write_bytes(content)
    assert latencies(workspace, drop_id) == before
    assert read_summary(workspace, drop_id).rows == len(before)


def test_a_toolchain_that_the_file_gives_is_the_drops(workspace):
    table = timings(3).assign(toolchain="rocm 7.1")
    table.loc[0, "toolchain"] = "rocm 6.4"
    drop(workspace, "in_file.csv", table)
    drop(workspace, "in_sidecar.csv", table, toolchain="rocm 7.2")
    drop(workspace, "nowhere.csv", timings(3))
    assert [outcome.toolchain for outcome in ingest(workspace)] == ["rocm 7.1", "rocm 7.2", None]
