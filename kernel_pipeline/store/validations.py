"""Hardware verdicts. Each is kept, and none is changed."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kernel_pipeline.store.service import all_services
from kernel_pipeline.store.workspace import Workspace, read_record, write_record

Sample = Literal["held_out", "training", "fresh"]
Grade = Literal["excellent", "good", "failed"]


class Timed(BaseModel):
    kernel: str
    latency_ms: float | None = None
    tflops: float | None = None
    recorded_ms: float | None = None
    failure_kind: str | None = None
    failure: str | None = None


class ProblemResult(BaseModel):
    problem: str
    from_newest_drops: bool = False
    pick: Timed
    oracle: Timed
    same_kernel: bool
    predicted_tflops: float | None = None
    efficiency: float | None = None
    interval: tuple[float, float] | None = None
    noise: float | None = None
    """How far the oracle's time was from its own second timing, as a share."""
    repeats: int = 0
    grade: Grade | None = None
    unclear: bool = False
    left_out: str | None = None
    """Why the problem is not in the mean."""


class Drift(BaseModel):
    timings: int
    drifted: int
    median_ratio: float
    """Today's time over the recorded one."""
    stale: bool


class Validation(BaseModel):
    key: str
    version: int
    time: datetime
    sample: Sample
    device: str
    status: Literal["passed", "failed", "not_run"]
    reason: str | None = None
    problems: int = 0
    efficiency_mean: float | None = None
    interval: tuple[float, float] | None = None
    """95%, from the noise of the timings. It does not cover the choice of problems."""
    noise_floor: float | None = None
    grade: Grade | None = None
    unclear: bool = False
    failed_picks: dict[str, int] = {}
    drift: Drift | None = None
    method: str | None = None
    cards: list[str] = []
    driver_version: str | None = None
    toolchain: str | None = None
    results: list[ProblemResult] = []

    def summary(self) -> str:
        if self.efficiency_mean is None:
            return f"not run: {self.reason}"
        doubt = ", though noise could change the grade" if self.unclear else ""
        return (
            f"{self.status} on {self.device}: {self.efficiency_mean:.1%} of the oracle over "
            f"{self.problems} {self.sample.replace('_', '-')} problems ({self.grade}{doubt})"
        )

    def conditions(self) -> list[str]:
        return [
            f"method: {self.method}",
            f"device: {', '.join(self.cards)}",
            f"driver: {self.driver_version}; toolchain: {self.toolchain}",
        ]

    def remarks(self) -> list[str]:
        remarks = [f"{count} picks count 0: {kind}" for kind, count in self.failed_picks.items()]
        remarks += [
            f"{r.problem} is not in the mean: {r.left_out}" for r in self.results if r.left_out
        ]
        if self.drift and self.drift.stale:
            remarks.append(
                f"the recorded data is stale: {self.drift.drifted} of {self.drift.timings} timings "
                f"differ from it by more than the noise (median {self.drift.median_ratio:.2f}× the "
                "recorded time). Sweep again"
            )
        return remarks


def write_validation(workspace: Workspace, validation: Validation) -> Path:
    folder = _folder(workspace, validation.key, validation.version)
    path = folder / f"{validation.time:%Y%m%dT%H%M%S.%f}.json"
    write_record(path, validation)
    return path


def latest_validation(
    workspace: Workspace, key: str, version: int, *, even_if_not_run: bool = False
) -> Validation | None:
    """A host that lacks the device does not hide the verdict of one that has it."""
    newest = None
    for path in sorted(_folder(workspace, key, version).glob("*.json"), reverse=True):
        validation = read_record(Validation, path)
        if even_if_not_run or validation.status != "not_run":
            return validation
        newest = newest or validation
    return newest


def unvalidated(workspace: Workspace) -> dict[str, int]:
    """By key, the version that waits for a verdict, or serves with none."""
    return {
        key: number
        for key, service in all_services(workspace).items()
        if (number := service.awaiting_validation or service.in_service)
        and number not in service.validated
    }


def _folder(workspace: Workspace, key: str, version: int) -> Path:
    return workspace.root / "validations" / key / f"v{version}"
