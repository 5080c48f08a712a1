"""AITER's lookup, and the checks that its launchers make before they run a table's row."""

import re
from math import ceil

import pandas as pd


class Table:
    def __init__(self, path):
        frame = pd.read_csv(path).drop_duplicates()
        names = ["gfx", "cu_num", *"MNK", "bias", "dtype", "outdtype", "scaleAB", "bpreshuffle"]
        self.key = [name for name in names if name in frame]
        self.rows = frame.set_index(self.key).to_dict("index")  # it raises at a repeated key

    def find(self, m, n, k, gfx="gfx942", cus=304, **call):
        step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
        power = next(2**e for e in range(40) if 2**e >= m)
        usual = dict.fromkeys(("bias", "scaleAB", "bpreshuffle"), False)
        usual |= dict.fromkeys(("dtype", "outdtype"), "torch.bfloat16")
        for padded in (m, ceil(m / step) * step, 8192 if m > 8192 and n > 4096 else power):
            lookup = usual | call | {"gfx": gfx, "cu_num": cus, "M": padded, "N": n, "K": k}
            if row := self.rows.get(tuple(lookup[name] for name in self.key)):
                return row | {"M": padded}
        return None


def launches(row, m, n, k, bias=False):
    """Whether AITER runs the row's kernel on a call, where it would else raise or abort."""
    name, split = str(row["kernelName"]), int(row["splitK"])
    if row.get("libtype") in ("torch", "triton"):
        return True
    if row.get("libtype") == "skinny":
        return m <= 16 and k % 8 == 0
    sizes = [run.split("x") for run in re.findall(r"(?<=[_t])[0-9]+(?:x[0-9]+)+", name)]
    tile = [*map(int, next(run for run in sizes if run[0] != "1"))]
    if "bf16gemm" in name:
        fits = n % tile[1] == 0 and k % 64 == 0 and not (bias and tile[0] == 256)
        parts = min(split, 16, k // 64)
        tiles = ceil(m / tile[0]) * ceil(n / tile[1])
        return fits and (parts > 1) == ("clean" in name) and (parts <= 1 or tiles <= 1024)
    if "fp8gemm" in name:
        part = ceil(ceil(k / split) / 128) * 128
        return n % 128 == 0 and k % 128 == 0 and ceil(k / part) == split
    if "f4gemm" in name:
        return k % 2**split == 0
    if name.startswith("flydsl_gemm"):
        stages, split = map(int, re.search(r"gemm([0-9]+).*split_k([0-9]+)", name).groups())
        fits = n % tile[1] == 0 and k % (split * tile[2]) == 0 and k >= stages * split * tile[2]
        is_large_one = name.startswith("flydsl_gemm2") and tile == [256, 256, 64]
        has_counters = split == 1 or ceil(m / tile[0]) * (n // tile[1]) <= 256
        return fits and has_counters and (min(m, n, k) < 4096 or is_large_one)
    if name.startswith("opus"):  # one of several kinds, whose names do not tell them apart
        return ceil(k / tile[3]) % 2 == 0 and n % 16 == 0
    tile_n, tile_k = tile[-2:]
    if "bpreshuf" in name and (n % tile_n or k % tile_k):
        return False
    return "_v3" not in name or k > 2 * tile_k  # CK's pipeline fills two stages first


class MoeTable:
    """The fused MoE's lookup, which in effect takes the first row that matches but for `act_type`."""

    KEY = ("gfx", "cu_num", "token", "model_dim", "inter_dim", "expert", "topk", "dtype")
    KEY += ("q_dtype_a", "q_dtype_w", "q_type", "use_g1u1", "doweight_stage1")

    def __init__(self, path):
        frame = pd.read_csv(path)
        if "gfx" not in frame:
            frame["gfx"] = frame["cu_num"].map({80: "gfx942", 304: "gfx942", 256: "gfx950"})
        if "_tag" in frame:
            frame = frame[frame["_tag"] != "flydsl_fallback"]
        key = list(self.KEY)
        self.rows = frame.drop_duplicates(key).set_index(key).to_dict("index")

    def find(self, layer, token, gfx="gfx942", cus=304):
        power = next(2**e for e in range(40) if 2**e >= token)
        for padded in (131072, 32768) if token >= 131072 else (min(power, 32768),):
            lookup = layer | {"gfx": gfx, "cu_num": cus, "token": padded}
            if row := self.rows.get(tuple(lookup[name] for name in self.KEY)):
                for name in ("block_m", "ksplit", "xbf16", "flat"):
                    int(row.get(name, 0))  # AITER raises at an empty one
                return row | {"token": padded}
        return None
