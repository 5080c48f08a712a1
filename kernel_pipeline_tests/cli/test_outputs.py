"""No output replaces an input, measured times or another kind of file."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from kernel_pipeline import PipelineError, Selector
from kernel_pipeline.runtime.files import FileKind, Guard
from kernel_pipeline_tests.support import call, timings

ANY = FileKind("text", lambda _: True)
COMMANDS = {
    "select": "select --problems p.csv --output out.csv",
    "workload": "workload p.csv --output out.csv",
    "evaluate": "evaluate t.csv --output out.csv",
    "plot": "evaluate t.csv --plot out.png",
    "report": "report --output out.html",
    "convert": "convert --input t.csv --device mi300x --output out.parquet",
    "pairs": "sweep --shortlist --problems p.csv --pairs out.json",
    "pairs to time": "sweep --shortlist --problems p.csv --pairs out.csv",
    "export model": "export --format model --output out.kpmodel",
    "export kernel-set": "export --format kernel-set --output out.json",
    "export pairs": "export --format pairs --problems p.csv --output out.json",
    "export json": "export --format json --problems p.csv --output out.json",
}


@pytest.fixture(autouse=True)
def _inputs(beside_a_workspace):
    timings(12, seed=1).to_csv("t.csv", index=False)
    Path("p.csv").write_text("m,n,k\n512,512,512\n1024,256,640\n")


@pytest.mark.renders
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_command_replaces_only_its_own_output_and_keeps_the_mode(command):
    words = command.split()
    output = Path(words[-1])
    for foreign in (Path("t.csv").read_bytes(), b"my notes\n", b"\x89PNG\0\1Software\0Matplotlib"):
        output.write_bytes(foreign)
        refused = call(*words)
        assert (refused.code, output.read_bytes()) == (1, foreign)
        assert f"{output} holds" in refused.err and "--force" in refused.err
    output.chmod(0o600)
    assert call(*words, "--force").code == 0
    assert output.read_bytes() != foreign
    again = call(*words)
    assert again.code == 0, again.err
    assert output.stat().st_mode & 0o777 == 0o600
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("link", [os.symlink, os.link, None])
def test_an_input_is_known_under_any_name(link):
    call("workload", "p.csv", "--output", "w.csv")  # of the very kind that is written
    before = Path("w.csv").read_bytes()
    if link:
        link("w.csv", "other.csv")
    refused = call("workload", "p.csv", "w.csv", "--output", "other.csv" if link else "./w.csv")
    assert "is an input of this command" in refused.err
    assert Path("w.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("command", "column", "time"),
    [
        ("pairs to time", "latency_ms", "0.25"),
        ("select", "mine", "0.25"),
        ("select", "H100", "31"),
        ("select", "measured_ms", "0.75"),
        ("evaluate", "cublas", "31 us"),
        ("workload", "us", "31"),
    ],
)
def test_a_time_that_was_typed_into_an_output_is_kept(command, column, time):
    Path("p.csv").write_text("m,n,k,measured_ms\n512,512,512,0.5\n1024,256,640,\n")
    assert call(*COMMANDS[command].split()).code == 0
    table = pd.read_csv("out.csv", dtype=str)
    table.loc[1, column] = time
    table.to_csv("out.csv", index=False)
    assert call(*COMMANDS[command].split()).code == 1
    assert pd.read_csv("out.csv", dtype=str)[column][1] == time


def test_an_output_may_be_written_again_with_other_flags():
    for flags in (["--explain", "--top", 3], ["--problems", "t.csv"], []):
        Path("t.csv").write_text("layer,m,n,k\nup,64,64,64\n")
        assert call(*COMMANDS["select"].split(), *flags).code == 0


def test_what_was_added_to_a_sidecar_or_a_package_is_kept():
    plan = COMMANDS["pairs to time"].split()
    call(*plan)
    sidecar = Path("out.csv.source.yaml")
    sidecar.write_text(sidecar.read_text().replace("toolchain: null", "toolchain: rocm 7"))
    assert call(*plan).code == 1
    for _ in range(2):
        assert call("export", "--format", "python", "--output", "picker").code == 0
        with Path("picker/_runtime/mine.py").open("a") as file:
            file.write("x")
    assert Path("picker/_runtime/mine.py").read_text() == "xx"


def test_an_export_looks_at_an_earlier_output_once(monkeypatch):
    looked_at = []
    monkeypatch.setattr(
        "kernel_pipeline.exporting.few_kernels.is_replaceable",
        lambda path, _: looked_at.append(path) or True,
    )
    Path("out.json").write_text("earlier")
    assert call(*COMMANDS["export kernel-set"].split()).code == 0
    assert looked_at == [Path("out.json")]


def test_python_saves_by_the_same_rule():
    selector = Selector.load()
    with pytest.raises(PipelineError, match=r"t\.csv holds .* force=True"):
        selector.save("t.csv")
    selector.save("t.csv", force=True)
    selector.save("t.csv")
    assert Selector.from_file("t.csv").key == selector.key


def test_a_link_is_written_through_and_a_mounted_file_in_place(monkeypatch):
    Path("link").symlink_to("p.csv")
    Guard().write(Path("link"), "first", ANY)
    assert Path("link").is_symlink() and Path("p.csv").read_text() == "first"

    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(Path, "replace", busy)
    Guard().write(Path("p.csv"), "second", ANY)
    assert Path("p.csv").read_text() == "second"
    assert not list(Path().glob(".*"))


def test_the_next_write_removes_the_draft_of_a_killed_one_but_not_of_a_living_one():
    killed = """
import os, pathlib
from kernel_pipeline.runtime.files import atomic
with atomic(pathlib.Path("p.csv").resolve()) as draft:
    draft.write_text("half")
    os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-c", killed])
    (abandoned,) = Path().glob(".*")
    Path(".mine.tmp").touch()
    with Guard().writing(Path("a"), ANY) as living:
        living.write_text("whole")
        Guard().write(Path("b"), "b", ANY)
    assert not abandoned.exists()
    assert (Path("a").read_text(), list(Path().glob(".*"))) == ("whole", [Path(".mine.tmp")])
