"""A fused-MoE configuration as a baseline: the kernel that vLLM runs at each batch size."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.libraries.target_build import TargetFile
from kernel_pipeline.libraries.vllm import picks
from kernel_pipeline.libraries.vllm.timings import CONFIGURATION
from kernel_pipeline.runtime.columns import Columns, row_count
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.timings.columns import locate, locate_first


def recognises(head: str) -> bool:
    return bool(re.search(CONFIGURATION, head))


def read(path: Path, selector: Selector, warn: Warn) -> Callable[[Columns], np.ndarray] | None:
    """Returns what gives each problem's kernel, or None if the file is not for this model."""
    with errors_naming(path):
        entries = picks.entries_of(TargetFile(path, streams.read_text(path), "the baseline"))
    names = selector.model.domain.names(selector.features.op)
    tokens = locate_first(picks.TOKENS, names)
    layer = match.groupdict("") if (match := picks.FILE_NAME.fullmatch(path.name)) else {}
    dtype = picks.TYPE_WORDS.get(selector.features.key.dtype or "")
    is_moe = tokens and all(locate(n, selector.model.kernels.parameter_names) for n in picks.TILE)
    if not (tokens and is_moe) or layer.get("dtype", dtype) != dtype:
        return None
    if not entries:
        raise PipelineError(f"{path}: it has no entries by batch size")
    columns = selector.model.kernels.parameter_names
    unknown = {
        n
        for entry in entries.values()
        for n in entry
        if not locate(n, columns) and entry[n] != picks.LAUNCH_DEFAULTS.get(n)
    }
    if unknown:
        lacking = some_of(sorted(unknown))
        warn(f"{path}: the timings give no {lacking}, so the file's is taken for theirs")
    kernels = np.array([picks.kernel_of(entry, selector) for entry in entries.values()], object)
    sizes = np.array(list(entries))

    def kernels_on(fields: Columns) -> np.ndarray:
        is_its = np.ones(row_count(fields), bool)
        for part, words in picks.LAYER_SIZES.items():
            if layer and (field := locate_first(words, fields)):
                is_its &= fields[field] == int(layer[part])
        # Of two sizes that are as near, vLLM takes the one that the file lists first.
        nearest = np.abs(fields[tokens][:, None] - sizes).argmin(axis=1)
        chosen = kernels[nearest]
        chosen[~is_its] = None
        return chosen

    return kernels_on
