"""Work that is started from the launchpad, with its settings."""

from contextlib import suppress

import dagster as dg
import pytest

from kernel_pipeline import Selector
from kernel_pipeline.common.files import checksums
from kernel_pipeline.definitions import build_definitions
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.workspace.exports import exports_folder
from kernel_pipeline_tests.defs.ui import open_ui
from kernel_pipeline_tests.support import (
    KEY,
    call,
    catch_up,
    drop,
    scrambled,
    timings,
)

STEPS = {
    "ingest": "raw",
    "train": "model",
    "validate": "hardware_validation",
    "export": "exports",
}
SETTINGS = {
    "ingest": "files",
    "train": "even_if_unchanged",
    "validate": "problems sample version only_if_missing",
    "export": "formats namespace within candidates problems like",
    "update_all": "validate_on_hardware",
    "sweep": "family op variant dtype layout config device problems problem limit builds minutes"
    " budget start_from shortlist",
    "promote": "model version reason pin",
    "rollback": "model version reason pin",
    "release": "drop reason",
    "accept": "model reason",
}


def test_the_launchpad_shows_and_describes_every_setting(workspace):
    with open_ui(workspace) as ui:
        for job, names in SETTINGS.items():
            opens_with, shapes = ui.launchpad(job)
            settings = set(names.split())
            assert set(opens_with[STEPS.get(job, job)]["config"]) == settings
            assert any(set(shape) == settings and all(shape.values()) for shape in shapes)


@pytest.mark.slow
def test_a_bad_setting_fails_the_run_with_one_sentence_and_changes_nothing(served, ui):
    def records():
        return [checksums(served.root / name) for name in ("models", "exports", "assets_config")]

    before = records()
    ui.instance.add_dynamic_partitions("model_key", [KEY])
    assert "not in enum" in ui.launch("validate", "hardware_validation", KEY, sample="all")
    for job, config, cause in [
        ("validate", {"problems": 0}, "problems: Input should be greater than 0"),
        ("validate", {"problems": "many"}, "problems: Input should be a valid integer"),
        ("validate", {"version": 99}, "has no version 99"),
        ("export", {"within": 95}, "within: Input should be less than or equal to 1"),
        ("export", {"candidates": "none.txt"}, "no such kernel set"),
        ("sweep", {}, "needs a family"),
        ("sweep", {"family": "cpu"}, "needs an op"),
        ("sweep", {"family": "cpu", "op": "gemm", "dtype": "fp4"}, "has no dtype"),
        ("sweep", {"family": "cpu", "op": "gemm", "problems": "none.csv"}, "no such file"),
        ("promote", {"version": 9}, "has no version 9"),
        ("rollback", {"model": "h100"}, "no model matches"),
        ("release", {"drop": "0.csv"}, "names no quarantined drop"),
    ]:
        assert ui.launch(job, STEPS.get(job), KEY if job in STEPS else None, **config) == "FAILURE"
        (failure,) = ui.last_failure().splitlines()
        assert cause in failure
        assert "Failure" not in failure
    assert records() == before


def test_no_setting_shows_the_servers_environment(workspace, monkeypatch):
    monkeypatch.setenv("PRIVATE", "do-not-echo")
    definitions = build_definitions()
    for job, names in SETTINGS.items():
        for name in names.split():
            step = STEPS.get(job, job)
            config = {"ops": {step: {"config": {name: {"env": "PRIVATE"}}}}}
            with suppress(dg.DagsterInvalidConfigError):
                resolved = dg.validate_run_config(definitions.resolve_job_def(job), config)
                assert resolved["ops"][step]["config"][name] == {"env": "PRIVATE"}


@pytest.mark.slow
def test_export_settings_last_and_a_mistake_loses_nothing(served, ui):
    ui.sensors()
    folder = exports_folder(served, KEY)
    assert ui.launch("export", "exports", KEY, formats=["cpp"], namespace="acme") == "SUCCESS"
    shipped = checksums(folder)
    assert "namespace acme" in (folder / "selector.hpp").read_text()
    assert ui.launch("export", "exports", KEY, namespace="my-kernels") == "FAILURE"
    assert "cannot name a C++" in ui.last_failure()
    as_it_opens = ui.launchpad("export")[0]["exports"]["config"]
    assert ui.launch("export", "exports", KEY, **as_it_opens) == "SUCCESS"
    ui.materialize_all()
    assert checksums(folder) == shipped

    settings = served.root / "assets_config" / "exports" / f"{KEY}.yaml"
    settings.write_text("namespace: my-kernels")
    assert "export" in ui.sensors()
    assert [run for run in ui.runs() if run.job_name == "export"][-1].is_failure
    assert checksums(folder) == shipped
    colour, text = ui.check("exports", "exports_complete")
    assert colour == "red"
    assert "my-kernels" in text
    assert "report" in {key.path[0] for run in ui.materialize_all() for key in run.asset_selection}
    assert ui.check("exports", "exports_complete")[0] == "red"


@pytest.mark.slow
def test_decisions_and_sweeps_start_from_the_launchpad_and_show(served, ui, device):
    ui.sensors()
    assert ui.launch("rollback", reason="slow", pin=True) == "SUCCESS"
    assert Selector.load().version == 1
    ui.sensors()
    assert ui.shown("model", KEY)["decision"] == "rolled back to version 1: slow"
    assert ui.shown("exports", KEY)["version"] == 1
    assert ui.launch("promote", model="mi300x", version=2) == "SUCCESS"
    assert Selector.load().version == 2
    assert call("rollback").code == 0  # a command, whose history is not this one
    ui.sensors()
    assert ui.shown("model", KEY)["version"] == 1

    drop(served, "bad.csv", scrambled(timings(seed=2)))
    catch_up(served)
    assert ui.launch("release", drop="bad.csv") == "SUCCESS"
    assert {file.status for file in read_snapshot(served).drops} == {"ingested"}

    (served.root / "mine.csv").write_text("m,n,k\n8,16,32\n")
    assert ui.launch("sweep", family="cpu", op="gemm", limit=2, problems="mine.csv") == "SUCCESS"
    (swept,) = served.inbox.glob("*/sweep_*.csv")
    assert len(swept.read_text().splitlines()) == 3
    search = {"builds": 2, "minutes": 1.5, "problem": "m=8,n=16,k=64"}
    assert ui.launch("sweep", family="cpu", op="gemm", **search) == "SUCCESS"
    (searched,) = set(served.inbox.glob("*/sweep_*.csv")) - {swept}
    assert ",8,16,64," in searched.read_text()
    assert searched.read_text().endswith(",True\n")
