"""`run` on a corrected file, with and without --replace."""

from functools import partial

import pytest

from kernel_pipeline import Selector
from kernel_pipeline.cli.run_view import show_ingested
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.pipeline.run import add_files, bring_up_to_date
from kernel_pipeline.pipeline.stages import INGEST
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.workspace import INBOX_MARKER
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    call,
    catch_up,
    drop,
    ingest,
    timings,
)

MI250X_KEY = KEY.replace("mi300x", "mi250x")
run = partial(call, "run", "--no-validate")


def write(path, table):
    path.parent.mkdir(exist_ok=True)
    table.to_csv(path, index=False)
    return path


def contents(workspace):
    paths = [path for path in workspace.inbox.rglob("*") if path.name != INBOX_MARKER]
    return sorted(path.relative_to(workspace.inbox).as_posix() for path in paths)


def replace(workspace, *paths, **flags):
    """Does `run --replace` without Dagster, and with no stage but the ingest."""

    def only_ingest(stage, partitions):
        if stage is INGEST:
            stage.do(workspace, *partitions, Observer())
        return [(partition, None) for partition in partitions]

    added, _ = add_files(workspace, list(paths), Sidecar(**flags), print, replace=True)
    bring_up_to_date(workspace, only_ingest, added, show_ingested, validate=False, replace=True)


def serving(workspace):
    return [model.key for model in read_snapshot(workspace).models if model.served_number]


@pytest.mark.usefixtures("without_jobs")
def test_a_namesake_is_added_with_a_warning_and_replaces_on_request(workspace, tmp_path):
    wrong = timings(40, night=1).assign(correct=True)
    wrong.loc[wrong["kernel"] == KERNELS[0], "latency_ms"] /= 8
    path = write(tmp_path / "t.csv", wrong)
    old = inbox.add(workspace, path, Sidecar(device="mi300x"))
    catch_up(workspace)
    problem = {"m": 1500, "n": 1500, "k": 1500}
    assert Selector.load().best(problem).kernel == KERNELS[0]

    write(path, timings(40))
    added = run(path, "--device", "mi300x")
    assert f"kept the earlier t.csv, at {old}" in added.err
    assert "--replace" in added.err
    with workspace.model(KEY).changing_state() as state:  # whatever the gate made of the two
        (new,) = [
            f.drop for name, f in workspace.drops.ledger().files.items() if name.count("/") > 1
        ]
        state.quarantined[new] = "it contradicts the others"

    replaced = run(path, "--device", "mi300x", "--replace")
    assert replaced.code == 0
    assert f"replaced the earlier mi300x/t.csv; {workspace.root / 'drops'}" in replaced.err
    assert contents(workspace) == ["mi300x", "mi300x/t.csv", "mi300x/t.csv.source.yaml"]
    assert old.read_bytes() == path.read_bytes()
    assert Selector.load().best(problem).kernel != KERNELS[0]
    assert not workspace.model(KEY).state().released


def test_replace_needs_a_file():
    assert call("run", "--replace").code == 2


@pytest.mark.parametrize("rows", [72, 60], ids=["same content", "mostly the same"])
def test_a_corrected_device_takes_the_mislabelled_model_out_of_service(workspace, tmp_path, rows):
    path = write(tmp_path / "t.csv", timings(4))
    inbox.add(workspace, path, Sidecar(device="mi250x"))
    catch_up(workspace)
    replace(workspace, write(path, timings(4)[:rows]), device="mi300x")
    catch_up(workspace)
    assert serving(workspace) == [KEY]


def test_another_devices_namesake_with_its_own_timings_is_not_replaced(workspace, tmp_path):
    write(workspace.inbox / "mi250x" / "t.csv", timings(4, night=1))
    drop(workspace, "t.csv", timings(4))
    catch_up(workspace)
    replace(workspace, write(tmp_path / "t.csv", timings(4, night=2)), device="mi300x")
    catch_up(workspace)
    assert "mi250x/t.csv" in contents(workspace)
    assert serving(workspace) == [MI250X_KEY, KEY]


