"""vLLM's fused-MoE configurations: a file for each layer's shape, and an entry for each M."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kernel_pipeline.common import streams
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.hardware import is_amd
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.picks import PicksRequest, RankedProblem, Tally, ranked_problems
from kernel_pipeline.libraries.target_build import TargetFile, device_of, shipped_files
from kernel_pipeline.libraries.users_file import Entry, UsersFile
from kernel_pipeline.runtime.columns import take
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.runtime.values import Value, value_text
from kernel_pipeline.timings.columns import locate, locate_first

TILE = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
_FLAGS = ("COMPACT_SCALE_LOAD", "USE_TMA")
_KNOBS = (
    *(*TILE, "GROUP_SIZE_M", "SPLIT_K", *_FLAGS, "num_warps", "num_stages", "num_ctas", "maxnreg"),
    *("waves_per_eu", "matrix_instr_nonkdim", "kpack", "grf_mode"),
)
TOKENS = ("M", "num_tokens", "tokens", "token", "batch_size")
_STEPS = sorted({int(step * 2**power) for power in range(21) for step in (1, 1.25, 1.5, 1.75)})
_NEAR = 1.5
# What a launch takes for a parameter that an entry leaves out.
LAUNCH_DEFAULTS = {"num_warps": 4, "num_ctas": 1, "SPLIT_K": 1, "kpack": 1}
LAUNCH_DEFAULTS |= dict.fromkeys(("waves_per_eu", "matrix_instr_nonkdim"), 0)
_TIE = 1.01
_RUNNERS_UP = 8
Config = dict[str, object]
LAYER_SIZES = {
    "E": ("E", "num_experts", "experts", "expert"),
    "N": ("N", "inter_dim", "intermediate_size"),
}
FILE_NAME = re.compile(
    r"E=(?P<E>[0-9]+),N=(?P<N>[0-9]+),device_name=(?P<device>[^,]+?)(,dtype=(?P<dtype>\w+))?"
    r"(,block_shape=(?P<block>\[[0-9, ]+\]))?(?P<down>_down)?\.json"
)
_FP4 = "nvfp4_emulation"
# The word in the file's name. vLLM has none for 16 bits, for int8_w8a8 and for the MX formats.
TYPE_WORDS = {word: word for word in ("fp8_w8a8", "fp8_w8a16", "int8_w8a16", "int4_w4a16", _FP4)}
TYPE_WORDS |= {"fp32": "float32", "float32": "float32", "fp8": "fp8_w8a8", "int4": "int4_w4a16"}
TYPE_WORDS |= dict.fromkeys(("", "fp16", "bf16", "int8_w8a8", "mxfp4", "mxfp6", "mxfp8"), "")
_DEVICES = {f"mi{n}": f"AMD_Instinct_MI{n.upper()}" for n in ("300a", "300x", "308x", "325x")}
_DEVICES |= {"h100": "NVIDIA_H100_80GB_HBM3", "h200": "NVIDIA_H200"}
_DEVICES |= {"a100": "NVIDIA_A100-SXM4-80GB", "a100-40gb": "NVIDIA_A100-SXM4-40GB"}


@dataclass(frozen=True)
class MoeLayer:
    experts: int
    width: int
    device: str
    dtype: str
    block: tuple[int, ...]
    """The block of its scales: none, or along N and K. Groups along K alone are (0, size)."""
    is_down: bool
    is_amd: bool

    @property
    def file_name(self) -> str:
        name = f"E={self.experts},N={self.width},device_name={self.device}"
        if self.dtype:
            name += f",dtype={self.dtype}"
        if self.block and all(self.block):
            name += f",block_shape=[{self.block[0]},{self.block[1]}]"
        return f"{name}_down.json" if self.is_down else f"{name}.json"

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
        """Returns what vLLM would run with no export. Empty where that is not known."""
        if shipped:
            return shipped[min(shipped, key=lambda size: abs(size - m))]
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
    """The vLLM that will load the files, as far as its files show it."""

    def __init__(self, request: PicksRequest) -> None:
        self._properties = device_of(request)
        likes = shipped_files(
            request,
            "vllm/model_executor/layers/fused_moe/configs",
            lambda name: bool(FILE_NAME.fullmatch(name)),
        )
        self._files = {like.path.name: _body(like) for like in likes}
        # A folder has every device's and layer's, so only a file that is named describes ours.
        named = [like for like in likes if like.path in request.likes]
        self._name_parts = [_name_parts(like) for like in named]
        self._device = self._device_name(request, named)
        bodies = (self._files[like.path.name] for like in named)
        self.version = {n: v for body in bodies for n, v in body.items() if n == "triton_version"}
        self.knobs = {
            knob
            for name in self._files
            for config in self.entries(name).values()
            for knob in config
        }

    def knows_file(self, name: str) -> bool:
        """Returns whether it is known what vLLM ships under a name."""
        return name in self._files or len(self._files) > len(self._name_parts)

    def entries(self, name: str) -> dict[int, Config]:
        return _by_size(self._files.get(name, {}))

    def layer_of(self, problem: RankedProblem) -> MoeLayer:
        def value(*names: str) -> str:
            field = locate_first(names, problem.fields)
            return value_text(problem.fields[field]) if field else problem.cell(*names)

        first = self._name_parts[0] if self._name_parts else {}
        sizes = [value(*names) or first.get(part, "") for part, names in LAYER_SIZES.items()]
        if not all(size.isdigit() for size in sizes):
            raise PipelineError(
                f"{problem.place}the file's name needs the experts and the intermediate size: give"
                " the problems the columns E and N, or pass that layer's file as --like"
            )
        if (dtype := TYPE_WORDS.get(problem.kind.dtype)) is None:
            raise PipelineError(
                f"vLLM names a file by its scheme, which the type {problem.kind.dtype} does not"
                f" tell: give the timings one of {some_of(filter(None, TYPE_WORDS), 20)}"
            )
        alike = (p for p in self._name_parts if [p["E"], p["N"], p["dtype"]] == [*sizes, dtype])
        like_parts = next(alike, {})
        block = value("block_shape") or f"{value('block_n')} {value('block_k')}".strip()
        shape = tuple(map(int, re.findall("[0-9]+", block or like_parts.get("block", ""))))
        if any(shape) and len(shape) != 2:
            raise PipelineError(f"{problem.place}a block_shape has two sizes, not {block!r}")
        shape = shape if any(shape) and dtype != _FP4 else ()
        is_down = bool(like_parts.get("down")) or problem.kind.variant == "down"
        if is_down and (dtype, shape) != ("fp8_w8a8", (128, 128)):
            raise PipelineError("vLLM reads a _down file only for fp8_w8a8 in blocks of 128 by 128")
        experts, width = map(int, sizes)
        return MoeLayer(
            experts, width, self._device, dtype, shape, is_down, is_amd(self._properties.arch)
        )

    def _device_name(self, request: PicksRequest, named: list[TargetFile]) -> str:
        device = self._properties.name
        catalog = Catalog.load(request.settings)
        for like, name_parts in zip(named, self._name_parts, strict=True):
            parts = catalog.in_product(name_parts["device"])
            if parts and device not in [part.name for part in parts]:
                raise like.error(f"it is of {name_parts['device']}, but the model is of {device}")
        name = self._name_parts[0]["device"] if named else _DEVICES.get(device, device.upper())
        if "H200" in re.split("[_-]", name):  # vLLM gives the whole family one name
            return "NVIDIA_H200"
        if not named and device not in _DEVICES:
            raise PipelineError(
                f"the file's name holds the driver's name for {device}, which differs between"
                " systems: pass a configuration that vLLM wrote there as --like"
            )
        return name


def can_name(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    split = locate("SPLIT_K", parameters)  # vLLM sets it to 1, whatever the file says
    return all(locate(name, parameters) for name in TILE) and (not split or parameters[split] == 1)


def write(request: PicksRequest) -> Export:
    tally = Tally(request.unanswered)
    target = VllmTarget(request)
    layers: dict[str, tuple[MoeLayer, dict[int, RankedProblem]]] = {}
    # The hidden size and top-k are in no key, so the most called of such problems decides.
    problems = ranked_problems(request, tally, can_name, top=None)
    for problem in sorted(problems, key=lambda problem: -problem.calls):
        layer = target.layer_of(problem)
        by_size = layers.setdefault(layer.file_name, (layer, {}))[1]
        first = by_size.setdefault(problem.fields[_tokens(problem)], problem)
        if first.ranked[0].kernel != problem.ranked[0].kernel:
            tally.leave_out(problem.place, "vLLM cannot tell it from one that is called more")
    texts = {}
    others = 0
    for name, (layer, by_size) in layers.items():
        shipped = target.entries(name)
        picks = _picks(by_size, layer, shipped)
        for m, problem in by_size.items():
            if _is_served(m, problem, shipped, tally, is_users=bool(request.into)):
                tally.leave_out(problem.place, "vLLM has a tuned entry for it")
                del picks[m]
        if not target.knows_file(name):
            tally.warnings.append(
                "an export hides any file of its name that vLLM ships: pass the target's folder"
                " fused_moe/configs as --like, to keep those entries"
            )
        entries = shipped | {
            m: layer.entry(_config(pick, target, tally)) if pick else layer.fallback(m, shipped)
            for m, pick in picks.items()
        }
        sizes = _without_repeats(
            {m: entry for m, entry in entries.items() if entry}, [*by_size, *shipped]
        )
        written = list(filter(None, map(picks.get, sizes)))
        tally.written += written
        others += len(sizes) - len(written)
        # Of two keys that are as near, vLLM takes the earlier.
        texts[name] = _laid_out(target.version | {str(m): entries[m] for m in sizes})
    if others:
        tally.remarks.append(f"vLLM's own choice for {counted(others, 'other batch size')}")
    return tally.export(texts)


def is_replaceable(path: Path, _content: str) -> bool:
    """Goes by the file's layout. vLLM reads every other key as a size, so there is no marker."""
    text = streams.read_text(path)
    body = json.loads(text)
    is_by_size = isinstance(body, dict) and any(map(str.isdigit, body))
    return is_by_size and text.splitlines() == _laid_out(body).splitlines()


