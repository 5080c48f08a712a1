"""rocMLIR's test vectors, alone or in a tuning database, where a PerfConfig follows each."""

import re

from kernel_pipeline.libraries.miopen import workload
from kernel_pipeline.libraries.rocmlir.timings import USUAL_LAYOUTS, axes_of
from kernel_pipeline.problems.commands import whole
from kernel_pipeline.problems.workload import Call, NotRead, gemm
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype

ENTRY = r"(?<![^\t])(?:conv\w* -F |-t \w+ (?=[^\t]*-trans[AQ][ =](?:true|false)))"


def from_entry(line: str) -> list[Call]:
    vector, pick, *_ = (line + "\t").split("\t")
    given = dict(re.findall(r"(?<!\S)-+(\w+)[ =]([^\s-]\S*)", vector))
    if {"transQ", "transC", "gemmO"} & given.keys() or "-scaledGemm" in vector:
        raise NotRead("a fused or scaled op of rocMLIR")
    if vector.startswith("conv"):
        return _convolutions(vector, given, pick)
    layout = "".join("c" if given.get(f"trans{x}") == "true" else "r" for x in "ABO")
    m, n, k = (whole(given, name) for name in "mnk")
    problem = gemm(m, n, k, whole(given, "g", 1), canonical_dtype(given.get("t", "")), layout)
    if out := given.get("out_datatype"):
        problem = problem._replace(fields=(*problem.fields, ("out_dtype", canonical_dtype(out))))
    return [Call(problem, pick=pick)]


def _convolutions(vector: str, given: dict[str, str], pick: str) -> list[Call]:
    """Reads MIOpenDriver's flags, whose layouts call the filters N and the output's channels C."""
    image, weights, out = (given.get(flag, "NCHW").upper() for flag in "IfO")
    layout = "-".join(map(axes_of, (image, weights.replace("N", "K"), out.replace("C", "K"))))
    found = []
    for call in workload.from_command(f"MIOpenDriver {vector}"):
        kind = call.problem.kind._replace(layout=USUAL_LAYOUTS.get(layout, layout))
        found.append(Call(call.problem._replace(kind=kind), pick=pick))
    return found
