"""Odd entries in the inbox, and failures that are not a file's fault."""

import errno
import json
import os
from pathlib import Path

import pytest

from kernel_pipeline.libraries import benchmark_files, small_files
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import KEY, call, configure, drop, ingest, timings

ODD_NAMES = [os.fsdecode(b"gr\xf6\xdfe.csv"), "two\nlines.csv", "n" * 251 + ".csv", "ä" * 125]


def statuses(workspace):
    return {file.name: file.status for file in read_snapshot(workspace).drops}


@pytest.mark.slow
def test_odd_entries_cost_only_themselves_and_are_named(workspace):
    folder = drop(workspace, "good.csv", timings(3)).parent
    for seed, name in enumerate([*ODD_NAMES, "#good.csv#"], 1):
        drop(workspace, name, timings(3, seed=seed))
    (folder / os.fsdecode(b"leer\xff.csv")).touch()
    (folder / "loop.csv").symlink_to("loop.csv")
    (folder / "dangling.csv").symlink_to("nothing")
    os.mkfifo(folder / "pipe.csv")
    drop(workspace, "unsure.csv", timings(3, seed=9))
    os.mkfifo(folder / "unsure.csv.source.yaml")
    refused = ["leer\\xff.csv", "loop.csv", "dangling.csv", "pipe.csv", "unsure.csv"]
    refused.append("unsure.csv.source.yaml")
    ingested = ["good.csv", "gr\\xf6\\xdfe.csv", "two\\nlines.csv", *ODD_NAMES[2:]]

    called = call("run", "--no-validate")
    assert called.code == 1
    for name in refused:
        assert f"mi300x/{name} is refused" in called.err
    status = json.loads(call("status", "--json").out)
    assert {file["name"]: file["status"] for file in status["drops"]} == (
        dict.fromkeys(ingested, "ingested") | dict.fromkeys(refused, "refused")
    )
    assert len(status["models"][0]["drops"]) == len(ingested)
    assert not ingestion.waiting(workspace)

    for name in ("loop.csv", "unsure.csv.source.yaml"):
        (folder / name).unlink()
    ingest(workspace)
    assert "loop.csv" not in statuses(workspace)
    assert statuses(workspace)["unsure.csv"] == "ingested"


@pytest.mark.parametrize("name", [*ODD_NAMES, "#a.csv#", "..."], ids=range(6))
def test_a_file_of_any_name_can_be_added_with_its_flags(workspace, tmp_path, name):
    timings(3).to_csv(tmp_path / name, index=False)
    for _ in range(2):
        inbox.add(workspace, tmp_path / name, Sidecar(device="mi300x", toolchain="rocm 7"))
    assert [outcome.toolchain for outcome in ingest(workspace)] == ["rocm 7"]
    assert len(inbox.scan(workspace)) == 1


def test_run_names_each_file_that_it_cannot_take(workspace, tmp_path):
    (tmp_path / "loop.csv").symlink_to("loop.csv")
    os.mkfifo(tmp_path / "pipe.csv")
    paths = [tmp_path / name for name in ("loop.csv", "pipe.csv", "x" * 300)]
    paths.append(workspace.inbox / "#a.csv#")
    paths[-1].touch()
    called = call("run", *paths)
    assert called.code == 1
    assert [line.split(": ")[1] for line in called.err.splitlines()] == list(map(str, paths))


@pytest.mark.parametrize("closed", ["a.csv", "mi300x"])
def test_what_may_not_be_read_is_named_and_does_not_count_as_removed(
    workspace, monkeypatch, closed
):
    drop(workspace, "a.csv", timings(3))
    ingest(workspace)
    scandir = os.scandir

    def listing(path):
        if Path(path).name == closed:
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:  # permissions would not stop root
        patch.setattr(os, "scandir", listing)
        patch.setattr(os, "access", lambda path, _: Path(path).name != closed)
        ingest(workspace)
        assert not ingestion.waiting(workspace)
    (named,) = [file for file in read_snapshot(workspace).drops if file.status == "refused"]
    assert named.name == closed
    assert "Permission denied" in named.reason
    assert list(workspace.drops.ledger().feeding()) == [KEY]
    ingest(workspace)
    assert statuses(workspace) == {"a.csv": "ingested"}


