"""A workload's GEMMs as the column-major calls by which hipBLASLt and TunableOp look picks up."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.libraries.picks import IsOwn, Ranked, Tally, Wanted, wanted_of
from kernel_pipeline.runtime.blas_calls import (
    BINDING,
    call_fields,
    dense_leading,
    operand_types,
    timed_fields,
)
from kernel_pipeline.runtime.families.library import split_settings
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.values import Value, value_text

_INDEX = re.compile(r"(?P<prefix>Gemm_Hipblaslt_([NT]{2}_)?)?(?P<index>[0-9]+)(\|.*)?")


@dataclass(frozen=True)
class BlasCall:
    wanted: Wanted
    transposes: str
    m: int
    n: int
    k: int
    batch: int
    types: tuple[str, str, str]
    """Of A, B and D."""
    fields: dict[str, str]
    """What else it has, under the names of `blas_calls.FIELDS`."""

    @property
    def leading(self) -> tuple[int, ...]:
        """Gives lda, ldb and ldd."""
        dense = dense_leading(self.m, self.n, self.k, self.transposes)
        pads = (self.fields.get(f"ld{x}_pad", "") for x in "abd")
        return tuple(
            size + (int(pad) if pad.isdecimal() else 0)
            for size, pad in zip(dense, pads, strict=True)
        )

    def time_with(self, pick: Ranked) -> float:
        """Gives the time of all its calls."""
        return pick.ms * (self.wanted.calls if self.wanted.calls >= 0 else 1)

    def served_by(self, pick: Ranked) -> Wanted:
        return replace(self.wanted, ranked=[pick])


def solution_index(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> int | None:
    """Gives a kernel's hipBLASLt index. None with a run-time choice, which no file can hold."""
    own, settings = split_settings(kernel)
    if OPS.get(key.op_type) is not GEMM or {"splitK", "wgm"} & settings.keys():
        return None
    if isinstance(index := parameters.get("solution_index"), int):
        return index
    match = _INDEX.fullmatch(own)
    is_own = match and (match["prefix"] or "hipblaslt" in key.family or "Cijk" in own)
    return int(match["index"]) if match and is_own and key.family != "aiter" else None


def calls_of(exporters: Sequence[Exporter], tally: Tally, is_own: IsOwn) -> Iterator[BlasCall]:
    """Yields each distinct call, with all the kernels that may be written for it."""
    seen = set()
    for wanted in wanted_of(exporters, tally, is_own, top=None):
        kind, selector = wanted.kind, wanted.exporter.selector
        a, b = operand_types(kind.dtype)
        m, n, k, batch = (wanted.fields[name] for name in ("m", "n", "k", "batch_count"))
        layout = kind.layout
        if re.fullmatch("[rc]{2}r", layout):  # row-major, so the operands change places
            transposes = (layout[1] + layout[0]).translate(str.maketrans("rc", "NT"))
            m, n, a, b = n, m, b, a
        else:
            transposes = layout[:2].translate(str.maketrans("crnt", "NTNT"))
        known = {name: value_text(v) for name, v in wanted.fields.items() if name in BINDING}
        listed = {
            n: cells[wanted.row] for n, cells in wanted.exporter.options.listed.columns.items()
        }
        fields = call_fields(known, kind.dtype) | call_fields(listed, kind.dtype)
        # No key tells all kinds of call apart, and a suspect was checked only on some.
        has_kinds = BINDING.intersection(selector.model.domain.optional)
        suspects = selector.model.suspects.safe_where if has_kinds else {}
        ranked = [pick for pick in wanted.ranked if pick.kernel not in suspects]
        if not (a and re.fullmatch("[NT]{2}", transposes)):
            tally.leave_out(wanted.place, "its type or layout is not known")
        elif not selector.reader.is_blas and (name := _untimed(fields, known, kind.dtype)):
            tally.leave_out(wanted.place, f"no kernel was timed with its {name}")
        elif not ranked:
            tally.leave_out(wanted.place, "each of its kernels has given a wrong result")
        elif (call := (kind, m, n, k, batch, *sorted(fields.items()))) not in seen:
            seen.add(call)
            types = (a, b, fields.get("out_dtype", a))
            yield BlasCall(
                replace(wanted, ranked=ranked), transposes, m, n, k, batch, types, fields
            )


def _untimed(fields: Mapping[str, str], known: Mapping[str, str], dtype: str) -> str:
    """Names a field of the call that a model of another family was not asked about."""
    needed = BINDING - {"out_dtype", "bias_type"}
    own = timed_fields(fields, dtype).items()
    return next((name for name, value in own if name in needed and known.get(name) != value), "")
