"""Workspaces of older formats. Their fixtures were made by those releases: never make them again."""

import errno
import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.config import read_mapping
from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.files import checksums
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.runtime import files
from kernel_pipeline.runtime.constraints import RULE_PARAMETERS, known_rules
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.sidecar import read_sidecars
from kernel_pipeline.workspace import migrations
from kernel_pipeline.workspace.kernel_names import NameClaims
from kernel_pipeline.workspace.migrations import format1_model
from kernel_pipeline.workspace.records import read_record
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.support import (
    KEY,
    call,
    catch_up,
    configure,
    drop,
    model_status,
    timings,
    train_versions,
)
from kernel_pipeline_tests.surface import PROBLEM, unpack_workspace


def assert_same_picks(workspace):
    picks = call("select", "--problems", workspace.root / "problems.csv", "--top", 3).table
    then = pd.read_csv(workspace.root / "picks.csv")
    pd.testing.assert_frame_equal(picks[list(then)], then, rtol=1e-4)
    return then


def test_a_format_1_workspace_opens_whole_and_goes_on(tmp_path):
    """It was made by the first release, from made-up timings. Never make it again."""
    workspace = Workspace.open(unpack_workspace(1, tmp_path))
    status = read_snapshot(workspace)
    (model,) = status.models
    assert model.served_number == 1
    assert model.state.latest == 2
    assert model.served.scored == 30
    assert model.verdict.status == "not_run"
    assert [each.status for each in status.drops] == ["ingested", "quarantined", "refused"]
    assert_same_picks(workspace)
    for form in ("kernel-set", "model"):
        assert (
            call("export", "--format", form, "--version", 2, "--output", tmp_path / form).code == 0
        )
    assert Selector.from_file(tmp_path / "model").rank(PROBLEM) == Selector.load(version=2).rank(
        PROBLEM
    )
    assert call("report").code == 0
    # Every drop is read again under today's device profiles, and gives the same tables.
    assert ingestion.waiting(workspace)
    assert catch_up(workspace) == []
    drop(workspace, "more.csv", timings(10, seed=2))
    assert [(decision.action, decision.version) for decision in catch_up(workspace)] == [
        ("promoted", 3)
    ]
    assert call("rollback").code == 0
    assert_same_picks(workspace)


def test_a_waiver_of_format_1_finds_its_rule():
    gemm = ModelKey(op_type="gemm", dtype="fp16", layout="ccr", device="mi300x", family="ck")
    device = Device(name="mi300x", arch="gfx942", num_cus=304).properties("fp16")
    fields = dict.fromkeys([*"mnk", "mask", "hdim_q", "hdim_v"], 1)
    kernel = dict.fromkeys(RULE_PARAMETERS, 1)
    keys = [replace(gemm, op_type=op_type) for op_type in ("gemm", "grouped_conv", "fmha")]
    today = {rule.id for key in keys for rule in known_rules(key, device, fields, kernel)}
    stored = {
        "a 2-D kernel cannot run a 3-D problem, nor the reverse": "ndim",
        "its tiles do not fit in shared memory": "shared_memory",
        "it is built for another mask": "ck_for_mask",
        "hdim_q is more than it is built for": "ck_max_hdim_q",
        "k is not a multiple of tile_k, and it is built without pad_k": "ck_pad_k",
        "k is not a multiple of tile_k × split_k": "ck_split_k",
        "m is not a multiple of its vector width for A": "ck_vector_a",
    }
    assert {message: format1_model._rule_id(message) for message in stored} == stored
    assert set(stored.values()) <= today


def test_a_format_2_workspace_and_its_model_file_open_whole_and_go_on(tmp_path):
    """It was made from made-up timings, and has waived rules. Never make it again."""
    workspace = Workspace.open(unpack_workspace(2, tmp_path))
    (model,) = read_snapshot(workspace).models
    assert model.served_number == 1
    assert model.state.latest == 2
    then = assert_same_picks(workspace)
    problems = pd.read_csv(workspace.root / "problems.csv")
    picks = Selector.from_file(workspace.root / "exported.kpmodel").rank_many(problems, top=3)
    assert picks["kernel"].tolist() == then["kernel"].tolist()
    # Its list of retired kernels is newer than its versions.
    assert catch_up(workspace)[0].version == 3
    assert Selector.load(version=3).record.kernels == 17


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def contents(root):
    return {name: sum for name, sum in checksums(root).items() if not name.startswith("locks/")}


