"""What a format's writer returns, and the figures that go with an export."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from kernel_pipeline.common.text import efficiency_text
from kernel_pipeline.runtime.plurals import counted

FolderWriter = Callable[[Path], str | None]
"""Fills a folder, and may return a remark for the summary."""


class CurvePoint(BaseModel, defer_build=True):
    """The efficiency of the best of some kernels, on problems that had no part in choosing them."""

    kernels: int
    mean: float
    p10: float
    worst: float


@dataclass(frozen=True)
class KernelChoice:
    """The few kernels worth compiling."""

    names: list[str]
    curve: list[CurvePoint]
    basis: str
    """The problems that they were chosen for, in words."""
    warnings: list[str]


class HeaderFigure(BaseModel, defer_build=True):
    """How a header picks on problems that it was not distilled from."""

    problems: int
    efficiency_mean: float | None = None
    """The mean by the recorded timings. None where too few picks have one."""
    full_model: float | None = None
    """The full model's mean on the same problems."""
    predicted_share: float | None = None
    """The speed of the header's picks over the full model's, as the full model predicts both."""
    partial: bool = False

    @property
    def gap(self) -> float | None:
        if self.efficiency_mean is not None and self.full_model is not None:
            return self.full_model - self.efficiency_mean
        return None if self.predicted_share is None else 1 - self.predicted_share

    def describe(self) -> str:
        where = f"on {counted(self.problems, 'problem')} that it did not learn from"
        if self.efficiency_mean is not None and self.full_model is not None:
            text = (
                f"{efficiency_text(self.efficiency_mean, self.partial)} of the oracle {where},"
                f" against {efficiency_text(self.full_model, self.partial)} for the full model"
            )
            is_ahead = round(self.efficiency_mean, 3) > round(self.full_model, 3)
            return text + ". Expect the lower figure on new problems" * is_ahead
        if self.predicted_share is None:
            return "not known, as no problem could be kept back to score it"
        return f"{self.predicted_share:.1%} as fast as the full model (predicted, not measured)"


@dataclass
class Export:
    content: str | bytes | dict[str, str] | FolderWriter
    """One file, a folder, or texts by the only file names that a library finds them under."""
    summary: str
    warnings: list[str] = field(default_factory=list)
    refusal: str | None = None
    """Why it must not be written, unless the user insists."""
    beside: dict[str, str] = field(default_factory=dict)
    """Further texts that belong in the same folder, by file name."""
    next_steps: list[str] = field(default_factory=list)
    """The commands that use it."""
    few_kernels: KernelChoice | None = None
    header: HeaderFigure | None = None
    scored_kernels: int = 0
    """How many kernels the header's network scores."""
