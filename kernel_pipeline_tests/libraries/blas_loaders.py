"""How hipBLASLt, TunableOp and rocMLIR look a pick up, and what they then can run."""

from itertools import pairwise
from typing import NamedTuple

KEY = ["transA", "transB", "batch_count", "m", "n", "k", "a_type", "b_type", "c_type"]
KEY += ["compute_type"]
TORCH_TYPES = {"f16_r": "Half", "bf16_r": "BFloat16", "f32_r": "float"}
TORCH_TYPES |= {"f8_r": "Float8_e4m3fn", "f8_fnuz_r": "Float8_e4m3fnuz"}
TORCH_WORKSPACE = 32 * 2**20


class Gemm(NamedTuple):
    """A column-major call, with its types as the library tells them apart."""

    m: int
    n: int
    k: int
    transposes: str = "TN"
    batch: int = 1
    dtype: str = "bf16_r"
    out: str = "bf16_r"
    scales: int = 0
    bias: str = ""
    """Its type."""
    activation: str = "none"
    swizzle: bool = False
    amax: bool = False
    pad: int = 0

    @property
    def leading(self):
        a, b = self.transposes
        return (self.m if a == "N" else self.k) + self.pad, self.k if b == "N" else self.n, self.m


class Solution(NamedTuple):
    built_for: tuple[str, str, str]
    """The transposes, and the types of the inputs and the output."""
    scales: int = 0
    biases: tuple[str, ...] = ()
    has_activation: bool = False
    swizzle: bool = False
    amax: bool = False
    m_multiple: int = 1
    k_multiple: int = 1
    split: int = 1

    def supports(self, call):
        """Some abilities may go unused. Others must be just the call's."""
        return (
            self.built_for == (call.transposes, call.dtype, call.out)
            and (self.swizzle, self.amax) == (call.swizzle, call.amax)
            and call.scales in (0, self.scales)
            and call.bias in ("", *self.biases)
            and (self.has_activation or call.activation == "none")
            and call.m % self.m_multiple == call.k % self.k_multiple == 0
            and (self.split == 1 or call.k >= 32 * self.split)
        )


def hipblaslt(path, revision):
    """Returns each key's indices. Another revision, or a row with no header, gives nothing."""
    first, *lines = path.read_bytes().decode().split("\n")
    if first.rpartition(" ")[2] != revision:
        return {}
    indices = {}
    for header, values in pairwise(lines):
        if "transA" in header:
            row = dict(zip(header.lstrip().split(","), values.lstrip().split(","), strict=True))
            if "schema_version" in row and not (
                row["schema_version"] == "1" and "kernel_name" in row
            ):
                continue
            assert [n for n in row if n in (*KEY, "solution_index")] == [*KEY, "solution_index"]
            if (index := int(row["solution_index"])) > 0:
                indices.setdefault(",".join(row[name] for name in KEY), []).append(index)
    return indices


def hipblaslt_key(call):
    parts = (*call.transposes, call.batch, call.m, call.n, call.k, call.dtype, call.dtype, call.out)
    return ",".join(map(str, (*parts, "f32_r")))


def hipblaslt_runs(rows, call, library):
    """Returns the first index of the call's key that supports it. Else the heuristic picks."""
    return next((i for i in rows.get(hipblaslt_key(call), ()) if library[i].supports(call)), None)


def tunableop(path, validators):
    rows = [line.split(",") for line in path.read_bytes().decode().split("\n") if line]
    if {row[1]: row[2] for row in rows if row[0] == "Validator"} != validators:
        return {}
    return {f"{row[0]},{row[1]}": row[2] for row in reversed(rows) if row[0] != "Validator"}


def tunableop_key(call):
    """Returns PyTorch's signature, which has no activation. None if PyTorch makes no such call."""
    dtype, out = TORCH_TYPES[call.dtype], TORCH_TYPES[call.out]
    sizes = f"{call.transposes.lower()}_{call.m}_{call.n}_{call.k}"
    leading = "_ld_" + "_".join(map(str, call.leading))
    if call.swizzle or call.amax or (call.batch > 1 and (call.bias or call.scales)):
        return None
    if call.scales:
        tail = f"_rw_{int(call.scales == 2)}_bias_{TORCH_TYPES.get(call.bias)}"
        op = f"ScaledGemmTunableOp_{dtype}_{dtype}_{out}_{call.transposes}"
        return f"{op},{sizes}{leading}{tail}" if call.activation == "none" else None
    if dtype != out or call.bias not in ("", call.out):
        return None
    op = "GemmStridedBatched" if call.batch > 1 else "GemmAndBias" if call.bias else "Gemm"
    sizes += f"_B_{call.batch}" * (call.batch > 1)
    return f"{op}TunableOp_{dtype}_{call.transposes},{sizes}{leading}"


def tunableop_can_run(kernel, call, library):
    """A key has one row, so a solution that refuses the call has no runner-up."""
    solution = library[int(kernel.removeprefix("Gemm_Hipblaslt_"))]
    workspace = 4 * call.batch * call.m * call.n * solution.split * (solution.split > 1)
    return solution.supports(call) and workspace < TORCH_WORKSPACE


def rocmlir(path):
    """Reads as the oldest runner does, which takes three fields and no more."""
    rows = (line.split("\t") for line in path.read_text().splitlines() if not line.startswith("#"))
    return {(arch, vector): config for arch, vector, config in rows}


def rocmlir_vector(dtype, out, transposes, g, m, n, k, *, has_trans_o):
    """Spells a GEMM as the runner does for its look-up. None if that release has no such GEMM."""
    a, b, o = (str(flag).lower() for flag in transposes)
    if o == "true" and not has_trans_o:
        return None
    flags = f"-transA {a} -transB {b}" + f" -transO {o}" * has_trans_o
    return f"-t {dtype} -out_datatype {out} {flags} -g {g} -m {m} -n {n} -k {k}"


def rocmlir_can_run(config, dtype, out):
    """A step of K must fill a matrix instruction, and a split adds its parts up as floats."""
    _, _, packs, _, _, kpack, split, *_ = map(int, config.partition(":")[2].split(","))
    return packs * kpack >= (32 if dtype == "i8" else 8) and (split == 1 or out != "i32")
