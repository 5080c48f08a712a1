"""Element types: one spelling for each, and their sizes."""

BYTES = {
    "fp64": 8.0,
    "fp32": 4.0,
    "int32": 4.0,
    "fp16": 2.0,
    "bf16": 2.0,
    "fp8": 1.0,
    "bf8": 1.0,
    "int8": 1.0,
    "int4": 0.5,
    "pk_fp4": 0.5,
    "fp4": 0.5,
}
_SPELLINGS = {
    "fp64": ("f64", "float64", "double"),
    "fp32": ("f32", "float32", "float"),
    "fp16": ("f16", "float16", "half"),
    "bf16": ("bfloat16", "bfp16"),
    "fp8": ("f8", "fp8_fp8", "float8_e4m3fn", "float8_e4m3fnuz"),
    "bf8": ("bf8_bf8", "float8_e5m2", "float8_e5m2fnuz"),
    "int32": ("i32",),
    "int8": ("i8",),
    "fp4": ("f4e2m1fn", "float4_e2m1fn_x2"),
}
_BLAS_LETTERS = {"h": "fp16", "s": "fp32", "d": "fp64", "c": "f32_c", "z": "f64_c"}
_CANONICAL = {other: name for name, others in _SPELLINGS.items() for other in others}


def canonical_dtype(name: str) -> str:
    plain = name.strip().lower().removeprefix("torch.")
    return _CANONICAL.get(plain, plain)


def element_bytes(dtype: str | None) -> float | None:
    """Returns the size of an input element. A mixed pair such as fp8_bf8 goes by its first type."""
    stored = "fp32" if dtype == "tf32" else dtype or ""
    return BYTES.get(stored) or BYTES.get(stored.split("_")[0])


def output_dtype(dtype: str) -> str:
    """Returns the type that CK writes for this input type."""
    if dtype == "int8":
        return "int32"
    return "fp16" if (element_bytes(dtype) or 2) < 2 else dtype


def usual_dtypes(dtype: str) -> dict[str, str]:
    """Returns the types of A, B, C and the accumulator that CK takes for this input type."""
    a, b = dtype.split("_") if dtype in ("fp8_bf8", "bf8_fp8") else (dtype, dtype)
    accumulator = "int32" if dtype == "int8" else "fp32"
    return {"dtype_a": a, "dtype_b": b, "dtype_c": output_dtype(dtype), "dtype_acc": accumulator}


def blas_dtype(word: str) -> str:
    """Reads a type as hipBLASLt and rocBLAS spell it: `bf16_r`, `f8_fnuz_r`, or one letter."""
    plain = word.lower().removesuffix("_r").removesuffix("_fnuz")
    return _BLAS_LETTERS.get(plain) or canonical_dtype(plain)


def pair_type(a: str, b: str) -> str:
    return a if a == b else f"{a}_{b}"