def kernel_of(entry: Config, selector: Selector) -> str:
    """Finds the model's kernel with these parameters. One that it lacks is named by them."""
    table = selector.model.kernels
    stages = 2 if is_amd(selector.features.device.arch) else 3
    given = LAUNCH_DEFAULTS | {"num_stages": stages} | entry
    wanted = {
        column: value
        for name, value in given.items()
        if (column := locate(name, table.parameter_names))
    }
    # A default tells kernels apart, and says nothing where all have one value.
    wanted = {n: v for n, v in wanted.items() if locate(n, entry) or len(set(table.columns[n])) > 1}
    matches = [
        name
        for place, name in enumerate(table.names)
        if all(table.columns[column][place] == value for column, value in wanted.items())
    ]
    return matches[0] if len(matches) == 1 else ",".join(f"{n}={v}" for n, v in entry.items())


def _is_served(
    m: int, problem: RankedProblem, shipped: Mapping[int, Config], tally: Tally, *, is_users: bool
) -> bool:
    """Whether a tuned entry stays in the pick's place. An entry serves the sizes near it too."""
    if not is_users:
        return m in shipped and not problem.is_measured
    if not (near := [size for size in shipped if size / _NEAR < m < size * _NEAR]):
        return False
    entry = shipped[min(near, key=lambda size: abs(size - m))]
    file = UsersFile([Entry("", m, kernel_of(entry, problem.model.selector))])
    return file.keeps(m, problem, lambda pick: pick.kernel, tally)


