"""rocMLIR's test vectors, alone or in a tuning database, where a PerfConfig follows each."""

import re

from kernel_pipeline.libraries.miopen import workload as miopen
from kernel_pipeline.libraries.rocmlir.timings import USUAL_LAYOUTS, axes_of
from kernel_pipeline.problems.files import LogEntryReader, WorkloadReaders
from kernel_pipeline.problems.workload import LoggedCall, UnsupportedCall, gemm, integer_in
from kernel_pipeline.runtime.dtypes import canonical_dtype

_ENTRY = r"(?<![^\t])(?:conv\w* -F |-t \w+ (?=[^\t]*-trans[AQ][ =](?:true|false)))"


def _from_entry(line: str) -> list[LoggedCall]:
    vector, pick, *_ = (line + "\t").split("\t")
    options = dict(re.findall(r"(?<!\S)-+(\w+)[ =]([^\s-]\S*)", vector))
    if {"transQ", "transC", "gemmO"} & options.keys() or "-scaledGemm" in vector:
        raise UnsupportedCall("a fused or scaled op of rocMLIR")
    if vector.startswith("conv"):
        return _convolutions(vector, options, pick)
    layout = "".join("c" if options.get(f"trans{x}") == "true" else "r" for x in "ABO")
    m, n, k = (integer_in(options, name) for name in "mnk")
    problem = gemm(
        m, n, k, integer_in(options, "g", 1), canonical_dtype(options.get("t", "")), layout
    )
    if out := options.get("out_datatype"):
        problem = problem._replace(fields=(*problem.fields, ("out_dtype", canonical_dtype(out))))
    return [LoggedCall(problem, pick=pick)]


def _convolutions(vector: str, options: dict[str, str], pick: str) -> list[LoggedCall]:
    """Reads MIOpenDriver's flags, whose layouts call the filters N and the output's channels C."""
    image, weights, out = (options.get(flag, "NCHW").upper() for flag in "IfO")
    layout = "-".join(map(axes_of, (image, weights.replace("N", "K"), out.replace("C", "K"))))
    calls = []
    for call in miopen.from_command(f"MIOpenDriver {vector}"):
        kind = call.problem.kind._replace(layout=USUAL_LAYOUTS.get(layout, layout))
        calls.append(LoggedCall(call.problem._replace(kind=kind), pick=pick))
    return calls


READERS = WorkloadReaders(entries=(LogEntryReader(_ENTRY, _from_entry),))
