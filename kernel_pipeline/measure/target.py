"""What is to be measured: a family's kernels for one op, dtype and layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.measure.families.base import Capabilities, MeasurableFamily
from kernel_pipeline.measure.families.user.file import LABEL
from kernel_pipeline.measure.local_devices import LocalDevice, find_gpus, find_host
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.ops import MEASURABLE_OPS
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.ops import canonical_direction, op_by_columns
from kernel_pipeline.runtime.plurals import out_of
from kernel_pipeline.runtime.problems import describe

_BY_SHORT_NAME = {op.short_name: op_type for op_type, op in MEASURABLE_OPS.items()}
_REFUSED_NAMED = 10


@dataclass(frozen=True)
class BenchmarkTarget:
    family: MeasurableFamily
    op_type: str
    variant: str | None
    dtype: str
    layout: str

    @classmethod
    def choose(
        cls,
        family: MeasurableFamily,
        op_type: str | None,
        variant: str | None = None,
        dtype: str | None = None,
        layout: str | None = None,
    ) -> "BenchmarkTarget":
        """Fills in the family's defaults. Raises WrongCall for a part that it does not have."""

        def one_of(what: str, wanted: str | None, known: Sequence[str]) -> str:
            # A family's file need not list the parts that its commands do not depend on.
            is_label = not (known or family.names_give_key) and LABEL.fullmatch(wanted or "")
            if wanted is not None and wanted not in known and not is_label:
                capabilities = f"it has {', '.join(known)}" if known else "this op takes none"
                raise WrongCall(
                    f"the {family.name} family has no {what} {wanted!r}: {capabilities}"
                )
            return wanted or next(iter(known), "")

        if op_type is None and len(family.capabilities) > 1:
            raise WrongCall(f"the {family.name} family needs an op: {some_of(family.capabilities)}")
        if op_type and op_type not in family.capabilities:
            op_type = _BY_SHORT_NAME.get(op_type, op_type.lower())
        op_type = one_of("op", op_type, list(family.capabilities))
        capabilities = family.capabilities[op_type]
        variant = variant and canonical_direction(variant)
        if variant == "forward" and not capabilities.variants and family.names_give_key:
            variant = None
        return cls(
            family,
            op_type,
            one_of("variant", variant, capabilities.variants) or None,
            one_of("dtype", canonical_dtype(dtype) if dtype else None, capabilities.dtypes),
            one_of("layout", layout.lower() if layout else None, capabilities.layouts),
        )

    @property
    def capabilities(self) -> Capabilities:
        return self.family.capabilities[self.op_type]

    def problem(self, fields: Mapping[str, Any]) -> ProblemSpec:
        """Makes a problem of these fields. Raises if they vary one that the family cannot."""
        family_fields = self.family.fields(self.op_type, fields)
        return ProblemSpec(self.op_type, self.dtype, self.layout, family_fields, self.variant)

    def can_run(self, fields: Mapping[str, Any]) -> bool:
        try:
            return not self.family.refusal(self.problem(fields).fields)
        except PipelineError:
            return False

    def kernels(self, device: Device) -> list[Kernel]:
        listed = self.family.kernels(self.op_type, self.dtype, self.layout, device)
        return [self.with_key(kernel) for kernel in listed]

    def with_key(self, kernel: Kernel) -> Kernel:
        """Sets the kernel's model key to this target's, unless its name states one."""
        if self.family.names_give_key:
            return kernel
        parts = {"family": self.family.name, "op_type": self.op_type, "variant": self.variant}
        parts |= {"dtype": self.dtype, "layout": self.layout}
        return replace(kernel, key={name: part for name, part in parts.items() if part})

    def cards(self, catalog: Catalog) -> list[LocalDevice]:
        """Finds the cards that the family runs on when no device is named."""
        if self.family.on_host:
            return [find_host(catalog)]
        gpus = find_gpus(catalog)
        if not gpus.usable:
            raise PipelineError(
                f"{gpus.why_none()}."
                " `kernel-pipeline sweep --build-only --device DEVICE` only compiles"
            )
        return [gpu for gpu in gpus.usable if gpu.device == gpus.usable[0].device]

    def screen(self, problems: Sequence[Mapping[str, Any]]) -> tuple[list[bool], list[str]]:
        """Returns whether each problem may be run, with notes on the rest. Raises if none may."""
        reasons = [self.family.refusal(fields) for fields in problems]
        refused: dict[str, list[str]] = {}
        for fields, reason in zip(problems, reasons, strict=True):
            if reason:
                op = op_by_columns(self.op_type, fields)
                refused.setdefault(reason, []).append(describe(fields, op))
        notes = [
            f"{out_of(len(named), len(problems), 'problem', 'is')} left out, as {reason}:"
            f" {some_of(named, _REFUSED_NAMED)}"
            for reason, named in refused.items()
        ]
        if problems and all(reasons):
            raise PipelineError("; ".join(notes))
        return [not reason for reason in reasons], notes

    def check_device(self, device: Device) -> None:
        if device.is_host != self.family.on_host:
            raise PipelineError(f"the {self.family.name} family does not run on {device.name}")

    def check_dtype(self) -> None:
        if reason := self.capabilities.never_run.get(self.dtype):
            raise PipelineError(
                f"the {self.family.name} family does not run {self.dtype} {self.op_type}: {reason}"
            )

    def check_ready(self) -> None:
        self.check_dtype()
        if missing := self.family.missing(self.op_type):
            raise PipelineError("; ".join(missing))
