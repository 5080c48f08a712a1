"""The exports/ folder."""

import errno
import json
import os
import shutil
import subprocess

import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.common.files import checksums
from kernel_pipeline.pipeline.export import Exporter
from kernel_pipeline.pipeline.publish import publish
from kernel_pipeline.pipeline.scheduling import unpublished
from kernel_pipeline.pipeline.stages import EXPORT, run_until
from kernel_pipeline.workspace.exports import exports_folder, shared_export_settings
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline_tests.exporting.helpers import publish_two_versions
from kernel_pipeline_tests.support import (
    KERNELS,
    KEY,
    call,
    catch_up,
    configure,
    drop,
    model_status,
    note_texts,
    timings,
)

PACKAGE = KEY.replace(".", "_")


@pytest.fixture
def exported(stored):
    return stored(publish_two_versions)


def promote_a_third_version(workspace):
    """Leaves the exports of version 2 in place."""
    publish_two_versions(workspace)
    drop(workspace, "2.csv", timings(40, seed=2))
    catch_up(workspace)


def header(workspace):
    return (exports_folder(workspace, KEY) / "selector.hpp").read_text()


def test_a_rollback_leaves_no_header_of_the_withdrawn_version(exported):
    assert "model_version = 2" in header(exported)
    assert "now holds version 1" in call("rollback").out
    assert "model_version = 1" in header(exported)
    for name in ("selector.kpmodel", f"{PACKAGE}/model.kpmodel"):
        assert Selector.from_file(exports_folder(exported, KEY) / name).version == 1


def test_the_full_model_can_be_loaded_all_through_a_rollback(exported, monkeypatch):
    seen = []
    export = Exporter.export

    def watched(exporter, form):
        seen.append(Selector.from_file(exports_folder(exported, KEY) / "selector.kpmodel").version)
        return export(exporter, form)

    monkeypatch.setattr(Exporter, "export", watched)
    assert call("rollback").code == 0
    assert set(seen) == {2}


def test_a_withdrawn_version_is_gone_even_if_the_next_one_cannot_be_made(exported, monkeypatch):
    monkeypatch.setattr(Exporter, "export", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        call("rollback")
    assert not exports_folder(exported, KEY).exists()
    assert KEY in unpublished(exported)


@pytest.mark.parametrize("name", ["selector.hpp", "exports.json", f"{PACKAGE}/__init__.py"])
@pytest.mark.parametrize("how", ["deleted", "cut"])
def test_a_damaged_export_is_made_again(exported, name, how):
    path = exports_folder(exported, KEY) / name
    intact = path.read_bytes()
    assert not unpublished(exported)
    if how == "deleted":
        path.unlink()
    else:
        path.write_bytes(intact[:50])
    assert KEY in unpublished(exported)
    publish(exported, KEY, print)
    assert path.read_bytes() == intact


def test_a_withdrawn_models_exports_are_removed(exported):
    for seed in (0, 1):
        drop(exported, f"{seed}.csv", timings(40, seed=seed), device="mi325x")
    run_until(exported, EXPORT)
    assert not exports_folder(exported, KEY).exists()


def settings_file(workspace):
    path = workspace.root / "assets_config" / "exports" / f"{KEY}.yaml"
    path.parent.mkdir(exist_ok=True)
    return path


def shipped_files(workspace):
    files = checksums(exports_folder(workspace, KEY))
    del files["exports.json"]
    return files


def test_what_was_set_for_an_export_lasts_in_the_models_settings_file(exported):
    settings_file(exported).write_text("# ours\nformats: [cpp, kernel-set]  # no Python here\n")
    publish(exported, KEY, print, namespace="on", within=0.8)
    assert settings_file(exported).read_text() == (
        "# ours\nformats: [cpp, kernel-set]  # no Python here\nnamespace: 'on'\nwithin: 0.8\n"
    )
    assert set(shipped_files(exported)) == {"selector.hpp", "kernel_set.json"}
    assert not unpublished(exported)
    shutil.rmtree(exports_folder(exported, KEY))
    run_until(exported, EXPORT)
    assert "namespace on {" in header(exported)
    assert "kernel_selector" not in header(exported)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"namespace": "my-kernels"}, "cannot name a C"),
        ({"candidates": "no_such_set"}, "no such file"),
        ({"formats": ["cp"]}, "formats.0"),
        ({"formats": ["pairs"]}, "formats.0"),
        ({"formats": []}, "at least 1 item"),
        ({"formats": ["tile-engine"]}, "only for CK"),
        ({"withn": 0.9}, "withn: unknown key"),
    ],
)
def test_a_mistake_costs_no_file_even_after_a_promotion(stored, setting, cause):
    exported = stored(promote_a_third_version)
    before = shipped_files(exported)
    with pytest.raises(PipelineError, match=cause):
        publish(exported, KEY, print, **setting)
    assert not settings_file(exported).exists()
    settings_file(exported).write_text(json.dumps(setting))
    with pytest.raises(PipelineError, match=cause):
        publish(exported, KEY, print)
    assert model_status()["version"] == 3
    assert note_texts(exported, "export_failed")
    assert shipped_files(exported) == before


