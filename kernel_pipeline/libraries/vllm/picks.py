"""vLLM's fused-MoE configurations: a file for each layer's shape, and an entry for each M."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernel_pipeline.common.archs import is_amd
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.text import counted
from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.results import Export
from kernel_pipeline.libraries.picks import Tally, Wanted, own_candidates, rank, timed_on, wanted_of
from kernel_pipeline.libraries.target_build import Like, device_of, shipped_files
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.values import Value, value_text
from kernel_pipeline.timings.columns import locate, locate_first

OWN_KERNELS = "vLLM's own Triton kernel, with the parameters BLOCK_SIZE_M, _N and _K"
_TILE = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
_FLAGS = ("COMPACT_SCALE_LOAD", "USE_TMA")
_KNOBS = (
    *(*_TILE, "GROUP_SIZE_M", "SPLIT_K", *_FLAGS, "num_warps", "num_stages", "num_ctas", "maxnreg"),
    *("waves_per_eu", "matrix_instr_nonkdim", "kpack", "grf_mode"),
)
_TOKENS = ("M", "num_tokens", "tokens", "token", "batch_size")
_STEPS = sorted({int(step * 2**power) for power in range(21) for step in (1, 1.25, 1.5, 1.75)})
_NEAR = 1.5
_TIE = 1.01
_RUNNERS_UP = 8
Config = dict[str, object]
_SIZES = {
    "E": ("E", "num_experts", "experts", "expert"),
    "N": ("N", "inter_dim", "intermediate_size"),
}
_NAME = re.compile(
    r"E=(?P<E>[0-9]+),N=(?P<N>[0-9]+),device_name=(?P<device>[^,]+?)(,dtype=(?P<dtype>\w+))?"
    r"(,block_shape=(?P<block>\[[0-9, ]+\]))?(?P<down>_down)?\.json"
)
_FP4 = "nvfp4_emulation"
# The word in the file's name. vLLM has none for 16 bits, for int8_w8a8 and for the MX formats.
_WORDS = {word: word for word in ("fp8_w8a8", "fp8_w8a16", "int8_w8a16", "int4_w4a16", _FP4)}
_DEVICES = {f"mi{n}": f"AMD_Instinct_MI{n.upper()}" for n in ("300a", "300x", "308x", "325x")}
_WORDS |= {"fp32": "float32", "float32": "float32", "fp8": "fp8_w8a8", "int4": "int4_w4a16"}
_WORDS |= dict.fromkeys(("", "fp16", "bf16", "int8_w8a8", "mxfp4", "mxfp6", "mxfp8"), "")
_DEVICES |= {"h100": "NVIDIA_H100_80GB_HBM3", "h200": "NVIDIA_H200"}
_DEVICES |= {"a100": "NVIDIA_A100-SXM4-80GB", "a100-40gb": "NVIDIA_A100-SXM4-40GB"}


@dataclass(frozen=True)
class MoeLayer:
    experts: int
    width: int
    device: str
    dtype: str
    block: tuple[int, ...]
    """Of its scales: none, or along N and K. Groups along K alone are (0, size)."""
    is_down: bool
    is_amd: bool

    @property
    def file_name(self) -> str:
        name = f"E={self.experts},N={self.width},device_name={self.device}"
        name += f",dtype={self.dtype}" * bool(self.dtype)
        if self.block and all(self.block):
            name += f",block_shape=[{self.block[0]},{self.block[1]}]"
        return name + "_down" * self.is_down + ".json"

    @property
    def edges(self) -> list[int]:
        """Lists each M after which vLLM's default changes."""
        return [4, 8, 16, 20, 32, 40, 64, 96, 128, 512, 129 * max(self.experts, 1) - 1]

    def entry(self, config: Config) -> Config:
        if self.dtype == _FP4:
            return dict.fromkeys(("fc1", "fc2"), config)
        # The second projection takes its own entry only with this switch on.
        return {"USE_TMA": True} | config if self.is_down else config

    def fallback(self, m: int, shipped: Mapping[int, Config]) -> Config:
        """Gives what vLLM would run with no export. Empty where that is not known."""
        if shipped:
            return shipped[min(shipped, key=lambda own: abs(own - m))]
        if self.is_down or self.dtype == _FP4:
            return {"USE_TMA": False} if self.is_down else {}
        if self.dtype == "int4_w4a16" or (self.dtype == "int8_w8a16" and self.block):
            tile_m = 16 if m <= 20 else 32 if m <= 40 else 64
            return {"BLOCK_SIZE_M": tile_m, "GROUP_SIZE_M": 1, "SPLIT_K": 1}
        if self.dtype == "fp8_w8a8" and self.block:
            is_narrow = not self.is_amd and m <= 8 and self.block[0] % 64 == 0
            tile = (16 if m <= 64 else 64, 64 if is_narrow else self.block[0], self.block[1])
            group, warps, stages = 1 if m <= 16 else 32, 4, 4 if is_narrow and m <= 4 else 3
        else:
            tile_m = 16 if m <= 32 else 32 if m <= 96 else 64 if m <= 512 else 128
            is_deep = m <= 64 or self.dtype == "fp8_w8a8"
            tile = (tile_m, 64 if m <= 64 else 128, 128 if is_deep else 64)
            group = 16 if m // max(self.experts, 1) > 128 else 1
            warps, stages = 4 if m <= 128 else 8, 4 if m <= 32 else 3
        sizes: Config = {f"BLOCK_SIZE_{axis}": size for axis, size in zip("MNK", tile, strict=True)}
        rest = {"GROUP_SIZE_M": group, "SPLIT_K": 1, "num_warps": warps}
        return sizes | rest | {"num_stages": 2 if self.is_amd else stages}