@pytest.mark.parametrize("number", [1, 2])
def test_every_record_gets_a_checksum_and_nothing_of_the_users_changes(tmp_path, number):
    root = unpack_workspace(number, tmp_path)
    before = contents(root)
    Workspace.at(root)
    assert json.loads((root / "workspace.json").read_text()) == {"format": 3}
    patterns = ("models/*/*.json", "models/*/*/*.json", "drops/*/*.json", "validations/*/*/*")
    records = [path for pattern in patterns for path in root.glob(pattern)]
    assert len(records) >= 9
    assert [path for path in records if "checksum" not in json.loads(path.read_text())] == []
    after = contents(root)
    rewritten = {name for name in before if before[name] != after.get(name)}
    derived = ("batches/", "training_sets/", "summaries/", "ledger.json", "workspace.json")
    assert {root / name for name in rewritten if not name.startswith(derived)} <= set(records)


class Killed(BaseException):
    pass


def test_a_kill_at_any_write_ends_as_an_undisturbed_migration(tmp_path, monkeypatch):
    original = unpack_workspace(2, tmp_path / "original")
    writes = []
    limit = None

    def sync(path):
        """It is called just before each rename, and just after."""
        writes.append(path)
        if len(writes) == limit:
            monkeypatch.setattr(files, "_remove", lambda _: None)  # a kill cleans nothing up
            raise Killed

    remove = files._remove
    monkeypatch.setattr(files, "_sync", sync)
    expected = contents(Workspace.at(shutil.copytree(original, tmp_path / "expected")).root)
    count = len(writes)
    assert count > 50
    for limit in [*range(1, count - 4, 5), *range(count - 4, count + 1)]:
        root = shutil.copytree(original, tmp_path / str(limit))
        writes.clear()
        with pytest.raises(Killed):
            Workspace.at(root)
        monkeypatch.setattr(files, "_remove", remove)
        after = contents(Workspace.at(root).root)
        assert {n: s for n, s in after.items() if "/." not in f"/{n}" or n in expected} == expected
        shutil.rmtree(root)