@pytest.mark.parametrize("setting", [{"formats": ["mopen"]}, {"like": {"mopen": "a.txt"}}])
def test_an_unknown_format_in_exports_yaml_is_refused_with_the_known_ones(workspace, setting):
    configure(workspace, exports=setting)
    with pytest.raises(PipelineError, match=r"exports\.yaml: (formats|like).*'miopen'"):
        shared_export_settings(workspace.settings)


def test_a_lost_record_costs_neither_the_files_nor_the_namespace(exported):
    before = shipped_files(exported)
    for path in (exported.root / "models" / KEY).glob("service*.json"):
        path.write_text("{")
    assert call("promote", "--version", 2, "--pin").code == 0
    assert shipped_files(exported) == before
    drop(exported, "2.csv", timings(40, seed=2))
    catch_up(exported)  # version 3 is held
    record = exports_folder(exported, KEY) / "exports.json"
    record.unlink()
    settings_file(exported).write_text("namespace: my-kernels")
    with pytest.raises(PipelineError, match="cannot name"):
        publish(exported, KEY, print)
    assert checksums(record.parent) == before


def test_settings_that_come_before_any_version_serves_last(workspace):
    configure(workspace, promotion={"require_validation": True})
    drop(workspace, "a.csv", timings(40))
    catch_up(workspace)
    assert publish(workspace, KEY, print, namespace="acme") is None
    assert settings_file(workspace).read_text() == "namespace: acme\n"


def test_a_set_that_lacks_its_header_replaces_nothing(stored, monkeypatch):
    exported = stored(promote_a_third_version)

    def no_header(_):
        raise PipelineError("it cannot be distilled")

    before = shipped_files(exported)
    monkeypatch.setattr("kernel_pipeline.exporting.cpp.header.write", no_header)
    assert publish(exported, KEY, print).is_behind
    assert shipped_files(exported) == before
    assert not unpublished(exported)
    assert "keeps its set of version 2" in note_texts(exported, "exports_incomplete")[0]
    settings_file(exported).write_text("formats: [model]")
    assert publish(exported, KEY, print).version == 3
    assert list(shipped_files(exported)) == ["selector.kpmodel"]


def test_a_set_that_may_propose_a_barred_kernel_goes_even_for_an_incomplete_one(
    exported, monkeypatch
):
    def no_header(_):
        raise PipelineError("it cannot be distilled")

    monkeypatch.setattr("kernel_pipeline.exporting.cpp.header.write", no_header)
    table = timings(40, seed=2)
    drop(exported, "checked.csv", table.assign(correct=table["kernel"] != KERNELS[0]))
    run_until(exported, EXPORT)
    assert "selector.hpp" not in shipped_files(exported)
    shipped = Selector.from_file(exports_folder(exported, KEY) / "selector.kpmodel")
    assert KERNELS[0] not in map(str, shipped.rank({"m": 512, "n": 512, "k": 512}))


