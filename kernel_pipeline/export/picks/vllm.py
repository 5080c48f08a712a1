"""vLLM's fused-MoE configurations: a file for each layer's shape, and an entry for each M."""

import json
import re
from collections.abc import Mapping, Sequence

import numpy as np

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.export.exporter import Export, Exporter
from kernel_pipeline.export.picks.ranking import Tally, Wanted, own_candidates, wanted_of
from kernel_pipeline.export.picks.target import Like, device_of, like_of
from kernel_pipeline.ingest.columns import locate, locate_first
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.values import Value, value_text

OWN_KERNELS = "vLLM's own Triton kernel, with the parameters BLOCK_SIZE_M, _N and _K"
_TILE = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
_KNOBS = (
    *_TILE,
    "GROUP_SIZE_M",
    "SPLIT_K",
    "num_warps",
    "num_stages",
    "waves_per_eu",
    "matrix_instr_nonkdim",
    "kpack",
)
_TOKENS = ("M", "num_tokens", "tokens", "token", "batch_size")
_SIZES = {
    "E": ("E", "num_experts", "experts", "expert"),
    "N": ("N", "inter_dim", "intermediate_size"),
}
_NAME = re.compile(
    r"E=(?P<E>[0-9]+),N=(?P<N>[0-9]+),device_name=(?P<device>[\w.-]+?)(,dtype=(?P<dtype>\w+))?"
    r"(,block_shape=(?P<block>\[[0-9, ]+\]))?\.json"
)
_TYPES = {"": "", "fp16": "", "bf16": "", "fp32": "float32", "fp8": "fp8_w8a8"}
_TYPES |= {"int8": "int8_w8a16", "int4": "int4_w4a16"}
_DEVICES = {f"mi{part}": f"AMD_Instinct_MI{part.upper()}" for part in ("300x", "308x", "325x")}
_DEVICES |= {"h100": "NVIDIA_H100_80GB_HBM3", "h200": "NVIDIA_H200"}
_DEVICES |= {"a100": "NVIDIA_A100-SXM4-80GB", "a100-40gb": "NVIDIA_A100-SXM4-40GB"}
_NOTABLY_SLOWER = 1.1