def test_a_moved_file_withdraws_its_model_and_a_removed_namesake_does_not(workspace):
    moved = drop(workspace, "results.csv", timings(4))
    removed = write(workspace.inbox / "mi250x" / "results.csv", timings(4, seed=1))
    catch_up(workspace)
    removed.unlink()
    (workspace.inbox / "mi325x").mkdir()
    moved.rename(workspace.inbox / "mi325x" / "renamed.csv")
    ingest(workspace)
    assert serving(workspace) == [MI250X_KEY]


def test_every_namesake_goes_with_its_own_extras_and_nothing_else(workspace, tmp_path):
    path = tmp_path / "t.csv.debug"
    (tmp_path / "t.csv").write_text("# its companion\n")
    earlier = [("mi250x", 9, 36), ("mi250x", 9, 30), ("mi300x", 2, 36), (None, 3, 36)]
    for device, seed, rows in earlier:
        inbox.add(workspace, write(path, timings(2, seed=seed)[:rows]), Sidecar(device=device))
    write(workspace.inbox / "mi250x" / "t.csv.log", timings(2, seed=8))
    (workspace.inbox / "mi250x" / "t.csv.source.yaml").write_text("toolchain: shared\n")
    (tmp_path / "t.csv").unlink()
    replace(workspace, write(path, timings(2, seed=9)), device="mi300x")
    assert contents(workspace) == [
        "mi250x",
        "mi250x/t.csv.log",
        "mi250x/t.csv.source.yaml",
        "mi300x",
        "mi300x/t.csv.debug",
        "mi300x/t.csv.debug.source.yaml",
    ]
    assert len(list(workspace.root.glob("drops/*/content"))) == 6


@pytest.mark.parametrize("mistake", ["content", "flags"])
def test_a_refused_replacement_leaves_the_old_file_as_it_was(workspace, tmp_path, capsys, mistake):
    path = write(tmp_path / "t.csv", timings(2))
    inbox.add(workspace, path, Sidecar(device="mi300x"))
    ingest(workspace)
    before = workspace.drops.ledger().feeding()[KEY].keys()
    if mistake == "content":
        path.write_text("")
    replace(workspace, path, device="mi300x", arch="gfx950" if mistake == "flags" else None)
    assert "kept the earlier mi300x/t.csv: its replacement" in capsys.readouterr().err
    assert workspace.drops.ledger().feeding()[KEY].keys() == before
    replace(workspace, write(path, timings(3)), device="mi300x")
    assert contents(workspace) == ["mi300x", "mi300x/t.csv", "mi300x/t.csv.source.yaml"]


def test_a_replaced_file_stops_counting_also_without_the_inboxs_marker(workspace, tmp_path):
    write(workspace.inbox / "mi250x" / "t.csv", timings(2))
    (workspace.inbox / INBOX_MARKER).unlink()
    replace(workspace, write(tmp_path / "t.csv", timings(2)), device="mi300x")
    assert list(workspace.drops.ledger().feeding()) == [KEY]


def test_files_of_one_call_do_not_replace_each_other(workspace, tmp_path):
    drop(workspace, "t.csv", timings(2))
    paths = [write(tmp_path / str(seed) / "t.csv", timings(3, seed=seed)) for seed in (1, 2)]
    replace(workspace, *paths, device="mi300x")
    rows = [outcome.valid_rows[KEY] for outcome in workspace.drops.ledger().active().values()]
    assert rows == [3 * len(KERNELS)] * 2


def test_the_users_own_file_is_not_removed_through_a_linked_folder(workspace, tmp_path):
    path = write(tmp_path / "share" / "t.csv", timings(2))
    (workspace.inbox / "mi250x").symlink_to(path.parent)
    replace(workspace, path, device="mi300x")
    assert path.exists()