def _laid_out(body: Mapping[str, object]) -> str:
    """Returns each M one line, where vLLM's tuner gives each parameter one."""
    lines = (f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in body.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _tokens(problem: RankedProblem) -> str:
    if name := locate_first(TOKENS, problem.fields):
        return name
    raise PipelineError(
        f"the model has no field for the count of tokens, such as {some_of(TOKENS)}"
    )


def _picks(
    by_size: dict[int, RankedProblem], layer: MoeLayer, shipped: Mapping[int, Config]
) -> dict[int, RankedProblem | None]:
    """Picks for every batch size, since vLLM takes the nearest entry at any distance.

    None marks a size outside the model's range.
    """
    lead = next(iter(by_size.values()))
    model, name = lead.model, _tokens(lead)
    least, most = map(int, model.selector.model.domain.bounds[name])
    edges = (edge + step for edge in (least - 1, most, *layer.edges) for step in (0, 1))
    sizes = [
        m
        for m in sorted({*_STEPS, *edges} - {0, *by_size})
        if not any(size / _NEAR < m < size * _NEAR for size in shipped)
    ]
    fields = take(model.problems.fields, [lead.row] * len(sizes))
    fields |= {name: np.array(sizes, float)}
    rankings = model.rank(fields, model.candidates_for(can_name), _RUNNERS_UP)
    picks: dict[int, RankedProblem | None] = dict.fromkeys(sizes)
    used = {problem.ranked[0].kernel for problem in by_size.values()}
    for row, (kernels, in_range, measured_ms) in rankings.items():
        if in_range:
            # A server compiles each further kernel, so one that it has will do in a tie.
            tied = [pick for pick in kernels if pick.cost_ms <= kernels[0].cost_ms * _TIE]
            pick = next((pick for pick in tied if pick.kernel in used), tied[0])
            used.add(pick.kernel)
            picks[sizes[row]] = replace(lead, ranked=[pick], measured_ms=measured_ms)
    return picks | by_size


def _without_repeats(entries: Mapping[int, Config], required: Sequence[int]) -> list[int]:
    """Leaves out each size whose neighbours have the same entry."""
    sizes = sorted(entries)
    return [
        m
        for at, m in enumerate(sizes)
        if m in required
        or any(entries[near] != entries[m] for near in sizes[max(at - 1, 0) : at + 2])
    ]


def _config(problem: RankedProblem, target: VllmTarget, tally: Tally) -> Config:
    """Returns every parameter of the pick. vLLM hands them all to the kernel's launch."""
    kernel, *_, parameters = problem.ranked[0]
    parsed = parse_name(kernel)
    columns = problem.model.selector.model.kernels.columns
    config: Config = {}
    for parameter, value in parameters.items():
        name = locate(parameter, _KNOBS) or parameter
        is_label = isinstance(value, str) and len(set(columns[parameter])) == 1
        if name not in _KNOBS and (is_label or (parsed.guessed and parameter in parsed.parameters)):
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


def entries_of(file: TargetFile) -> dict[int, Config]:
    return _by_size(_body(file))


def _by_size(body: Mapping[str, object]) -> dict[int, Config]:
    return {int(m): entry for m, entry in body.items() if m.isdigit() and isinstance(entry, dict)}


def _name_parts(like: TargetFile) -> dict[str, str]:
    if not (name := FILE_NAME.fullmatch(like.path.name)):
        raise like.error("vLLM's files are named as in E=8,N=1792,device_name=NVIDIA_H200.json")
    return name.groupdict("")


def _body(like: TargetFile) -> dict[str, object]:
    try:
        body = json.loads(like.text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise like.error(f"not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise like.error("it has no entries by batch size")
    return body
