"""A workload's GEMMs as the column-major calls by which hipBLASLt and TunableOp look picks up."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from kernel_pipeline.libraries.picks import (
    KernelTest,
    PicksRequest,
    RankedKernel,
    RankedProblem,
    Tally,
    ranked_problems,
)
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names.base import split_settings
from kernel_pipeline.runtime.names.hipblaslt import (
    BINDING_FIELDS,
    call_fields,
    dense_leading,
    operand_types,
    timed_fields,
)
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.values import Value, value_text

_INDEX = re.compile(r"(?P<prefix>Gemm_Hipblaslt_([NT]{2}_)?)?(?P<index>[0-9]+)(\|.*)?")


@dataclass(frozen=True)
class BlasCall:
    problem: RankedProblem
    transposes: str
    m: int
    n: int
    k: int
    batch: int
    types: tuple[str, str, str]
    """The types of A, B and D."""
    fields: dict[str, str]
    """The call's other fields, under the names of `CALL_FIELDS`."""

    @property
    def leading(self) -> tuple[int, ...]:
        """Returns lda, ldb and ldd."""
        dense = dense_leading(self.m, self.n, self.k, self.transposes)
        pads = (self.fields.get(f"ld{x}_pad", "") for x in "abd")
        return tuple(
            size + (int(pad) if pad.isdecimal() else 0)
            for size, pad in zip(dense, pads, strict=True)
        )

    def cost_with(self, pick: RankedKernel) -> float:
        """Returns the cost of all its calls."""
        return pick.cost_ms * (self.problem.calls if self.problem.calls >= 0 else 1)

    def served_by(self, pick: RankedKernel) -> RankedProblem:
        return replace(self.problem, ranked=[pick])


def solution_index(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> int | None:
    """Returns a kernel's hipBLASLt index. None with a run-time choice, which no file can hold."""
    name, settings = split_settings(kernel)
    if OPS.get(key.op_type) is not GEMM or {"splitK", "wgm"} & settings.keys():
        return None
    if isinstance(index := parameters.get("solution_index"), int):
        return index
    match = _INDEX.fullmatch(name)
    if not match or key.family == "aiter":
        return None
    is_hipblaslt = match["prefix"] or "hipblaslt" in key.family or "Cijk" in name
    return int(match["index"]) if is_hipblaslt else None


def calls_of(request: PicksRequest, tally: Tally, can_name: KernelTest) -> Iterator[BlasCall]:
    """Yields each distinct call, with all the kernels that may be written for it."""
    seen = set()
    for problem in ranked_problems(request, tally, can_name, top=None):
        kind, selector = problem.kind, problem.model.selector
        a, b = operand_types(kind.dtype)
        m, n, k, batch = (problem.fields[name] for name in ("m", "n", "k", "batch_count"))
        layout = kind.layout
        if re.fullmatch("[rc]{2}r", layout):  # row-major, so the operands change places
            transposes = (layout[1] + layout[0]).translate(str.maketrans("rc", "NT"))
            m, n, a, b = n, m, b, a
        else:
            transposes = layout[:2].translate(str.maketrans("crnt", "NTNT"))
        known = {
            name: value_text(v) for name, v in problem.fields.items() if name in BINDING_FIELDS
        }
        columns = problem.model.problems.text_columns
        listed = {name: cells[problem.row] for name, cells in columns.items()}
        fields = call_fields(known, kind.dtype) | call_fields(listed, kind.dtype)
        # No key tells all kinds of call apart, and a suspect was checked only on some.
        has_kinds = BINDING_FIELDS.intersection(selector.model.domain.optional)
        suspects = selector.model.suspects.safe_where if has_kinds else {}
        ranked = [pick for pick in problem.ranked if pick.kernel not in suspects]
        if not (a and re.fullmatch("[NT]{2}", transposes)):
            tally.leave_out(problem.place, "its type or layout is not known")
        elif not selector.reader.is_blas and (name := _untimed(fields, known, kind.dtype)):
            tally.leave_out(problem.place, f"no kernel was timed with its {name}")
        elif not ranked:
            tally.leave_out(problem.place, "each of its kernels has given a wrong result")
        elif (call := (kind, m, n, k, batch, *sorted(fields.items()))) not in seen:
            seen.add(call)
            types = (a, b, fields.get("out_dtype", a))
            yield BlasCall(
                replace(problem, ranked=ranked), transposes, m, n, k, batch, types, fields
            )


def _untimed(fields: Mapping[str, str], known: Mapping[str, str], dtype: str) -> str:
    """Names a field of the call that a model of another family does not take into account."""
    needed = BINDING_FIELDS - {"out_dtype", "bias_type"}
    timed = timed_fields(fields, dtype).items()
    return next((name for name, value in timed if name in needed and known.get(name) != value), "")
