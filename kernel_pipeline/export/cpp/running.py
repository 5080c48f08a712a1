"""Compiles a header, and asks it for its picks."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_name, existing_file
from kernel_pipeline.export.cpp.header import member_names
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.ops.base import Op

_HEADER = re.compile(
    r"namespace (?P<namespace>[\w:]+) \{.*?model_version = (?P<version>[0-9]+);"
    r".*?struct Problem \{(?P<members>.*?)\n\};",
    re.DOTALL,
)
_MEMBER = re.compile(r"(?m)^\s*(long long|double|const char\*) (\w+) = ")
# Each value comes on a line of its own, and so does each pick.
_PROGRAM = """#include <cstdlib>
#include <iostream>
#include "selector.hpp"
int main() {{
    for (std::string v[{count}];;) {{
        for (auto& each : v) if (!std::getline(std::cin, each)) return 0;
        {namespace}::Problem p;
        {assignments}
        const char* pick = {namespace}::select(p);
        std::cout << (pick ? pick : "") << '\\n';
    }}
}}
"""


def header_picks(path: Path, fields: Columns, op: Op) -> tuple[list[str], int]:
    """Gives the header's kernel for each problem, or "", and the version that it came from."""
    with errors_name(existing_file(path)):
        text = streams.read_text(path)
        if not (found := _HEADER.search(text)):
            raise PipelineError("it is no header of `export --format cpp`")
        types = {name: kind for kind, name in _MEMBER.findall(found["members"])}
        members = member_names(list(fields), op)
        if lacking := [field for field, name in members.items() if name not in types]:
            raise PipelineError(f"it is another model's: its problems have no {some_of(lacking)}")
        assignments = (
            f"p.{name} = "
            + (f"v[{n}].c_str();" if "char" in types[name] else f"std::atof(v[{n}].c_str());")
            for n, name in enumerate(members.values())
        )
        program = _PROGRAM.format(
            count=len(members), namespace=found["namespace"], assignments=" ".join(assignments)
        )
        rows = zip(*(values.tolist() for values in fields.values()), strict=True)
        lines = (" ".join(str(value).splitlines()) + "\n" for row in rows for value in row)
        return _run(text, program, "".join(lines)).split("\n")[:-1], int(found["version"])


def _run(header: str, program: str, given: str) -> str:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    with tempfile.TemporaryDirectory(prefix="kernel-pipeline-") as folder:
        Path(folder, "selector.hpp").write_text(header, "utf-8")
        Path(folder, "main.cpp").write_text(program, "utf-8")
        output = ""
        for command in ([*compiler, "-std=c++17", "-O1", "main.cpp", "-o", "main"], ["./main"]):
            try:
                done = subprocess.run(
                    command, cwd=folder, input=given, capture_output=True, encoding="utf-8"
                )
            except FileNotFoundError:
                raise PipelineError("to score a header takes a C++ compiler: set CXX") from None
            if done.returncode:
                raise PipelineError(f"{command[0]} failed: {done.stderr.strip()[:500]}")
            output = done.stdout
        return output
