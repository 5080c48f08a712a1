"""Follows a page of the manual as a reader does. `console` blocks need a GPU, and are left out."""

import os
import re
import shlex
import subprocess
import sys
from itertools import groupby
from pathlib import Path

from kernel_pipeline_tests.support import call

ROOT = Path(__file__).parents[1]
PROGRAM = "kernel-pipeline "
NEW_FOLDER = re.compile(r"mkdir (\S+) && cd \1")


def blocks(page):
    """Returns each fenced block's language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_block(language, text):
    """Runs a block in the current folder, and returns all that it printed."""
    if language == "python":
        return in_a_process([sys.executable, "-c", text])
    printed = ""
    lines = text.replace("\\\n", "").splitlines()
    for is_ours, group in groupby(lines, lambda line: line.startswith(PROGRAM)):
        if is_ours:
            printed += "".join(map(in_this_process, group))
        elif not NEW_FOLDER.fullmatch(script := "\n".join(group)):  # a test has its own folder
            printed += in_a_process(["bash", "-ec", script])
    return printed


def in_this_process(line):
    called = call(*shlex.split(line, comments=True)[1:])
    assert called.code == int(line.endswith("# exits 1")), f"{line}\n{called.err}"
    return called.err + called.out


def in_a_process(command):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
    assert process.returncode == 0, f"{command}\n{process.stderr}"
    return process.stdout
