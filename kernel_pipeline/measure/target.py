"""What is to be measured: a family's kernels for one op, dtype and layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.measure.families.base import Family
from kernel_pipeline.measure.families.table import FAMILIES
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.local_devices import find_gpus, find_host, find_matching
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.ops.conv import canonical_direction
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype
from kernel_pipeline.store.workspace import Workspace

_SHORT_OP_NAMES = {"gemm": "gemm_universal", "conv": "grouped_conv"}


@dataclass(frozen=True)
class BenchmarkTarget:
    family: Family
    op_type: str
    variant: str | None
    dtype: str
    layout: str

    @classmethod
    def choose(
        cls,
        workspace: Workspace,
        family: str,
        op_type: str,
        variant: str | None = None,
        dtype: str | None = None,
        layout: str | None = None,
    ) -> "BenchmarkTarget":
        def one_of(what: str, wanted: str | None, offered: Sequence[str]) -> str:
            if wanted is not None and wanted not in offered:
                has = f"it has {', '.join(offered)}" if offered else "this op takes none"
                raise WrongCall(f"the {family} family has no {what} {wanted!r}: {has}")
            return wanted or next(iter(offered), "")

        if family not in FAMILIES:
            raise WrongCall(f"the {family} family cannot be built here, only {', '.join(FAMILIES)}")
        offers = FAMILIES[family].offers
        op_type = one_of("op", _SHORT_OP_NAMES.get(op_type, op_type), list(offers))
        offer = offers[op_type]
        variant = variant and canonical_direction(variant)
        if variant == "forward" and not offer.variants:
            variant = None
        return cls(
            FAMILIES[family](workspace),
            op_type,
            one_of("variant", variant, offer.variants) or None,
            one_of("dtype", dtype and canonical_dtype(dtype), offer.dtypes),
            one_of("layout", layout and layout.lower(), offer.layouts),
        )

    def work(self, problem: Mapping[str, object]) -> ProblemSpec:
        op, free = OPS[self.op_type], self.family.offers[self.op_type].fields
        if fixed := [
            n for n, value in problem.items() if n not in free and value != op.defaults.get(n)
        ]:
            raise PipelineError(f"the {self.family.name} family cannot vary {some_of(fixed)}")
        filled = op.filled(problem)
        return ProblemSpec(
            self.op_type,
            self.dtype,
            self.layout,
            {name: int(filled[name]) for name in free},
            self.variant,
        )

    def kernels(self, device: Device) -> list[str]:
        return self.family.kernels(self.op_type, self.dtype, self.layout, device)

    def cards(self, catalog: Catalog, device_name: str | None) -> list[LocalDevice]:
        if device_name:
            return find_matching(self.suited(catalog.named(device_name)), catalog)
        if self.family.on_host:
            return [find_host(catalog)]
        gpus = find_gpus(catalog)
        if not gpus.usable:
            raise PipelineError(
                f"{gpus.why_none()}. To compile only, pass --build-only and --device"
            )
        return gpus.of_first_part()

    def suited(self, device: Device) -> Device:
        if device.is_host != self.family.on_host:
            raise PipelineError(f"the {self.family.name} family does not run on {device.name}")
        return device

    def check_dtype(self) -> None:
        if reason := self.family.offers[self.op_type].never_run.get(self.dtype):
            raise PipelineError(
                f"the {self.family.name} family does not run {self.dtype} {self.op_type}: {reason}"
            )

    def check_ready(self) -> None:
        self.check_dtype()
        if missing := self.family.missing(self.op_type):
            raise PipelineError("; ".join(missing))


def thinned(names: list[str], limit: int | None) -> list[str]:
    """A limit keeps kernels from all over the list, not its first few."""
    kept = np.linspace(0, len(names) - 1, min(limit or len(names), len(names)))
    return [names[index] for index in np.round(kept).astype(int)]
