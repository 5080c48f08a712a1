"""Stands in for AITER's tuners of the block-scale GEMM and of the MoE, on a made-up MI300X.

Its times come from a formula. Copied or linked to `gemm_moe_tune.py`, it is the MoE's tuner. It
has the real tuners' traps:

- Without -o it adds to the table that AITER ships, also under --preshuffle.
- It skips the shapes that -o has, and adds to an earlier -o2 file.
- It tries no split without --splitK. A wrong result keeps its time.
- A kernel that fails has the time -1 and the name None, and a shape with no winner gives status 1.
- The MoE's -o2 file has only the best pair of each block_m. Each stage's own times always go to
  aiter/configs/profile_fmoe.csv.
"""

import argparse
import csv
import sys
import zlib
from math import ceil
from pathlib import Path

DEVICE = {"gfx": "gfx942", "cu_num": 304}
GEMM_KEY = ("M", "N", "K")
MOE_SIZES = ("token", "model_dim", "inter_dim", "expert", "topk")
MOE_KEY = (*MOE_SIZES, "act_type", "dtype", "q_dtype_a", "q_dtype_w", "q_type")
MOE_KEY += ("use_g1u1", "doweight_stage1")
# Each kernel's tile and pipeline, in the order of kernelId.
TILES = [
    (128, 128, 128, 3),
    (128, 64, 128, 3),
    (64, 128, 128, 3),
    (64, 64, 128, 3),
    (16, 128, 256, 1),
    (16, 64, 256, 1),
    (32, 128, 128, 1),
    (32, 64, 256, 1),
]
CONFIGS = Path("aiter/configs")


def jitter(*what):
    return 1 + zlib.crc32(repr(what).encode()) % 1000 / 50_000


def product_us(rows, n, k, tile, parts=1):
    """Returns the time of a product whose tiles run in waves over the CUs."""
    tile_m, tile_n, tile_k = tile
    waves = ceil(ceil(rows / tile_m) * ceil(n / tile_n) * parts / DEVICE["cu_num"])
    step = tile_k * (tile_m * tile_n / 3e6 + (tile_m + tile_n) / 6e4)
    return 3 + waves * (ceil(k / parts / tile_k) + 2) * step + (parts - 1) * (0.4 + rows * n / 2e5)


def gemm_candidates(shape, *, splits=True, preshuffle=False):
    m, n, k = (int(shape[name]) for name in GEMM_KEY)
    series = f"a8w8_blockscale{'_bpreshuffle' * preshuffle}_1x128x128"
    for index, (*tile, pipeline) in enumerate(TILES):
        name = f"{series}_256x{'x'.join(map(str, tile))}_16x16_16x16_1x1_intrawave_v{pipeline}"
        tiles = ceil(m / tile[0]) * ceil(n / tile[1])
        for split in range(3 if splits and not preshuffle else 1):
            parts = 2**split
            if split and tiles * parts > DEVICE["cu_num"]:
                break
            us = round(product_us(m, n, k, tile, parts) * jitter(m, n, k, index, split), 4)
            result = {"us": us, "kernelName": name, "tflops": round(2 * m * n * k / us / 1e6, 2)}
            result["bw"] = round((m * k + n * k + 2 * m * n) / us / 1e3, 2)
            result["errRatio"] = 0.31 if (index, split) == (3, 2) else 0.0
            if k % (tile[2] * parts) or (pipeline == 3 and k <= 2 * tile[2] * parts):
                result = {"us": -1, "kernelName": "None", "tflops": 0, "bw": 0, "errRatio": 1.0}
            choice = {"libtype": "ck", "kernelId": index, "splitK": split}
            yield DEVICE | {"M": m, "N": n, "K": k} | choice | result


