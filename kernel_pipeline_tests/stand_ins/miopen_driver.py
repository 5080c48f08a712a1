"""Stands in for MIOpenDriver's 2-D convolutions, on a made-up MI300X.

Its times come from a formula. It has the real driver's traps:

- An unknown flag prints a line, runs nothing, and exits 0.
- With an unknown solver's name, it runs the library's first solver.
- A solver that does not apply fails, and the check of its output then fails too.
- It prints no time without --time 1, and a wrong result keeps its time.
"""

import random
import sys
import zlib

FLAGS = """
    in_layout I NCHW, out_layout O NCHW, fil_layout f NCHW, spatial_dim _ 2, forw F 0,
    batchsize n 100, in_channels c 3, in_d ! 32, in_h H 32, in_w W 32, out_channels k 32,
    fil_d @ 3, fil_h y 3, fil_w x 3, conv_stride_d # 1, conv_stride_h u 1, conv_stride_w v 1,
    pad_d $ 0, pad_h p 0, pad_w q 0, dilation_d ^ 1, dilation_h l 1, dilation_w j 1,
    group_count g 1, mode m conv, iter i 10, verify V 1, time t 0, search s 0, solution S -1
"""
SHORT = {long: short for long, short, _ in map(str.split, FLAGS.split(","))}
DEFAULTS = {short: value for _, short, value in map(str.split, FLAGS.split(","))}
TYPES = {"conv": "FP32", "convfp16": "FP16", "convbfp16": "BF16", "convint8": "INT8"}
PASSES = {1: ("Forward", "Fwd", "F"), 2: ("Backward Data", "Bwd", "B")}
WINOGRAD = "ConvBinWinogradRxSf2x3g1"
FIND_DB = "gfx942130.HIP.3_5_1_0123abcd.ufdb.txt"


def out_size(p, size, pad, taps, stride):
    return (p[size] + 2 * p[pad] - p[taps]) // p[stride] + 1


def solvers(p, forw):
    """Returns each applicable solver's time, scratch size and algorithm, the fastest first."""
    word = PASSES[forw][1]
    pixels = p["n"] * out_size(p, *"Hpyu") * out_size(p, *"Wqxv")
    taps, depth = p["y"] * p["x"], min(p["c"], p["k"])
    work = 2 * pixels * p["c"] * p["k"] * taps / 3e11
    found = {
        f"ConvDirectNaiveConv{word}": (0.004 + 150 * work, 0, "Direct"),
        f"ConvHipImplicitGemmGroup{word}Xdlops": (
            0.03 + work * (1 + 60 / depth),
            2 * p["n"] * p["c"] * p["H"] * p["W"],
            "ImplicitGEMM",
        ),
    }
    if (taps, p["u"]) == (1, 1):
        name = "GemmFwd1x1_0_1" if forw == 1 else "GemmBwd1x1_stride1"
        found[name] = (0.008 + 1.5 * work, 0, "GEMM")
    else:
        columns = 2 * pixels // p["n"] * p["c"] * taps
        found[f"Gemm{word}Rest"] = (0.012 * p["n"] + work + columns / 1.5e9, columns, "GEMM")
    if taps == 9:
        found[WINOGRAD] = (0.01 + work * p["u"] ** 2 * (1.05 + depth / 700), 0, "Winograd")
    for name, (ms, *rest) in found.items():
        jitter = 1 + zlib.crc32(f"{name}{pixels}{depth}".encode()) % 1000 / 50_000
        found[name] = (round(ms * jitter, 6), *rest)
    return dict(sorted(found.items(), key=lambda entry: entry[1]))


def layer(n, c, size, k, taps, stride=1):
    pad = taps // 2
    return dict(
        zip("ncHWkyxpquv", (n, c, size, size, k, taps, taps, pad, pad, stride, stride), strict=True)
    )


def layers(count, seed):
    choose = random.Random(seed).choice
    channels = (32, 64, 128, 256, 384, 512)
    sizes = ((1, 2, 4), channels, (16, 32, 64, 96, 128, 256), channels, (1, 3, 3), (1, 1, 1, 2))
    return [layer(*map(choose, sizes)) for _ in range(count)]


def find_key(p, forw=1):
    image = [p["c"], p["H"], p["W"]]
    result = [p["k"], out_size(p, *"Hpyu"), out_size(p, *"Wqxv")]
    first, second = (image, result) if forw == 1 else (result, image)
    taps, pads, strides = (f"{p[a]}x{p[b]}" for a, b in ("yx", "pq", "uv"))
    parts = [*first, taps, *second, p["n"], pads, strides, "1x1", 0, "NCHW", "FP16"]
    return "-".join(map(str, [*parts, PASSES[forw][2]]))


def find_db(problems, passes=(1,)):
    """Returns what MIOpen's Find would leave after these problems."""
    records = {}
    for forw in passes:
        word = "Fwd" if forw == 1 else "BwdData"
        for p in problems:
            records[find_key(p, forw)] = ";".join(
                f"{name}:{ms},{scratch},miopenConvolution{word}Algo{algorithm}"
                for name, (ms, scratch, algorithm) in solvers(p, forw).items()
            )
    return "".join(f"{key}={record}\n" for key, record in records.items())


def logged(p, forw=1):
    """Returns the line that MIOPEN_ENABLE_LOGGING_CMD gives for a call."""
    flags = " ".join(f"-{name} {value}" for name, value in p.items())
    return (
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 {flags}"
        f" -l 1 -j 1 -m conv -g 1 -F {forw} -t 1\n"
    )


def is_wrong(solver, p):
    return solver == WINOGRAD and p["c"] % 8 != 0


def main():
    driver, *words = sys.argv[1:]
    print("MIOpenDriver", driver, *words)
    flags = dict(DEFAULTS)
    for flag, value in zip(words[::2], words[1::2], strict=True):
        if (short := SHORT.get(flag[2:]) if flag.startswith("--") else flag[1]) not in flags:
            print(f"Long Name: {flag[2:]} Not Found !", end="")
            return 0
        flags[short] = value
    assert driver in TYPES
    p, forw = {name: int(flags[name]) for name in "ncHWkyxpquv"}, int(flags["F"])
    title, found = PASSES[forw][0], solvers(p, forw)
    side, _, part = title.partition(" ")
    checked = f"{side} Convolution {part}".strip()
    print(f"{title} Conv solutions available: {len(found)}")
    for name, (ms, scratch, _) in found.items():
        print(f"- id: {len(name)} algo: 5, time: {ms * 3:g} ms, ws: {scratch}, name: {name}")
    known = {
        name for taps in (1, 3) for f in PASSES for name in solvers(layer(1, 8, 8, 8, taps), f)
    }
    solver = flags["S"] if flags["S"] in known else next(iter(found))
    if solver not in found:
        print(f"Warning: Solution id ({len(solver)}) is not reported by the library. Trying it")
        print(f"Run{side}GPU() FAILED, rc = 0x3\n{checked} FAILED: 0.31 > 0.0082")
        return 3
    if flags["t"] == "1":
        print(f"MIOpen {title} Conv. Algorithm: 5, Solution: {len(solver)}/{solver}")
        print(f"GPU Kernel Time {title} Conv. Elapsed: {found[solver][0]:f} ms (average)")
    if flags["V"] == "1":
        right = "Verifies OK on GPU reference (0.00021 < 0.0082)"
        print(checked, "FAILED: 0.27 > 0.0082" if is_wrong(solver, p) else right)
    return int(flags["V"] == "1" and is_wrong(solver, p))


if __name__ == "__main__":
    sys.exit(main())
