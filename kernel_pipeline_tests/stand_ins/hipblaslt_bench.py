"""Stands in for hipblaslt-bench, on a made-up MI300X.

Its times come from a formula. It has the real program's traps:

- It takes only the real flags, and names no solution without --print_kernel_info.
- --solution_index counts only with --algo_method index.
- A solution that does not support the call prints an error and no row.
- A wrong result keeps its time, and shows only under --verify.
"""

import argparse
import sys
import zlib
from math import ceil

REVISION = "0123abcd"
TILES = dict(
    enumerate(
        [(64, 64), (128, 64), (256, 64), (64, 128), (128, 128), (256, 128), (64, 256), (128, 256)],
        500,
    )
)
NEEDS_WHOLE_K = 504
WRONG_ON_ODD_N = 505
SIZES = ("lda", "ldb", "ldc", "ldd", "stride_a", "stride_b", "stride_c", "stride_d")
TYPES = ("f32_r", "f16_r", "bf16_r", "f8_r", "bf8_r", "f8_fnuz_r", "bf8_fnuz_r", "i8_r", "i32_r")
COLUMNS = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,"
    "stride_c,ldd,stride_d,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,"
    "amaxD,activation_type,bias_vector,bias_type"
)


def microseconds(index, m, n, k):
    tile_m, tile_n = TILES[index]
    waves = ceil(ceil(m / tile_m) * ceil(n / tile_n) / 304)
    jitter = 1 + zlib.crc32(repr((index, m, n, k)).encode()) % 1000 / 50_000
    return (4 + waves * k * (tile_m * tile_n / 1.2e6 + (tile_m + tile_n) / 4e4)) * jitter


def supports(index, k):
    return index != NEEDS_WHOLE_K or k % 64 == 0


def arguments(words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in "mnk":
        parser.add_argument(f"-{name}", f"--size{name}", dest=name, type=int, default=128)
    for name in (*SIZES, "scaleA", "scaleB", "scaleC", "scaleD", "iters", "cold_iters"):
        parser.add_argument(f"--{name}", type=int, default=0)
    for name in ("a_type", "b_type", "c_type", "d_type", "compute_type", "bias_type"):
        parser.add_argument(f"--{name}", choices=TYPES, default="f32_r")
    for name in ("transA", "transB"):
        parser.add_argument(f"--{name}", choices="NT", default="N")
    for name in ("verify", "print_kernel_info", "bias_vector", "amaxD", "grouped_gemm"):
        parser.add_argument(f"--{name}", action="store_const", const=1, default=0)
    parser.add_argument("--batch_count", type=int, default=1)
    parser.add_argument("--alpha", type=float, default=1)
    parser.add_argument("--beta", type=float, default=0)
    parser.add_argument("--bias_source", choices="abd", default="d")
    parser.add_argument("--activation_type", choices=("none", "gelu", "relu"), default="none")
    parser.add_argument("--api_method", choices=("c", "mix", "cpp"))
    parser.add_argument("--algo_method", choices=("heuristic", "all", "index"))
    parser.add_argument("--solution_index", type=int, default=-1)
    return parser.parse_args(words)


def show(place, index, call):
    row = {name: getattr(call, name) for name in COLUMNS.split(",")}
    rows = {"a": (call.m, call.k), "b": (call.k, call.n), "c": (call.m, call.n)}
    for tensor in "abcd":
        shape = rows.get(tensor, rows["c"])
        height, width = shape[:: -1 if row.get(f"trans{tensor.upper()}") == "T" else 1]
        row[f"ld{tensor}"] = row[f"ld{tensor}"] or height
        row[f"stride_{tensor}"] = row[f"stride_{tensor}"] or row[f"ld{tensor}"] * width
    us = microseconds(index, call.m, call.n, call.k) * call.batch_count
    row["hipblaslt-Gflops"] = 2 * call.m * call.n * call.k * call.batch_count / us / 1e3
    row |= {"hipblaslt-GB/s": 2 * (call.m + call.n) * call.k / us / 1e3, "us": us}
    if call.verify:
        is_wrong = index == WRONG_ON_ODD_N and call.n % 2
        row |= {"CPU-Gflops": 90.5, "CPU-us": 4e5, "norm_error": 0.7 if is_wrong else 4e-5}
        row |= dict.fromkeys(("atol", "rtol"), "failed" if is_wrong else 0.01)
    print(f"[{place}]:{','.join(row)}")
    print("   ", ",".join(f"{v:g}" if isinstance(v, float) else str(v) for v in row.values()))
    if call.print_kernel_info:
        print(f"    --Solution index: {index}")
        name = "Cijk_Alik_Bljk_BBS_BH_MT{}x{}x64_MI16x16x1".format(*TILES[index])
        print(f"    --Solution name:  {name}")


def main(words):
    call = arguments(words)
    print(f"hipBLASLt version: 1000\nhipBLASLt git version: {REVISION}")
    print("Query device success: there are 1 devices.")
    print("Device ID 0 : AMD Instinct MI300X gfx942:sramecc+:xnack-", flush=True)
    wanted = {"all": list(TILES), "index": [call.solution_index]}.get(call.algo_method, [501])
    if not (indices := [index for index in wanted if index in TILES and supports(index, call.k)]):
        print("error: NO solution found! at testing_matmul.hpp:2090", file=sys.stderr)
        return 1
    print(f"Is supported {len(indices)} / Total solutions: {len(wanted)}")
    for place, index in enumerate(indices):
        show(place, index, call)
    if len(indices) > 1:
        print("Winner: ")
        best = min(indices, key=lambda index: microseconds(index, call.m, call.n, call.k))
        show(indices.index(best), best, call)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
