"""The figures of a header, and of the few kernels worth compiling."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from kernel_pipeline.common.text import counted, efficiency_text


class CurvePoint(BaseModel):
    """With this many kernels, chosen without the problem: the best of them against its oracle."""

    kernels: int
    mean: float
    p10: float
    worst: float


class HeaderFigure(BaseModel):
    """How a header picks on problems that it was not distilled from."""

    problems: int
    efficiency_mean: float | None = None
    """By the recorded timings. None where too few of its picks have one."""
    full_model: float | None = None
    """On the same problems."""
    predicted_share: float | None = None
    """Its picks' speed over that of the full model's, both as the full model predicts them."""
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
            if round(self.efficiency_mean, 3) > round(self.full_model, 3):
                text += (
                    ". The model that it copies had seen them, so expect the lower figure on new"
                    " problems"
                )
            return text
        if self.predicted_share is None:
            return "not known, as no problem could be kept back to score it"
        return (
            f"too few of its picks have a timing; {where}, they are predicted to reach"
            f" {self.predicted_share:.1%} of the speed of the full model's"
        )


@dataclass
class Export:
    content: str | bytes | dict[str, str] | Callable[[Path], str | None]
    """A file's; or texts by the only names that a library finds them under; or a function that
    writes a folder, and may add to the summary."""
    summary: str
    warnings: list[str] = field(default_factory=list)
    refusal: str | None = None
    """Why it must not be written, unless the user insists."""
    beside: dict[str, str] = field(default_factory=dict)
    """By name, further files that belong in the same folder."""
    curve: list[CurvePoint] = field(default_factory=list)
    header: HeaderFigure | None = None
    scored_kernels: int = 0