class VllmTarget:
    """The vLLM that will load the files, as far as its own files tell."""

    def __init__(self, exporters: Sequence[Exporter]) -> None:
        self._own = device_of(exporters)
        likes = shipped_files(
            exporters,
            "vllm/model_executor/layers/fused_moe/configs",
            lambda name: bool(_NAME.fullmatch(name)),
        )
        self._files = {like.path.name: _body(like) for like in likes}
        # A folder has every device's and layer's, so only a file that is named tells of ours.
        named = [like for like in likes if like.path in exporters[0].options.likes]
        self._said = [_said_by(like) for like in named]
        self._device = self._device_name(exporters, named)
        bodies = (self._files[like.path.name] for like in named)
        self.version = {n: v for body in bodies for n, v in body.items() if n == "triton_version"}
        self.knobs = {n for name in self._files for own in self.entries(name).values() for n in own}

    def tells_of(self, name: str) -> bool:
        """Tells whether it is known what vLLM ships under a name."""
        return name in self._files or len(self._files) > len(self._said)

    def entries(self, name: str) -> dict[int, Config]:
        body = self._files.get(name, {})
        return {int(m): own for m, own in body.items() if m.isdigit() and isinstance(own, dict)}

    def layer_of(self, wanted: Wanted) -> MoeLayer:
        def value(*names: str) -> str:
            own = locate_first(names, wanted.fields)
            return value_text(wanted.fields[own]) if own else wanted.given(*names)

        first = self._said[0] if self._said else {}
        sizes = [value(*names) or first.get(part, "") for part, names in _SIZES.items()]
        if not all(size.isdigit() for size in sizes):
            raise PipelineError(
                f"{wanted.place}the file's name needs the experts and the intermediate size: give"
                " the problems the columns E and N, or pass that layer's file as --like"
            )
        if (dtype := _WORDS.get(wanted.kind.dtype)) is None:
            raise PipelineError(
                f"vLLM names a file by its scheme, which the type {wanted.kind.dtype} does not"
                f" tell: give the timings one of {some_of(filter(None, _WORDS), 20)}"
            )
        alike = (s for s in self._said if [s["E"], s["N"], s["dtype"]] == [*sizes, dtype])
        said = next(alike, {})
        block = value("block_shape") or f"{value('block_n')} {value('block_k')}".strip()
        shape = tuple(map(int, re.findall("[0-9]+", block or said.get("block", ""))))
        if any(shape) and len(shape) != 2:
            raise PipelineError(f"{wanted.place}a block_shape has two sizes, not {block!r}")
        shape = shape if any(shape) and dtype != _FP4 else ()
        is_down = bool(said.get("down")) or wanted.kind.variant == "down"
        if is_down and (dtype, shape) != ("fp8_w8a8", (128, 128)):
            raise PipelineError("vLLM reads a _down file only for fp8_w8a8 in blocks of 128 by 128")
        experts, width = map(int, sizes)
        return MoeLayer(experts, width, self._device, dtype, shape, is_down, is_amd(self._own.arch))

    def _device_name(self, exporters: Sequence[Exporter], named: list[Like]) -> str:
        own = self._own.name
        catalog = Catalog.load(exporters[0].workspace.settings)
        for like, said in zip(named, self._said, strict=True):
            parts = catalog.in_product(said["device"])
            if parts and own not in [part.name for part in parts]:
                raise like.fault(f"it is of {said['device']}, but the model is of {own}")
        name = self._said[0]["device"] if named else _DEVICES.get(own, own.upper())
        if "H200" in re.split("[_-]", name):  # vLLM gives the whole family one name
            return "NVIDIA_H200"
        if not named and own not in _DEVICES:
            raise PipelineError(
                f"the file's name holds the driver's name for {own}, which differs between systems:"
                " pass a configuration that vLLM wrote there as --like"
            )
        return name