def moe_stages(layer):
    """Yields each stage's own timings."""
    token, model_dim, inter_dim, experts, topk = (int(layer[name]) for name in MOE_SIZES)
    activation = layer["act_type"].removeprefix("ActivationType.").lower()
    for block_m in (16, 32, 64, 128):
        busy = min(experts, token * topk)
        rows = busy * ceil(token * topk / busy / block_m) * block_m
        for stage, n, k in ((1, 2 * inter_dim, model_dim), (2, model_dim, inter_dim)):
            for tile in ((block_m, 64, 256), (block_m, 128, 128)):
                name = f"moe_ck2stages_gemm{stage}_256x{'x'.join(map(str, tile))}_1x4_v1"
                name += f"_{activation}_F8_F8_B16" if stage == 1 else "_F8_F8_B16"
                us = round(product_us(rows, n, k, tile) * jitter(token, n, k, name), 4)
                result = {"us": -1 if k % tile[2] else us, "kernelName": name, "err": "0.0%"}
                choice = {"block_m": block_m, "ksplit": 0}
                yield {"stage": f"stage{stage}"} | DEVICE | layer | choice | result


def moe_candidates(layer):
    token, model_dim, inter_dim, _, topk = (int(layer[name]) for name in MOE_SIZES)
    slowest_first = sorted(moe_stages(layer), key=lambda row: -row["us"])
    best = {(row["block_m"], row["stage"]): row for row in slowest_first if row["us"] > 0}
    for block_m in (16, 32, 64, 128):
        stages = [best.get((block_m, stage)) for stage in ("stage1", "stage2")]
        if all(stages):
            row = DEVICE | layer | {"block_m": block_m, "ksplit": 0}
            for number, stage in enumerate(stages, 1):
                row |= {f"{name}{number}": stage[name] for name in ("us", "kernelName", "err")}
            us = round(row["us1"] + row["us2"], 4)
            tflops = round(6 * token * topk * model_dim * inter_dim / us / 1e6, 2)
            row |= {"us": us, "run_1stage": 0, "xbf16": 0, "flat": 0}
            yield row | {"tflops": tflops, "bw": round(3 * model_dim * inter_dim / us / 1e3, 2)}


def winner(candidates, limit=0.05):
    valid = (row for row in candidates if row["us"] > 0 and row.get("errRatio", 0) <= limit)
    return min(valid, key=lambda row: row["us"], default=None)


def read(path):
    with Path(path).open(newline="") as file:
        return [
            {n.strip(): cell.strip() for n, cell in row.items()} for row in csv.DictReader(file)
        ]


def append(path, rows):
    if not rows:
        return
    is_new = not Path(path).exists()
    with Path(path).open("a", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        if is_new:
            writer.writeheader()
        writer.writerows(rows)


def arguments(is_moe):
    table = "tuned_fmoe.csv" if is_moe else "a8w8_blockscale_tuned_gemm.csv"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-i", "--untune_file", default=CONFIGS / table.replace("tuned", "untuned"))
    parser.add_argument("-o", "--tune_file", default=str(CONFIGS / table))
    parser.add_argument("-o2", "--profile_file", default="")
    parser.add_argument("-k", "--splitK", action="store_true")
    parser.add_argument("--errRatio", type=float, default=0.1 if is_moe else 0.05)
    if not is_moe:
        parser.add_argument("--preshuffle", action="store_true")
    return parser.parse_args()


def main():
    is_moe = Path(sys.argv[0]).name == "gemm_moe_tune.py"
    args = arguments(is_moe)
    names = MOE_KEY if is_moe else GEMM_KEY
    output = Path(args.tune_file.split(":")[0])

    def keys(path):
        return dict.fromkeys(tuple(row[name] for name in names) for row in read(path))

    tuned = keys(output) if output.exists() else {}
    has_failed = False
    for key in (key for key in keys(args.untune_file) if key not in tuned):
        shape = dict(zip(names, key, strict=True))
        if is_moe:
            candidates = list(moe_candidates(shape))
            configs = Path(sys.argv[0]).absolute().parents[2] / CONFIGS
            configs.mkdir(parents=True, exist_ok=True)
            append(configs / "profile_fmoe.csv", list(moe_stages(shape)))
        else:
            candidates = [*gemm_candidates(shape, splits=args.splitK, preshuffle=args.preshuffle)]
        if args.profile_file:
            append(args.profile_file, candidates)
        if best := winner(candidates, args.errRatio):
            append(output, [best])
        has_failed |= not best
        print(f"{'Tuned' if best else 'No kernel can be used for'} {shape}")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
