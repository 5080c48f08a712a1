import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from kernel_pipeline.cli.commands import JOBS
from kernel_pipeline.cli.main import app
from kernel_pipeline_tests.manual import ROOT
from kernel_pipeline_tests.support import KEY, call, train_versions

COMMANDS = typer.main.get_command(app).commands
EXAMPLES = {command.__name__: lines for job in JOBS.values() for command, lines in job.items()}


@pytest.fixture(autouse=True)
def _eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_the_first_screen_has_every_command_under_a_job_with_its_whole_sentence():
    shown = call("--help").out
    assert all(f"\n{job}:\n" in shown for job in JOBS)
    reference = (ROOT / "docs" / "command-line.md").read_text()
    for name, command in COMMANDS.items():
        assert f"{name} {command.help.splitlines()[0]}" in " ".join(shown.split())
        assert f"`{name}`" in reference


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_fits_and_has_examples_that_parse(name):
    shown = call(name, "--help").out
    assert max(map(len, shown.splitlines())) <= 80
    assert not any(odd in shown for odd in ("<str>", "<list", "[[", "{"))
    for example in EXAMPLES[name]:
        assert f"kernel-pipeline {example}\n" in shown
        COMMANDS[name].make_context(name, shlex.split(example)[1:])


def test_bash_completes_commands_flags_devices_and_model_keys(stored):
    stored(train_versions)
    script = """
        eval "$(kernel-pipeline --show-completion)"
        function=$(complete -p kernel-pipeline | grep -o '_[a-z_]*completion')
        tab() {
            COMP_WORDS=(kernel-pipeline "$@") COMP_CWORD=$#
            $function kernel-pipeline
            echo "${COMPREPLY[*]}"
        }
        tab sel; tab select --expl; tab run --device mi355; tab select --model gem
    """
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    out = subprocess.check_output(["bash", "-c", script], env=os.environ | path, text=True)
    assert out.splitlines() == ["select", "--explain", "mi355x", KEY]
