"""Inductor's choices: a template with its settings, as in `triton_mm|BLOCK_M=64`, or `mm`."""

import re
from typing import Any

from ..dtypes import element_bytes
from ..model_key import ModelKey
from ..ops import GEMM, Fields, Op
from ..rules import Parameters, Rule
from ..values import Value
from .base import PrebuiltFamily, Requirements, as_count, split_settings

_TMA_BYTES = 16


class InductorRequirements(Requirements):
    """The sizes for which Inductor offers a template at all."""

    prefix = "inductor_"
    neutral = dict.fromkeys((f"multiple_{axis}" for axis in "mnk"), 1)

    def claims(self, name: str) -> bool:
        return bool(Inductor.signature.search(name))

    def read(self, name: str, key: ModelKey) -> dict[str, float]:
        template, settings = split_settings(name)
        if split := as_count(settings.get("k_split")):
            return {"multiple_k": split}
        if not template.endswith("_tma"):
            return {}
        # TMA loads whole 16 bytes along each operand's contiguous axis, which may be any if the
        # layout is not known.
        a, b, *_ = list(key.layout or "??")
        axes = {"r": "k", "c": "m"}.get(a, "mk") + {"r": "n", "c": "k"}.get(b, "nk")
        return {f"multiple_{axis}": _TMA_BYTES / (element_bytes(key.dtype) or 1) for axis in axes}

    def rules(self, key: ModelKey, op: Op, problem: Fields, needs: Parameters) -> dict[Rule, Any]:
        rules = {}
        for axis in "mnk" if op is GEMM else "":
            if (unit := needs.get(f"multiple_{axis}")) is not None:
                message = f"{axis} is not the multiple that its split or its TMA loads need"
                rules[Rule(f"inductor_multiple_{axis}", message)] = problem[axis] % unit > 0
        return rules


class Inductor(PrebuiltFamily):
    name = "inductor"
    requirements = InductorRequirements()
    signature = re.compile(r"^(triton_\w+\|.*BLOCK_M=|decompose_k_mm\|)")

    def parameters(self, name: str, settings: dict[str, Value]) -> dict[str, Value]:
        split = as_count(settings.get("k_split"))
        return {"template": name, **({"split_k_factor": split} if split else {})}
