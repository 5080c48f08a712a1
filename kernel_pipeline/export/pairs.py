"""The `--pairs` file of CK's GEMM driver: which kernels to build and time on which problem."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

from kernel_pipeline.kernels.ck_gemm_names import parse_gemm


def pairs_text(picks: Iterable[tuple[Mapping[str, float], Sequence[str]]]) -> str:
    pairs: dict[str, list[str]] = {}
    for problem, names in picks:
        listed = pairs.setdefault("x".join(str(int(problem[axis])) for axis in "mnk"), [])
        listed += [name for name in map(dispatcher_name, names) if name not in listed]
    return json.dumps(pairs, indent=1) + "\n"


def dispatcher_name(name: str) -> str:
    """The driver knows tile_engine's gemm_universal_X as gemm_X."""
    if parse_gemm(name) is None:
        return name
    return re.sub(
        r"^(benchmark_)?(gemm_universal_|gemm_(?=[a-z]+[0-9]|pk_)|(?=[a-z]+[0-9]+_|pk_))",
        "gemm_",
        name,
        count=1,
    )