def is_own(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    return all(locate(name, parameters) for name in _TILE)


def write(exporters: Sequence[Exporter]) -> Export:
    tally = Tally()
    like = like_of(exporters)
    said = _said_by(like) if like else {}
    device = _device_name(exporters, like, said)
    files: dict[str, dict[int, Wanted]] = {}
    # The hidden size and top-k are in no key, so the most called of such problems decides.
    for wanted in sorted(wanted_of(exporters, tally, is_own), key=lambda each: -each.calls):
        entries = files.setdefault(_file_name(wanted, device, said), {})
        first = entries.setdefault(wanted.fields[_tokens(wanted)], wanted)
        if first is wanted:
            tally.written.append(wanted)
        elif first.ranked[0].kernel != wanted.ranked[0].kernel:
            tally.leave_out(wanted.place, "vLLM cannot tell it from one that is called more")
    version = {name: said[name] for name in ("triton_version",) if name in said}
    texts = {}
    for name, entries in files.items():
        # Of two keys that are as near, vLLM takes the earlier.
        body = {str(m): _config(entries[m], tally) for m in sorted(entries)}
        texts[name] = laid_out(version | body)
        if gaps := _badly_served(entries):
            tally.warnings.append(
                f"{name}: vLLM takes the nearest M at any distance, which is predicted to cost over"
                f" 10% at M={some_of(gaps, 8)}. If those occur, add them to the problems"
            )
    return tally.export(texts)


def laid_out(body: Mapping[str, object]) -> str:
    """Gives each M one line, where vLLM's tuner gives each parameter one."""
    lines = (f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in body.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _said_by(like: Like) -> dict[str, str]:
    if not (name := _NAME.fullmatch(like.path.name)):
        raise like.fault("vLLM's files are named as in E=8,N=1792,device_name=NVIDIA_H200.json")
    version = re.search(r'"triton_version"\s*:\s*"([\w.+-]+)"', like.text)
    return name.groupdict("") | ({"triton_version": version[1]} if version else {})


def _device_name(exporters: Sequence[Exporter], like: Like | None, said: dict[str, str]) -> str:
    own = device_of(exporters).name
    if like:
        named = Catalog.load(exporters[0].workspace.settings).in_product(said["device"])
        if named and own not in [part.name for part in named]:
            raise like.fault(f"it is of {said['device']}, but the model is of {own}")
        return said["device"]
    if own not in _DEVICES:
        raise PipelineError(
            f"the file's name holds the driver's name for {own}, which differs between systems:"
            " pass a configuration that vLLM wrote there as --like"
        )
    return _DEVICES[own]


def _tokens(wanted: Wanted) -> str:
    if name := locate_first(_TOKENS, wanted.fields):
        return name
    raise PipelineError(
        f"the model has no field for the count of tokens, such as {some_of(_TOKENS)}"
    )


def _file_name(wanted: Wanted, device: str, said: dict[str, str]) -> str:
    def value(*names: str) -> str:
        own = locate_first(names, wanted.fields)
        return value_text(wanted.fields[own]) if own else wanted.given(*names)

    sizes = {part: value(*names) or said.get(part, "") for part, names in _SIZES.items()}
    if not all(size.isdigit() for size in sizes.values()):
        raise PipelineError(
            f"{wanted.place}the file's name needs the experts and the intermediate size: give the"
            " problems the columns E and N, or pass that layer's file as --like"
        )
    dtype = _TYPES.get(wanted.kind.dtype, wanted.kind.dtype)
    if dtype and not re.fullmatch(r"float32|[a-z0-9]+_w[0-9]+a[0-9]+", dtype):
        raise PipelineError(f"vLLM has no word for the type {dtype}: name it as in fp8_w8a8")
    is_alike = [said.get(part) for part in ("E", "N", "dtype")] == [*sizes.values(), dtype]
    block = value("block_shape") or f"{value('block_n')} {value('block_k')}".strip()
    shape = ",".join(re.findall("[1-9][0-9]*", block or (said["block"] if is_alike else "")))
    more = f",dtype={dtype}" * bool(dtype) + f",block_shape=[{shape}]" * bool(shape)
    return f"E={sizes['E']},N={sizes['N']},device_name={device}{more}.json"


def _config(wanted: Wanted, tally: Tally) -> dict[str, int]:
    given = wanted.ranked[0].parameters
    found = {name: given[own] for name in _KNOBS if (own := locate(name, given))}
    if odd := [name for name, value in found.items() if not isinstance(value, int)]:
        raise PipelineError(f"{wanted.ranked[0].kernel}: vLLM needs a whole number for {odd[0]}")
    if "GROUP_SIZE_M" not in found:
        tally.warnings.append("the timings give no GROUP_SIZE_M, which vLLM needs: it is set to 1")
    return {name: int(value) for name, value in found.items()} | {
        "GROUP_SIZE_M": int(found.get("GROUP_SIZE_M", 1))
    }


def _badly_served(entries: dict[int, Wanted]) -> list[int]:
    """Finds the powers of two, within the model's range, that the nearest entry suits badly."""
    found = []
    keys = sorted(entries)
    for m in (2**power for power in range(24)):
        nearest = entries[min(keys, key=lambda key: abs(key - m))]
        exporter, name = nearest.exporter, _tokens(nearest)
        least, most = exporter.selector.model.domain.bounds[name]
        if m in entries or not least <= m <= most:
            continue
        fields = take(exporter.options.problems, [nearest.row]) | {name: np.array([float(m)])}
        candidates = own_candidates(exporter, is_own)
        (log_ms,) = exporter.selector.grid(fields, candidates).log_ms
        taken = log_ms[candidates.names.index(nearest.ranked[0].kernel)]
        if taken > log_ms.min() + np.log(_NOTABLY_SLOWER):
            found.append(m)
    return found
