"""Writes a student as one C++ header."""

import os
import re
import shlex
import subprocess
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from kernel_pipeline.common import streams
from kernel_pipeline.common.cpp_names import RESERVED, check_namespace
from kernel_pipeline.common.files import errors_name, existing_file
from kernel_pipeline.export import USUAL_NAMESPACE
from kernel_pipeline.export.cpp.expressions import Block, Value, literal
from kernel_pipeline.export.cpp.features import HeaderEncoder
from kernel_pipeline.export.cpp.student import RESERVE, Branch, Student
from kernel_pipeline.libraries.ck.header import spellings
from kernel_pipeline.libraries.ck.kernel_sets.declarations import identifier
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline.runtime.ops.base import Op
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.version_record import Version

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


def header_text(student: Student, version: Version, namespace: str | None, figure: str = "") -> str:
    alias = None if namespace else USUAL_NAMESPACE
    namespace = namespace or identifier(version.key)
    check_namespace(namespace)
    encoder = student.encoder
    key = student.encoder.features.key
    problem = {name: Value(f"p[{place}]") for place, name in enumerate(encoder.fields)}
    traits = [*student.kernels.values(), *student.waived.values(), np.zeros(len(student.names))]
    identity = digest(namespace, version.key, version.number, student.all_names)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"string_literal": string_literal, "table": _table}
    return templates.get_template("header.hpp.j2").render(
        s=student,
        key=version.key,
        version=version.number,
        figure=textwrap.wrap(figure, 97),
        namespace=namespace,
        alias=alias,
        guard=f"KERNEL_PIPELINE_{identity.upper()}_HPP",
        members=list(_members(encoder)),
        has_text=bool(encoder.domain.levels),
        is_gemm=encoder.features.op is GEMM,
        problem_inputs=len(encoder.of_problem(problem)),
        winners=[(_table(np.array(key)), kernel) for key, kernel in student.winners.items()],
        traits=np.column_stack(traits),
        functions=list(_functions(student, problem)),
        ck_spellings=key.family == "ck" and spellings(encoder.features.op, student.all_names),
        reserve=literal(RESERVE),
    )


def string_literal(text: str) -> str:
    """Quotes text for C++. Octal escapes have a fixed length, so no neighbour can extend one."""
    plain = re.compile(rb"[A-Za-z0-9_ .,:=+|-]")
    return (
        '"'
        + "".join(chr(b) if plain.match(bytes([b])) else f"\\{b:03o}" for b in text.encode())
        + '"'
    )


def member_names(fields: Sequence[str], op: Op) -> dict[str, str]:
    """Names each field's member of `Problem`."""
    taken = set(op.fields)
    names = {}
    for field in fields:
        # Lower case keeps a column from being taken for a macro.
        name = field if field in op.fields else identifier(field).lower()
        while field not in op.fields and (name in taken or name in RESERVED):
            name += "_field"
        taken.add(name)
        names[field] = name
    return names


def _members(encoder: HeaderEncoder) -> Iterator[dict[str, str]]:
    op = encoder.features.op
    domain = encoder.domain
    for field, name in member_names(encoder.fields, op).items():
        usual = domain.usual(field, op)
        if field in domain.levels:
            levels = ", ".join(map(string_literal, domain.levels[field]))
            kind = "const char*"
            default = string_literal(str(usual or ""))
            encoded = f"level(problem.{name}, {{{levels}}})"
        elif field in op.fields:
            kind = "long long"
            default = str(usual or 0)
            encoded = f"static_cast<double>(problem.{name})"
        else:
            kind = "double"
            default = literal(usual or 0)
            encoded = f"problem.{name}"
        yield {"name": name, "type": kind, "default": default, "encoded": encoded}


def _functions(student: Student, problem: dict[str, Value]) -> Iterator[tuple[str, list[str]]]:
    encoder = student.encoder
    kernel = {name: Value(f"k[{place}]") for place, name in enumerate(student.kernels)}
    binds = {
        rule: Value(f"k[{place}]") == 0 for place, rule in enumerate(student.waived, len(kernel))
    }
    barred = reduce(
        np.logical_or,
        (mask & binds[rule] for rule, mask in encoder.rules(problem, kernel).items()),
        False,
    )
    p, k, x = (
        f"[[maybe_unused]] {each}" for each in ("const double* p", "const double* k", "double* x")
    )
    for signature, flag in (
        (f"is_impossible({p})", encoder.is_impossible(problem)),
        (f"is_outside({p})", encoder.is_outside(problem)),
        (f"is_barred({p}, {k})", barred),
    ):
        block = Block()
        result = block.name(flag)
        yield f"bool {signature}", [*block.lines, f"return {result} != 0;"]

    shared = encoder.of_problem(problem)
    own, prior = encoder.of_pair(problem, kernel)
    yield f"void describe_problem({p}, {x})", _stores(shared, 0).lines
    block = _stores(own, len(shared))
    result = block.name(prior)
    yield f"double describe_pair({p}, {k}, {x})", [*block.lines, f"return {result};"]
    tests = [
        f"if (kernel == {place}) return {_condition(branch)};"
        for place, branch in student.failures.items()
    ]
    yield (
        "bool would_fail([[maybe_unused]] int kernel, [[maybe_unused]] const double* x)",
        [*tests, "return false;"],
    )


def _stores(values: list[Any], first: int) -> Block:
    block = Block()
    for place, value in enumerate(values, first):
        block.assign(f"x[{place}]", value)
    return block


def _condition(branch: Branch) -> str:
    if isinstance(branch, bool):
        return str(branch).lower()
    column, threshold, at_most, above = branch
    return f"(x[{column}] <= {literal(threshold)} ? {_condition(at_most)} : {_condition(above)})"


def _table(array: np.ndarray) -> str:
    if array.ndim == 1:
        return "{" + ", ".join(map(literal, array)) + "}"
    return "{\n" + "".join(f"    {_table(row)},\n" for row in array) + "}"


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
