"""Stand-ins for CK's two `expand_sweep`s. Each gives the names that a configuration file yields."""

import json
from itertools import product

from kernel_pipeline.runtime.names.ck.tile import STOCK_TILES


def expand_gemm(path, dtype="fp16", layout="rcr", variant="standard"):
    """Each of the nine tile keys is required. The type, layout and variant are never the file's."""
    content = json.loads(path.read_text())
    axes = content["tile_config"] | content["trait_config"] | content.get("streamk_config", {})
    names = []
    for values in product(*(axis["values"] for axis in axes.values())):
        k = dict(zip(axes, values, strict=True))
        parts = ["gemm", dtype, layout]
        parts += [k[key] for key in ("pipeline", "epilogue", "scheduler")]
        parts += [k.get(key, False) for key in ("pad_m", "pad_n", "pad_k", "persistent")]
        parts += [
            "x".join(str(k[f"{part}_{axis}"]) for axis in "mnk")
            for part in ("tile", "warp", "warp_tile")
        ]
        if k.get("vector_size_a"):
            parts.append("vec{vector_size_a}_{vector_size_b}_{vector_size_c}".format(**k))
        if variant == "stream_k":
            parts.append(f"streamk_{k['reduction_strategy']}".removesuffix("_atomic"))
        names.append("_".join(map(str, parts)))
    return names


def expand_conv(path):
    """The traits are lists of what is allowed, and the tiles are always CK's own."""
    content = json.loads(path.read_text())
    traits = content["trait_config"]
    flags = {"double_smem_buffer": "_dsb", "split_image": "_si", "two_stage": "_2stage"}
    names = []
    for tile, *values in product(STOCK_TILES, *(axis["values"] for axis in traits.values())):
        k = dict(zip(traits, values, strict=True))
        name = "grouped_conv_{}_{data_type}_{ndim_spatial}d_{}x{}x{}_{pipeline}_{scheduler}"
        if k["num_groups_to_merge"] > 1:
            name += "_gm{num_groups_to_merge}"
        name += "".join(suffix for key, suffix in flags.items() if k[key])
        names.append(name.format(content["variant"], *tile, **k))
    return names
