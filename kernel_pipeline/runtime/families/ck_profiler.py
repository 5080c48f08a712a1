"""CK's classic instances and CK Tile's convolutions, under the names that ckProfiler prints."""

import re

from ..values import Value, typed
from .library import NUMBER, TILE, Library, sizes, whole

_INSTANCE = re.compile(r"(?P<instance>\w+)\s*<(?P<arguments>[^<>]*)>?")
_LABELLED = re.compile(r"(\w+): ?(\w+)")
_SPLIT_K = re.compile(
    rf"(?P<instance>Gemm[A-Za-z]+)_(?P<specialization>\w+?)_[RC]{{3}}_B(?P<block>{NUMBER})"
    rf"_Vec(?P<vectors>[0-9x]+)_(?P<tile>{NUMBER}(?:x{NUMBER}){{3}})"
)
_LABELS = {
    "BlkSize": ("block_size",),
    "BlkTile": TILE,
    "WaveTile": ("warp_tile_m", "warp_tile_n"),
    "WaveMap": ("repeat_m", "repeat_n"),
    "VmemReadVec": ("vec_a", "vec_b"),
    "BlkGemmPipelinePrefetchStages": ("prefetch_stages",),
}
_WORDS = {
    "BlkGemmPipelineScheduler": "scheduler",
    "LoopScheduler": "scheduler",
    "BlkGemmPipelineVersion": "pipeline",
    "PipelineVersion": "pipeline",
}
# These print K0 and, after the other sizes, K1. Their product is the tile's depth.
_K0_BY_K1 = re.compile(r"Device(Batched)?Gemm(Xdl|Dl)|DeviceGroupedConvBwdWeight_(Xdl_CShuffle|Dl)")
# The numbers that a CK Tile convolution's name begins with.
_OF_TILE_CONVOLUTION = (
    *("ndim_spatial", "vec_a", "vec_b", "vec_c", "num_groups_to_merge", "has_si", "explicit_gemm"),
    *(f"{part}_{axis}" for part in ("tile", "warp", "warp_tile") for axis in "mnk"),
    *("has_dsb", "wave_groups"),
)
_PIPELINE = re.compile(r"(?P<pipeline>\w+), ?(?P<scheduler>int(?:ra|er)wave)")


class CkProfiler(Library):
    name = "ckprofiler"
    marks = re.compile(r"^Device\w*(Gemm|Conv)\w*\s*<|^GemmXdlSplitK|^GroupedConvolution\w+<")

    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        found = _of_split_k(name) or _of_template(name)
        for label, text in _LABELLED.findall(name):
            if label in _LABELS:
                found |= sizes(_LABELS[label], text)
            elif label in _WORDS:
                found[_WORDS[label]] = text.lower()
        if threads := whole(found.get("block_size")):
            found["num_waves"] = max(threads // 64, 1)
        if split := whole(settings.get("KBatch")):
            found["split_k_factor"] = split
        return found


def _of_split_k(name: str) -> dict[str, Value]:
    if not (match := _SPLIT_K.match(name)):
        return {}
    m, n, k0, k1 = map(int, match["tile"].split("x"))
    found: dict[str, Value] = {key: match[key] for key in ("instance", "specialization")}
    found |= {"block_size": int(match["block"]), "tile_m": m, "tile_n": n, "tile_k": k0 * k1}
    return found | sizes(("vec_a", "vec_b", "vec_c"), match["vectors"])


def _of_template(name: str) -> dict[str, Value]:
    """Reads a list of template arguments, whose numbers begin with the block and the tile."""
    if not (match := _INSTANCE.match(name)):
        return {}
    arguments = [typed(text.strip()) for text in match["arguments"].split(",") if ":" not in text]
    numbers = [each for each in arguments if type(each) is int]
    words = [each for each in arguments if isinstance(each, str)]
    found: dict[str, Value] = {"instance": match["instance"]}
    if words and words[0]:
        found["specialization"] = words[0]
    if match["instance"].startswith("GroupedConvolution"):
        found |= dict(zip(_OF_TILE_CONVOLUTION, numbers, strict=False))
        if named := _PIPELINE.search(name.lower()):
            found |= named.groupdict()
    elif len(numbers) >= 4:
        found |= dict(zip(("block_size", *TILE), numbers, strict=False))
        found |= {f"argument{place}": value for place, value in enumerate(numbers) if place >= 4}
        if len(numbers) > 4 and _K0_BY_K1.fullmatch(match["instance"]):
            found["tile_k"] = numbers[3] * numbers[4]
    return found