def _said_by(like: Like) -> dict[str, str]:
    if not (name := _NAME.fullmatch(like.path.name)):
        raise like.fault("vLLM's files are named as in E=8,N=1792,device_name=NVIDIA_H200.json")
    return name.groupdict("")


def _body(like: Like) -> dict[str, object]:
    try:
        body = json.loads(like.text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise like.fault(f"not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise like.fault("it has no entries by batch size")
    return body


def is_own(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    split = locate("SPLIT_K", parameters)  # vLLM sets it to 1, whatever the file says
    return all(locate(name, parameters) for name in _TILE) and (not split or parameters[split] == 1)


def write(exporters: Sequence[Exporter]) -> Export:
    tally = Tally()
    target = VllmTarget(exporters)
    layers: dict[str, tuple[MoeLayer, dict[int, Wanted]]] = {}
    # The hidden size and top-k are in no key, so the most called of such problems decides.
    for wanted in sorted(wanted_of(exporters, tally, is_own), key=lambda each: -each.calls):
        layer = target.layer_of(wanted)
        asked = layers.setdefault(layer.file_name, (layer, {}))[1]
        first = asked.setdefault(wanted.fields[_tokens(wanted)], wanted)
        if first.ranked[0].kernel != wanted.ranked[0].kernel:
            tally.leave_out(wanted.place, "vLLM cannot tell it from one that is called more")
    texts = {}
    others = 0
    for name, (layer, asked) in layers.items():
        shipped = target.entries(name)
        picks = _picks(asked, layer, shipped)
        for m in (m for m in asked if m in shipped and not asked[m].is_measured):
            tally.leave_out(asked[m].place, "vLLM has a tuned entry for it")
            del picks[m]
        if not target.tells_of(name):
            tally.warnings.append(
                "an export hides any file of its name that vLLM ships: pass the target's folder"
                " fused_moe/configs as --like, to keep those entries"
            )
        entries = shipped | {
            m: layer.entry(_config(pick, target, tally)) if pick else layer.fallback(m, shipped)
            for m, pick in picks.items()
        }
        sizes = _telling({m: entry for m, entry in entries.items() if entry}, [*asked, *shipped])
        written = list(filter(None, map(picks.get, sizes)))
        tally.written += written
        others += len(sizes) - len(written)
        # Of two keys that are as near, vLLM takes the earlier.
        texts[name] = laid_out(target.version | {str(m): entries[m] for m in sizes})
    if others:
        tally.remarks.append(f"vLLM's own choice for {counted(others, 'other batch size')}")
    return tally.export(texts)


def laid_out(body: Mapping[str, object]) -> str:
    """Gives each M one line, where vLLM's tuner gives each parameter one."""
    lines = (f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in body.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _tokens(wanted: Wanted) -> str:
    if name := locate_first(_TOKENS, wanted.fields):
        return name
    raise PipelineError(
        f"the model has no field for the count of tokens, such as {some_of(_TOKENS)}"
    )


def _picks(
    asked: dict[int, Wanted], layer: MoeLayer, shipped: Mapping[int, Config]
) -> dict[int, Wanted | None]:
    """Picks for every batch size, since vLLM takes the nearest entry at any distance.

    None marks a size outside the model's range.
    """
    lead = next(iter(asked.values()))
    exporter, name = lead.exporter, _tokens(lead)
    least, most = map(int, exporter.selector.model.domain.bounds[name])
    edges = (each + step for each in (least - 1, most, *layer.edges) for step in (0, 1))
    sizes = [
        m
        for m in sorted({*_STEPS, *edges} - {0, *asked})
        if not any(own / _NEAR < m < own * _NEAR for own in shipped)
    ]
    fields = take(exporter.options.problems, [lead.row] * len(sizes))
    fields |= {name: np.array(sizes, float)}
    rankings, in_range = rank(exporter, fields, own_candidates(exporter, is_own), _RUNNERS_UP)
    timed = timed_on(exporter, fields)
    found: dict[int, Wanted | None] = dict.fromkeys(sizes)
    used = {each.ranked[0].kernel for each in asked.values()}
    for at, m in enumerate(sizes):
        if in_range.get(at):
            # A server compiles each further kernel, so one that it has will do in a tie.
            tied = [pick for pick in rankings[at] if pick.ms <= rankings[at][0].ms * _TIE]
            pick = next((pick for pick in tied if pick.kernel in used), tied[0])
            used.add(pick.kernel)
            found[m] = replace(lead, ranked=[pick], timed=timed[at])
    return found | asked


def _telling(entries: Mapping[int, Config], kept: Sequence[int]) -> list[int]:
    """Leaves out each size whose neighbours have the same entry."""
    sizes = sorted(entries)
    return [
        m
        for at, m in enumerate(sizes)
        if m in kept or any(entries[near] != entries[m] for near in sizes[max(at - 1, 0) : at + 2])
    ]


def _config(wanted: Wanted, target: VllmTarget, tally: Tally) -> Config:
    """Gives every parameter of the pick. vLLM hands them all to the kernel's launch."""
    kernel, _, given = wanted.ranked[0]
    parsed = parse_name(kernel)
    columns = wanted.exporter.selector.model.kernels.columns
    config: Config = {}
    for own, value in given.items():
        name = locate(own, _KNOBS) or own
        is_label = isinstance(value, str) and len(set(columns[own])) == 1
        if name not in _KNOBS and (is_label or (parsed.guessed and own in parsed.parameters)):
            continue
        if name not in (*_KNOBS, *target.knobs):
            tally.refusal = (
                f"{kernel}: vLLM's kernel has no parameter {name}, and would stop at it. If the"
                " target's has, pass one of its files as --like, or pass --force"
            )
        elif name in _KNOBS and name != "grf_mode" and not isinstance(value, int):
            raise PipelineError(f"{kernel}: vLLM needs a whole number for {name}")
        config[name] = (
            bool(value) if name in _FLAGS else str(value) if name == "grf_mode" else value
        )
    if "GROUP_SIZE_M" not in config:
        tally.warnings.append("the timings give no GROUP_SIZE_M, which vLLM needs: it is set to 1")
    return config | {"GROUP_SIZE_M": config.get("GROUP_SIZE_M", 1)}
