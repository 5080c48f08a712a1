"""A workload's GEMMs as the column-major calls by which hipBLASLt and TunableOp look picks up."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.picks.ranking import (
    IsOwn,
    Ranked,
    Tally,
    Wanted,
    own_candidates,
    rank,
    wanted_of,
)
from kernel_pipeline.ingest.cells import TRUE
from kernel_pipeline.ingest.formats.hipblaslt import scales_of
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.families.library import split_settings
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import GEMM, OPS
from kernel_pipeline.runtime.ops.dtypes import blas_dtype
from kernel_pipeline.runtime.values import Value
from kernel_pipeline.workloads.problem_list import Details

_INDEX = re.compile(r"(?P<prefix>Gemm_Hipblaslt_([NT]{2}_)?)?(?P<index>[0-9]+)(\|.*)?")


@dataclass(frozen=True)
class BlasCall:
    wanted: Wanted
    details: Details
    transposes: str
    m: int
    n: int
    k: int
    batch: int
    types: tuple[str, str, str]
    """Of A, B and C."""
    has_bias: bool
    pick: Ranked | None
    """None if the model knows no kernel for a call with this bias or these types."""

    @property
    def leading(self) -> tuple[int, int, int]:
        """Gives lda, ldb and ldc: the call's own, or else those of dense matrices."""
        a, b = list(self.transposes)
        dense = {"lda": self.m if a == "N" else self.k, "ldb": self.k if b == "N" else self.n}
        given = (
            (self.details.get(name, ""), size) for name, size in (dense | {"ldc": self.m}).items()
        )
        lda, ldb, ldc = (int(text) if text.isdigit() else size for text, size in given)
        return lda, ldb, ldc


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
    """Yields each way in which each problem is called."""
    for wanted in wanted_of(exporters, tally, is_own):
        kind, fields = wanted.kind, wanted.fields
        a, _, b = kind.dtype.partition("_")
        m, n, k, batch = (fields[name] for name in ("m", "n", "k", "batch_count"))
        layout, b = kind.layout, b or a
        if re.fullmatch("[rc]{2}r", layout):  # row-major, so the operands change places
            transposes = (layout[1] + layout[0]).translate(str.maketrans("rc", "NT"))
            m, n, a, b = n, m, b, a
        else:
            transposes = layout[:2].translate(str.maketrans("crnt", "NTNT"))
        if not (a and re.fullmatch("[NT]{2}", transposes)):
            tally.leave_out(wanted.place, "its type or layout is not known")
            continue
        listed = wanted.exporter.options.listed
        for details in (listed.details and listed.details[wanted.row]) or [{}]:
            named = (
                details.get("d_type")
                or details.get("c_type")
                or wanted.given("out_dtype", "outdtype")
            )
            out = blas_dtype(named or fields.get("out_dtype", a))
            has_bias = details.get("bias_vector", wanted.given("bias")).lower() in TRUE
            asked = {"out_dtype": "" if out == a else out}
            asked["scales"] = scales_of(details.get("scalea", ""), details.get("scaleb", ""))
            if compute := details.get("compute_type", "").removeprefix("c_"):
                asked["compute_type"] = "" if compute == "f32_r" else compute
            pick = _pick(wanted, asked, is_own, has_bias=has_bias)
            yield BlasCall(wanted, details, transposes, m, n, k, batch, (a, b, out), has_bias, pick)


def _pick(wanted: Wanted, asked: dict[str, str], is_own: IsOwn, *, has_bias: bool) -> Ranked | None:
    """Ranks again for a call's own bias and types. A solution is built for one set of types."""
    exporter = wanted.exporter
    domain = exporter.selector.model.domain
    fields = take(exporter.options.problems, [wanted.row])
    for name, word in asked.items():
        known = [*domain.levels.get(name, [""]), *[""] * (name in domain.optional)]
        # An 8-bit type is never its own output, so timings that name none do not tell.
        is_open = name == "out_dtype" and name not in domain.levels and "8" in wanted.kind.dtype
        if word not in known and not is_open:
            return None
        fields |= {name: np.array([word], object)} if name in domain.levels else {}
    if not has_bias and not {*asked, "bias"} & fields.keys():
        return wanted.ranked[0]
    candidates = own_candidates(exporter, is_own)
    if "bias" in domain.bounds:
        fields["bias"] = np.array([1.0 if has_bias else np.nan])
    if has_bias:
        candidates = candidates.only(_taking_bias(exporter, candidates.names))
    rankings, _ = rank(exporter, fields, candidates, 1)
    return rankings[0][0] if rankings else None


def _taking_bias(exporter: Exporter, kernels: list[str]) -> list[str]:
    """Keeps the kernels whose name says so, or that ran on a problem with a bias."""
    has_run = np.zeros(len(kernels), bool)
    if "bias" in exporter.selector.model.domain.bounds:
        data = exporter.data
        with_bias = data.works & (data.problems["bias"].to_numpy(float) == 1)[data.problem]
        has_run = np.isin(data.find_kernels(kernels), data.kernel[with_bias])
    return [name for name, ran in zip(kernels, has_run, strict=True) if ran or "_Bias" in name]
