"""TEMPORARY: the whole file. defs/actions.py and pipeline/demo.py still call these."""

from dataclasses import dataclass
from typing import Any

from kernel_pipeline.pipeline.sweeps.request import SweepPlan, SweepRequest


@dataclass
class _Flags:
    flags: dict[str, Any]
    source: str | None = None

    def as_sweep(self, *_: Any) -> Any:
        return self


def plan_sweep(workspace: Any, *parts: Any, warn: Any, **flags: Any) -> Any:
    names = ("family", "op", "variant", "dtype", "layout")
    return _Flags(dict(zip(names, parts, strict=True)) | flags)


def SweepSpec(target: Any, *rest: Any) -> SweepPlan:
    return SweepPlan.on_device(SweepRequest(family=target.family.name), *rest)
