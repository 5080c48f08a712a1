"""A set that lists its kernels by name. The best few kernels are seldom a product of axes."""

from typing import Any

from kernel_pipeline.libraries.ck.kernel_sets.axes import Axis
from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import (
    CONV_DEFAULTS,
    GEMM_DEFAULTS,
    KernelSet,
    Product,
)
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.ops.dtypes import usual_dtypes

GEMM_VARIANTS = {
    "gemm_universal": "standard",
    "batched_gemm": "batched",
    "gemm_preshuffle": "preshuffle",
    "grouped_gemm": "grouped",
}


def listed_set(title: str, targets: list[str], names: Any) -> KernelSet:
    if not isinstance(names, list) or not names:
        raise PipelineError("kernels: expected a list of kernel names")
    for index, name in enumerate(names):
        if not isinstance(name, str) or not name.strip():
            raise PipelineError(f"kernels[{index}]: expected a kernel name")
    found = KernelSet(title, targets, [])
    for name in dict.fromkeys(names):
        if described := describe_ck_kernel(name):
            axes = {key: Axis([value]) for key, value in described[1].items()}
            found.products += [Product(arch, described[0], axes, name) for arch in targets]
        else:
            found.foreign.append(name)
    return found


def describe_ck_kernel(name: str) -> tuple[str, dict[str, Any]] | None:
    """Gives the variant and every parameter of a CK GEMM or convolution, and None of any other."""
    parsed = parse_name(name)
    key = parsed.key
    given: dict[str, Any] = dict(parsed.parameters)
    if key.get("family") != "ck" or "other_options" in given:
        return None
    if key["op_type"] == "grouped_conv":
        variant = key["variant"]
    elif key["op_type"] in GEMM_VARIANTS and "variant" not in key and "split_k_factor" not in given:
        variant = "stream_k" if "stream_k" in given else GEMM_VARIANTS[key["op_type"]]
        if "stream_k" in given:
            given["reduction"] = given["stream_k"]
    else:
        return None
    defaults = CONV_DEFAULTS if key["op_type"] == "grouped_conv" else GEMM_DEFAULTS
    values = {part: given.get(part, usual) for part, usual in defaults.items()}
    values |= {part: bool(values[part]) for part in values if isinstance(defaults[part], bool)}
    return variant, values | usual_dtypes(key["dtype"]) | {"layout": key.get("layout", "nhwgc")}
