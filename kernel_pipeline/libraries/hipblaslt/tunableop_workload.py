"""PyTorch TunableOp's lists: the untuned problems, and the results, which also name a kernel."""

import re

from kernel_pipeline.problems.workload import Call, NotRead, as_called, column_major_gemm
from kernel_pipeline.runtime.blas_calls import paddings
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype

ENTRY = r"\b\w*TunableOp_\w+[\"\s]*[,;\t]"
_OP = re.compile(
    r"(?P<scaled>Scaled)?Gemm(?:AndBias|StridedBatched)?TunableOp_(?P<types>\w+)_[NT]{2}"
)
_PARAMS = re.compile(
    r"(?P<transa>[nt])(?P<transb>[nt])_(?P<m>[0-9]+)_(?P<n>[0-9]+)_(?P<k>[0-9]+)"
    r"(?:_B_(?P<batch>[0-9]+))?(?:_ld_(?P<lda>[0-9]+)_(?P<ldb>[0-9]+)_(?P<ldc>[0-9]+))?"
    r"(?:_rw_(?P<rowwise>[01]))?(?:_bias_(?P<bias_type>\w+)|_\w+)?"
)
# A type's name may hold an underscore, as Float8_e4m3fn does.
_TYPE = re.compile(r"[A-Za-z0-9]+(?:_e[0-9]m[0-9][a-z]*(?:_x2)?)?")


def from_entry(line: str) -> list[Call]:
    name, params, pick, *_ = (cell.strip(' "') for cell in re.split("[,;\t]", line + ",,"))
    if not (op := _OP.fullmatch(name)):
        raise NotRead(name[:60])
    if not (sizes := _PARAMS.fullmatch(params)):
        raise ValueError(f"{params[:60]!r} is not of the form tn_M_N_K_ld_…")
    is_tf32 = op["types"] == "tf32"
    types = [canonical_dtype(word) for word in _TYPE.findall("float" if is_tf32 else op["types"])]
    a, b, *_ = 2 * types
    m, n, k, batch = (int(sizes[name] or 1) for name in ("m", "n", "k", "batch"))
    problem = column_major_gemm(m, n, k, batch, (a, b), sizes["transa"] + sizes["transb"])
    bias = types[-1] if "AndBias" in name else sizes["bias_type"] or ""
    given = {"d_type": types[-1], "bias": bias, "bias_type": bias}
    given["compute_type"] = "xf32_r" if is_tf32 else ""
    if op["scaled"]:
        given["scales"] = "vector" if sizes["rowwise"] == "1" else "scalar"
    problem = as_called(problem, given | paddings(sizes.groupdict("")))
    pick = "" if pick.startswith("BLAS_PARAMS") else pick
    return [Call(problem, 1, pick, {"signature": f"{name},{params}"})]
