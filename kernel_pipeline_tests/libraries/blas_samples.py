"""A made-up build of hipBLASLt, with what its benchmark prints and what its call log says."""

from itertools import product
from zlib import crc32

from kernel_pipeline_tests.libraries.blas_loaders import Solution
from kernel_pipeline_tests.libraries.library_samples import BLAS_HEADER, REVISION

HEADER = BLAS_HEADER.replace("amaxD", "amaxD,swizzle_a,swizzle_b")
DEVICES = {"gfx942": "AMD Instinct MI300X", "gfx950": "AMD Instinct MI355X"}


def build(kinds):
    """Returns the solutions by index. One that can do less is faster, so a wrong pick tempts."""
    abilities = [{}, {"swizzle": True}, {"amax": True}, {"m_multiple": 64}, {"k_multiple": 128}]
    abilities += [{"split": 8}, {"biases": ("f32_r",)}, {"biases": ("bf16_r",)}]
    abilities += [{"biases": ("bf16_r", "f32_r"), "has_activation": True}]
    solutions = [
        Solution(kind, scales, **ability)
        for kind, ability in product(kinds, abilities)
        for scales in ((1, 2) if "8" in kind[1] else (0,))
    ]
    return dict(enumerate(solutions, 1))


def name_of(solution):
    a, b = solution.built_for[0]
    name = f"Cijk_{'Ailk' if a == 'N' else 'Alik'}_{'Bljk' if b == 'N' else 'Bjlk'}_BBS_BH"
    name += "_Bias" * bool(solution.biases) + "_HA_S" * solution.has_activation
    name += f"_MT64x64x64_AFEM{solution.m_multiple}_AFEM1_ASEM{solution.k_multiple}"
    return f"{name}_GSU{solution.split}"


def microseconds(call, index, solution):
    is_picky = solution.m_multiple * solution.k_multiple * solution.split > 1
    effort = 2 + len(solution.biases) - (is_picky or solution.swizzle or solution.amax)
    return effort * (1 + crc32(bytes([index])) % 97 / 400) * (3 + call.m * call.n * call.k / 1e8)


def block(call, index, us, name="Cijk_Alik_Bljk_BBS_BH_MT64x64x64"):
    lda, ldb, ldc = call.leading
    row = dict.fromkeys(HEADER.split(","), 0) | _options(call) | {"us": f"{us:.6g}"}
    row |= {"m": call.m, "n": call.n, "k": call.k, "lda": lda, "ldb": ldb, "ldc": ldc, "ldd": ldc}
    row |= {"bias_vector": int(bool(call.bias)), "swizzle_a": int(call.swizzle)}
    row |= {"amaxD": int(call.amax)}
    about = f"    --Solution index: {index}\n    --Solution name:  {name}\n"
    return f"[0]:{HEADER}\n    {','.join(map(str, row.values()))}\n{about}"


def opening(arch="gfx942"):
    return (
        f"hipBLASLt git version: {REVISION}\nDevice ID 0 : {DEVICES[arch]} {arch}:sramecc+:xnack-\n"
    )


def bench(calls, library, arch="gfx942"):
    return opening(arch) + "".join(
        block(call, index, microseconds(call, index, solution), name_of(solution))
        for call in calls
        for index, solution in library.items()
        if solution.supports(call)
    )


def log(calls):
    """A call log has one word for both 8-bit encodings."""
    lines = []
    for call in calls:
        options = _options(call) | dict(zip(("lda", "ldb", "ldc"), call.leading, strict=True))
        words = [f"hipblaslt-bench -m {call.m} -n {call.n} -k {call.k}"]
        words += [f"--{name} {value}" for name, value in options.items()]
        switches = {"--bias_vector": call.bias, "--swizzleA": call.swizzle, "--amaxD": call.amax}
        lines.append(" ".join(words + [flag for flag, is_on in switches.items() if is_on]) + "\n")
    return "".join(lines).replace("_fnuz", "")


def _options(call):
    return {
        **dict(zip(("transA", "transB"), call.transposes, strict=True)),
        **dict.fromkeys(("a_type", "b_type"), call.dtype),
        **dict.fromkeys(("c_type", "d_type"), call.out),
        **dict.fromkeys(("scaleA", "scaleB"), call.scales),
        "batch_count": call.batch,
        "compute_type": "f32_r",
        "activation_type": call.activation,
        "bias_type": call.bias or "f32_r",
    }
