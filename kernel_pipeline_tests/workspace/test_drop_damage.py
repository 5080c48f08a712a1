"""Damage to a drop's copy, to what follows from it, and to the ledger."""

import json
import os
import shutil
from pathlib import Path

import pytest

from kernel_pipeline import PipelineError
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.training_inputs import all_inputs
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
    return workspace.drops.read_table(KEY, drop_id, ("latency_ms",)).rows["latency_ms"].tolist()


def inputs_digest(workspace):
    return all_inputs(workspace)[KEY].inputs_digest


@pytest.fixture
def drop_id(workspace):
    drop(workspace, "a.csv", timings(6))
    ingest(workspace)
    return workspace.drops.ledger().files["mi300x/a.csv"].drop


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "pattern", ["drops/*/content", "drops/*/drop.json", "normalized/*/*", "summaries/*"]
)
def test_the_next_ingest_makes_a_damaged_file_again(workspace, drop_id, pattern, damage):
    (path,) = workspace.root.glob(pattern)
    content = path.read_bytes()
    before = inputs_digest(workspace)
    damage(path)
    ingest(workspace)
    if path.name == "drop.json":
        assert json.loads(path.read_text())["modified_at"] == json.loads(content)["modified_at"]
    else:
        assert path.read_bytes() == content
    assert inputs_digest(workspace) == before
    assert not ingestion.waiting(workspace)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_table_is_never_read_although_its_copy_is_cut_too(workspace, drop_id, damage):
    before = latencies(workspace, drop_id)
    damage(workspace.drops.table_path(KEY, drop_id))
    cut(workspace.root / "drops" / drop_id / "content")
    assert latencies(workspace, drop_id) == before


def test_training_and_retiring_read_checked_tables(workspace, drop_id):
    path = workspace.drops.table_path(KEY, drop_id)
    cut(path)
    (workspace.root / "retired_kernels.txt").write_text(KERNELS[0])
    assert all_inputs(workspace)[KEY].retired == [KERNELS[0]]
    catch_up(workspace)
    (workspace.inbox / "mi300x" / "a.csv").unlink()
    ingest(workspace)
    content = path.read_bytes()
    change_a_digit(path)
    assert call("export", "--format", "kernel-set", "--output", "-").code == 0  # it reads no drop
    workspace.drops.read_table(KEY, drop_id, ())
    assert path.read_bytes() == content


def test_a_drop_that_left_the_inbox_is_made_again_without_the_ledger(workspace, drop_id):
    before = latencies(workspace, drop_id)
    (workspace.inbox / "mi300x" / "a.csv").unlink()
    workspace.drops.ledger_path.unlink()
    ingest(workspace)
    shutil.rmtree(workspace.root / "normalized")
    assert latencies(workspace, drop_id) == before
    cut(workspace.root / "summaries" / f"{drop_id}.json")
    assert workspace.drops.summary(drop_id).rows == len(before)
    assert not workspace.drops.ledger().active()


@pytest.mark.parametrize("name", ["content", "drop.json"])
def test_what_cannot_be_made_again_is_named_with_the_way_out(workspace, drop_id, name):
    before = latencies(workspace, drop_id)
    drop(workspace, "a.csv", timings(6, seed=1))
    cut(workspace.root / "drops" / drop_id / name)
    workspace.drops.table_path(KEY, drop_id).unlink()
    with pytest.raises(PipelineError, match=f"{drop_id}/{name} is damaged.*add that file again"):
        latencies(workspace, drop_id)
    drop(workspace, "a.csv", timings(6))
    assert latencies(workspace, drop_id) == before


@pytest.mark.parametrize("damage", [*DAMAGE, lambda path: path.write_text("{}")])
def test_a_damaged_ledger_is_named_and_made_again_with_nothing_to_train(workspace, drop_id, damage):
    before = inputs_digest(workspace)
    damage(workspace.drops.ledger_path)
    status = call("status")
    assert status.code == 1
    assert "ledger.json is damaged or missing: `kernel-pipeline run`" in status.err
    ingest(workspace)
    assert inputs_digest(workspace) == before


def test_what_was_received_is_normalized_later_without_being_named(workspace):
    drop(workspace, "a.csv", timings(3))
    ingestion.receive(workspace, list(ingestion.waiting(workspace)))
    assert [result.status for result in ingestion.ingest(workspace).drops.values()] == ["ingested"]
    assert ingestion.ingest(workspace).drops == {}


def test_deleted_manifests_are_rebuilt_with_nothing_to_train(workspace, drop_id):
    before = inputs_digest(workspace)
    shutil.rmtree(workspace.root / "manifests")
    assert [result.status for result in ingest(workspace)] == ["ingested"]
    assert inputs_digest(workspace) == before


def test_looking_at_an_unchanged_inbox_hashes_nothing(workspace, drop_id, monkeypatch):
    monkeypatch.delattr("hashlib.file_digest")
    monkeypatch.delattr("kernel_pipeline.common.streams.decompressed")
    assert not ingestion.waiting(workspace)


def test_a_toolchain_that_the_file_gives_is_the_drops(workspace):
    table = timings(3).assign(toolchain="rocm 7.1")
    table.loc[0, "toolchain"] = "rocm 6.4"
    drop(workspace, "in_file.csv", table)
    drop(workspace, "in_sidecar.csv", table, toolchain="rocm 7.2")
    drop(workspace, "nowhere.csv", timings(3))
    assert [outcome.toolchain for outcome in ingest(workspace)] == ["rocm 7.1", "rocm 7.2", None]