def test_a_full_disk_leaves_the_earlier_set_intact(exported, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = checksums(exported.root / "exports")
    monkeypatch.setattr("kernel_pipeline.exporting.package.write_package", full)
    with pytest.raises(OSError, match="No space"):
        publish(exported, KEY, print, namespace="acme")
    assert checksums(exported.root / "exports") == before


def test_the_exports_follow_their_list_of_candidates(exported):
    listed = exported.root / "assets_config" / "built.txt"
    settings_file(exported).write_text("candidates: built.txt\nformats: [model]")
    for names in (KERNELS[:3], KERNELS[5:7]):
        listed.write_text("\n".join(names))
        assert KEY in unpublished(exported)
        publish(exported, KEY, print)
        selector = Selector.from_file(exports_folder(exported, KEY) / "selector.kpmodel")
        assert {pick.kernel for pick in selector.rank({"m": 64, "n": 64, "k": 64})} == set(names)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_two_headers_share_a_source_file_and_one_keeps_the_short_name(exported):
    drop(exported, "other.csv", timings(10), device="mi325x")
    catch_up(exported)
    keys = [KEY, KEY.replace("mi300x", "mi325x")]
    publish(exported, keys[1], print)
    for included, names in (
        (keys, [key.replace(".", "_") for key in keys]),
        (keys[:1], ["kernel_selector"]),
    ):
        source = [f'#include "{key}/selector.hpp"' for key in included]
        source += [f"auto pick_{name} = {name}::select(64, 64, 64);" for name in names]
        command = ["c++", "-std=c++17", "-fsyntax-only", "-I", exported.root / "exports"]
        subprocess.run([*command, "-xc++", "-"], input="\n".join(source), text=True, check=True)


def test_a_workspace_that_cannot_be_written_to_still_exports(exported, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("os.access", lambda path, mode, **_: mode != os.W_OK)
    monkeypatch.setattr(Workspace, "lock", refuse)
    assert call("export", "--format", "kernel-set", "--output", tmp_path / "set.json").code == 0


def test_a_users_files_among_the_exports_outlive_every_change(exported):
    folder = exports_folder(exported, KEY)
    users_files = [folder / "CMakeLists.txt", folder / PACKAGE / "README.md"]
    for path in users_files:
        path.write_text("mine")
    (folder / "kernel_set.json").write_text("mine too")
    call("rollback")
    assert [path.read_text() for path in folder.glob("kernel_set.json.kept-*")] == ["mine too"]
    inbox = exported.inbox
    (inbox / "mi300x").rename(inbox / "mi250x")
    run_until(exported, EXPORT)
    left = {path for path in folder.rglob("*") if path.is_file()}
    assert left == {*users_files, *folder.glob("*.kept-*")}


@pytest.mark.parametrize("lost", ["manifests", f"exports/{KEY}/exports.json"])
def test_either_the_record_or_the_manifest_says_which_files_are_ours(exported, lost):
    path = exported.root / lost
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
    assert call("rollback").code == 0
    assert "model_version = 1" in header(exported)
    assert not list(exports_folder(exported, KEY).rglob("*.kept-*"))


def test_an_export_that_a_user_edited_is_neither_lost_nor_left_in_service(exported):
    folder = exports_folder(exported, KEY)
    edited = header(exported) + "// tuned by hand\n"
    (folder / "selector.hpp").write_text(edited)
    settings_file(exported).write_text("formats: [model]")
    assert call("rollback").code == 0
    (set_aside,) = folder.glob("selector.hpp*")
    assert (".kept-" in set_aside.name, set_aside.read_text()) == (True, edited)
    assert not (folder / PACKAGE).exists()


@pytest.mark.parametrize("setting", ["problems", "like", "candidates"])
def test_a_missing_file_in_the_launchpad_changes_nothing(exported, setting):
    before = checksums(exports_folder(exported, KEY))
    with pytest.raises(PipelineError, match=r"typo\.csv"):
        publish(exported, KEY, print, formats=["json"], **{setting: "typo.csv"})
    assert checksums(exports_folder(exported, KEY)) == before
    assert not (exported.root / "assets_config" / "exports").exists()


def test_a_saved_setting_can_be_taken_away(exported):
    (exported.root / "assets_config" / "few.txt").write_text("\n".join(KERNELS[:3]))
    header = exports_folder(exported, KEY) / "selector.hpp"
    for candidates, has_others in (("few.txt", False), ("none", True)):
        publish(exported, KEY, print, candidates=candidates)
        assert any(name in header.read_text() for name in KERNELS[3:]) == has_others