def test_a_draft_that_a_kill_left_behind_undoes_no_later_decision(tmp_path, monkeypatch):
    root = unpack_workspace(2, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(migrations.shutil, "rmtree", lambda *_, **__: None)
        Workspace.at(root)
    assert (root / ".migration").exists()
    assert call("promote", 2).code == 0
    (root / "workspace.json").unlink()
    assert model_status()["version"] == 2


def test_older_releases_keep_out_of_a_half_converted_workspace(tmp_path, monkeypatch):
    def killed(*_):
        raise Killed

    root = unpack_workspace(2, tmp_path)
    monkeypatch.setattr(migrations, "_install", killed)
    with pytest.raises(Killed):
        Workspace.at(root)
    assert json.loads((root / "workspace.json").read_text())["format"] == 3


@pytest.mark.parametrize("change", [{"drops": 7}, {"figures": []}, {"notes": None}], ids=str)
def test_a_record_of_the_wrong_shape_costs_only_its_version(tmp_path, change):
    folder = unpack_workspace(1, tmp_path) / "models" / KEY
    edit(folder / "v1" / "version.json", **change)
    assert "v1/version.json is damaged" in model_status()["damage"]
    assert Selector.load(version=2).version == 2


@pytest.fixture
def read_only(monkeypatch):
    """Permissions would not stop root."""

    def denied(path, **_):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(migrations, "FileLock", denied)


@pytest.mark.parametrize("number", [1, 2])
def test_a_read_only_workspace_answers_and_takes_no_decision(tmp_path, read_only, number):
    root = unpack_workspace(number, tmp_path)
    before = contents(root)
    assert_same_picks(Workspace.at(root))
    assert model_status()["version"] == 1
    assert call("export", "--format", "kernel-set", "--output", "-").code == 0
    assert [call(*command).code for command in (["promote"], ["run"])] == [1, 1]
    assert contents(root) == before


@pytest.mark.parametrize("name", ["v1/model/trees.json", "v1/version.json", "service.json"])
def test_a_file_that_is_restored_after_the_migration_is_converted_then(tmp_path, name):
    root = unpack_workspace(1, tmp_path)
    path = root / "models" / KEY / name
    backup = path.read_bytes()
    path.write_bytes(backup[:100])
    refused = call("select", "--problems", root / "problems.csv")
    assert refused.code == 1
    assert path.name in refused.err
    path.write_bytes(backup)
    assert_same_picks(Workspace.at(root))
    assert json.loads((root / "workspace.json").read_text()) == {"format": 3}


def test_a_workspace_that_lost_its_format_file_is_migrated_once(tmp_path):
    root = unpack_workspace(1, tmp_path)
    (root / "workspace.json").unlink()
    assert_same_picks(Workspace.open(root))
    before = contents(root)
    (root / "workspace.json").unlink()
    assert contents(Workspace.open(root).root) == before


def test_a_table_that_was_damaged_before_the_migration_is_rebuilt(tmp_path):
    root = unpack_workspace(1, tmp_path)
    path = min(root.glob("normalized/*/*"))
    intact = pd.read_parquet(path)["latency_ms"]
    path.write_bytes(path.read_bytes()[:1000] + bytes(4000) + path.read_bytes()[5000:])
    table = Workspace.open(root).drops.read_table(KEY, path.stem, ("latency_ms",))
    assert table.rows["latency_ms"].tolist() == intact.tolist()


@pytest.mark.parametrize(("by", "actions"), [("gate", ["promoted"]), ("person", [])])
def test_a_sparse_version_of_format_1_is_retrained_unless_a_person_chose_it(tmp_path, by, actions):
    folder = unpack_workspace(1, tmp_path) / "models" / KEY
    edit(folder / "v1" / "version.json", pairs=270)
    first, *later = json.loads((folder / "service.json").read_text())["decisions"]
    edit(folder / "service.json", decisions=[first | {"by": by}, *later])
    assert model_status()["partial"]
    assert model_status()["figures"]["shortlist"] is None
    assert [decision.action for decision in catch_up(Workspace.open())] == actions
    assert catch_up(Workspace.open()) == []


@pytest.mark.parametrize("namespace", [None, "acme"])
def test_the_launchpads_choices_and_the_shared_namespace_become_settings(tmp_path, namespace):
    root = unpack_workspace(1, tmp_path)
    options = {"namespace": namespace, "within": 0.9}
    edit(root / "models" / KEY / "service.json", export_options=options)
    Workspace.open(root)
    settings = read_mapping(root / "assets_config" / "exports" / f"{KEY}.yaml")
    assert settings == {"namespace": namespace or "kernel_selector", "within": 0.9}


def test_a_feedback_drop_says_in_its_sidecar_what_its_wording_said(tmp_path):
    root = unpack_workspace(1, tmp_path)
    kernel = pd.read_csv(root / "picks.csv")["kernel"][0]
    path = root / "inbox" / "mi300x" / f"validation_failures_{digest(KEY)[:8]}_1.csv"
    error = "failed: crash (the kernel failed on several problems, and is barred from all)"
    path.write_text(
        f'm,n,k,kernel,latency_ms,is_valid,error\n64,64,64,{kernel},0,False,"{error}"\n'
    )
    path.with_name(f"{path.name}.source.yaml").write_text("problem_columns: [m, n, k]\n")
    assert kernel not in call("select", "--problems", root / "problems.csv").out
    workspace = Workspace.open(root)
    catch_up(workspace)
    latest = workspace.model(KEY).version(workspace.model(KEY).state().latest)
    assert [drop.is_feedback for drop in latest.drops] == [False, True]


@pytest.mark.parametrize("name", ["2_decisions", "3"])
def test_a_pin_a_quarantine_and_a_verdict_outlast_opening_and_a_run(tmp_path, name):
    workspace = Workspace.open(unpack_workspace(name, tmp_path))
    then = json.loads((workspace.root / "status.json").read_text())

    def decisions(status):
        models = [
            (model["key"], model["version"], model["latest_version"], model["pinned"])
            for model in status["models"]
        ]
        return models, [(drop["id"], drop["status"], drop["reason"]) for drop in status["drops"]]

    def assert_same_picks_of(model):
        question = ["--model", model, "--problems", workspace.root / "problems.csv", "--top", 3]
        picks = pd.read_csv(workspace.root / f"picks_{model}.csv")
        now = call("select", *question).table
        pd.testing.assert_frame_equal(now[list(picks)], picks, rtol=1e-4)

    now = json.loads(call("status", "--json").out)
    assert decisions(now) == decisions(then)
    assert [drop["status"] for drop in now["drops"]].count("quarantined") == 1
    verdict, stored_verdict = (status["models"][1]["validation"] for status in (now, then))
    assert verdict.items() >= stored_verdict.items()
    assert verdict["status"] == "passed"
    assert_same_picks_of("mi300x")
    assert_same_picks_of("cpu")
    catch_up(workspace)
    (pinned, *_), drops = decisions(json.loads(call("status", "--json").out))
    assert (pinned, drops) == ((KEY, 1, 2, True), decisions(then)[1])
    assert_same_picks_of("mi300x")


def test_a_kernel_keeps_its_claim_to_a_name(tmp_path):
    path = unpack_workspace(2, tmp_path) / "autotune" / "add.fp32.cpu.autotune.json"
    origin = dict.fromkeys(("file", "module", "qualname", "code", "variant"), "")
    path.parent.mkdir()
    path.write_text(json.dumps({"claims": [{"op_type": "add", "origin": origin | {"stamp": "1"}}]}))
    Workspace.open()
    assert read_record(NameClaims, path).claims[0].origin.code_hash == "1"


def test_an_older_dagster_instance_gets_the_quiet_log_level(tmp_path):
    path = unpack_workspace(2, tmp_path) / "dagster" / "dagster.yaml"
    path.parent.mkdir()
    path.write_text("# mine\ntelemetry: {enabled: false}\n")
    Workspace.open()
    assert path.read_text().startswith("# mine\n")
    assert set(read_mapping(path)) == {"telemetry", "python_logs"}


def test_a_copy_of_the_models_alone_answers(tmp_path):
    original = unpack_workspace(1, tmp_path / "original")
    shutil.copytree(original / "models", tmp_path / "workspace" / "models")
    for name in ("problems.csv", "picks.csv"):
        shutil.copy(original / name, tmp_path / "workspace")
    assert_same_picks(Workspace.at())


def test_an_export_with_no_checksum_is_set_aside_and_not_overwritten(tmp_path):
    root = unpack_workspace(1, tmp_path)
    (folder := root / "exports" / KEY).mkdir(parents=True)
    (folder / "kernel_set.json").write_text("edited")
    record = {"version": 1, "stamp": "", "options": {}, "files": ["kernel_set.json"]}
    (folder / "exports.json").write_text(json.dumps(record))
    configure(Workspace.open(), exports={"formats": ["kernel-set"]})
    assert "kernel_set.json.kept-" in call("run", "--no-validate").err
    assert [path.read_text() for path in folder.glob("*.kept-*")] == ["edited"]


def test_only_a_sweeps_own_sidecar_is_marked_as_a_sweeps(tmp_path):
    folder = unpack_workspace(2, tmp_path) / "inbox" / "mi300x"
    names = ("sweep_cpu_gemm_20261225_103114.csv", "sweep_of_mine.csv")
    for name in names:
        (folder / name).touch()
        (folder / f"{name}.source.yaml").write_text("dtype: fp16\n")
    Workspace.open()
    assert [read_sidecars(folder / name).written_by for name in names] == ["sweep", None]


def test_rows_that_read_otherwise_now_undo_no_promotion_of_an_earlier_version(stored):
    workspace = stored(train_versions, 2)
    assert call("promote", 1).code == 0
    with workspace.model(KEY).changing_state() as state:
        state.trained_on = "the digest of the tables as they were read before"
    assert [(d.action, d.rule) for d in catch_up(workspace)] == [("held", "undoes_rollback")]