@pytest.mark.parametrize(
    ("name", "good_reads"),
    [("a.csv", 0), ("a.csv.source.yaml", 0), *(("content", reads) for reads in range(4))],
)
def test_a_read_error_at_any_point_is_no_lasting_refusal(workspace, monkeypatch, name, good_reads):
    drop(workspace, "a.csv", timings(3), toolchain="rocm 7")
    real_open = Path.open
    reads = []

    def failing_open(path, *arguments, **options):
        if path.name == name:
            reads.append(path)
            if len(reads) == good_reads + 1:
                raise OSError(errno.EIO, "Input/output error")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", failing_open)
    ingest(workspace)
    assert statuses(workspace) == {"a.csv": "failed"}
    ingest(workspace)
    assert statuses(workspace) == {"a.csv": "ingested"}
    assert len(list((workspace.root / "drops").iterdir())) == 1


def test_our_own_bug_fails_the_run_with_its_traceback_kept_and_spares_the_rest(
    workspace, monkeypatch
):
    drop(workspace, "a.csv", timings(2))
    drop(workspace, "b.csv", timings(3))
    summarize = small_files.summarize

    def buggy(table):
        return 1 / 0 if len(table.rows) == len(timings(2)) else summarize(table)

    with monkeypatch.context() as patch:
        patch.setattr(small_files, "summarize", buggy)
        called = call("run", "--no-validate")
    assert called.code == 1
    assert "mi300x/a.csv: a bug in kernel-pipeline" in called.err
    assert "Traceback" not in called.err
    assert statuses(workspace) == {"a.csv": "failed", "b.csv": "ingested"}
    (log,) = (workspace.root / "logs").iterdir()
    assert str(log) in called.err
    assert "in buggy" in log.read_text()
    ingest(workspace)
    assert statuses(workspace) == {"a.csv": "ingested", "b.csv": "ingested"}


def test_a_refused_file_behind_a_link_is_not_deleted_when_it_is_repaired(workspace, tmp_path):
    (share := tmp_path / "share").mkdir()
    timings(3).to_csv(share / "t.csv", index=False)
    (workspace.inbox / "share").symlink_to(share)
    assert [file.status for file in ingest(workspace)] == ["refused"]
    inbox.add(workspace, share / "t.csv", Sidecar(device="h200"))
    ingest(workspace)
    assert [path.name for path in share.iterdir()] == ["t.csv"]
    assert list(statuses(workspace).values()) == ["ingested"]


def test_an_interrupted_ingest_keeps_what_it_has_read(workspace, monkeypatch):
    for seed in range(4):
        drop(workspace, f"{seed}.csv", timings(2, seed=seed))
    read = []
    normalize_file = benchmark_files.normalize_file

    def interrupted_once(path, *arguments, **options):
        read.append(path)
        if len(read) == 3:
            raise KeyboardInterrupt
        return normalize_file(path, *arguments, **options)

    monkeypatch.setattr(benchmark_files, "normalize_file", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        ingest(workspace)
    ingest(workspace)
    assert len(read) == 5
    assert list(statuses(workspace).values()) == ["ingested"] * 4


@pytest.mark.usefixtures("without_jobs")
def test_a_folder_stands_for_its_benchmark_files_and_their_devices(workspace, tmp_path):
    for seed, name in enumerate(["mi300x/t.csv", "h200/night/t.csv", "h200/.hidden.csv"]):
        (path := tmp_path / "results" / name).parent.mkdir(parents=True, exist_ok=True)
        timings(2, seed=seed).to_csv(path, index=False)
    (tmp_path / "results" / "README.md").write_text("# Results\n")
    called = call("run", tmp_path / "results", "--no-validate")
    assert called.code == 0
    assert "passed over what is no benchmark file: README.md" in called.err
    assert set(workspace.drops.ledger().feeding()) == {KEY, KEY.replace("mi300x", "h200")}
    (tmp_path / "empty").mkdir()
    assert "the folder has no benchmark file" in call("run", tmp_path / "empty").err


def test_a_clusters_password_reaches_no_other_file(workspace, monkeypatch):
    monkeypatch.setenv("KERNEL_PIPELINE_DATABASE_URL", "")
    urls = {
        "database_url": "postgresql://me:hunter2@host/db",
        "broker_url": "redis://:hunter2@host",
    }
    configure(workspace, cluster={"enabled": True, **urls})
    assert (
        "postgres" in (Workspace.open(workspace.root).dagster_home() / "dagster.yaml").read_text()
    )
    files = filter(Path.is_file, workspace.root.rglob("*"))
    assert [path.name for path in files if b"hunter2" in path.read_bytes()] == ["cluster.yaml"]
