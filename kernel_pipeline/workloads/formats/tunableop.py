"""PyTorch TunableOp's lists: the untuned problems, and the results, which also name a kernel."""

import re

from kernel_pipeline.runtime.ops.dtypes import canonical_dtype
from kernel_pipeline.workloads.workload import Call, NotRead, column_major_gemm

ENTRY = r"\b\w*TunableOp_\w+[\"\s]*[,;\t]"
_OP = re.compile(r"(Scaled)?Gemm(?:AndBias|StridedBatched)?TunableOp_(?P<types>\w+)_[NT]{2}")
_PARAMS = re.compile(
    r"(?P<transposes>[nt]{2})_(?P<m>[0-9]+)_(?P<n>[0-9]+)_(?P<k>[0-9]+)(?:_B_(?P<batch>[0-9]+))?"
    r"(?:_(?:ld|rw|bias)_\w+)?"
)
# A type's name may hold an underscore, as Float8_e4m3fn does.
_TYPE = re.compile(r"[A-Za-z0-9]+(?:_e[0-9]m[0-9][a-z]*(?:_x2)?)?")


def from_entry(line: str) -> list[Call]:
    name, params, pick, *_ = (cell.strip(' "') for cell in re.split("[,;\t]", line + ",,"))
    if not (op := _OP.fullmatch(name)):
        raise NotRead(name[:60])
    if not (sizes := _PARAMS.fullmatch(params)):
        raise ValueError(f"{params[:60]!r} is not of the form tn_M_N_K_ld_…")
    types = [canonical_dtype(word) for word in _TYPE.findall(op["types"])]
    a, b, *_ = 2 * types
    m, n, k, batch = (int(sizes[name] or 1) for name in ("m", "n", "k", "batch"))
    problem = column_major_gemm(m, n, k, batch, (a, b), sizes["transposes"])
    details = {"signature": f"{name},{params}", "c_type": types[-1]}
    if "_rw_1" in params:
        details["scalea"] = "vector"
    if "AndBias" in name or re.search("_bias_(?!None)", params):
        details["bias_vector"] = "1"
    return [Call(problem, 1, "" if pick.startswith("BLAS_PARAMS") else pick, details)]
