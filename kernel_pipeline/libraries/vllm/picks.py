"""vLLM's fused-MoE configurations: a file for each layer's shape, and an entry for each M."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from kernel_pipeline.common.text import counted
from kernel_pipeline.export.exporter import Export, Exporter
from kernel_pipeline.export.ranking import Tally, Wanted, own_candidates, rank, timed_on, wanted_of
from kernel_pipeline.libraries.vllm.layers import Config, Layer, Target
from kernel_pipeline.runtime.encoding import take
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.values import Value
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


def is_own(key: ModelKey, kernel: str, parameters: Mapping[str, Value]) -> bool:
    split = locate("SPLIT_K", parameters)  # vLLM sets it to 1, whatever the file says
    return all(locate(name, parameters) for name in _TILE) and (not split or parameters[split] == 1)


def write(exporters: Sequence[Exporter]) -> Export:
    tally = Tally()
    target = Target(exporters)
    layers: dict[str, tuple[Layer, dict[int, Wanted]]] = {}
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
    asked: dict[int, Wanted], layer: Layer, shipped: Mapping[int, Config]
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


def _config(wanted: Wanted, target: Target, tally: Tally) -> Config:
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
