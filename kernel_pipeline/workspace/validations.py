"""A version's hardware verdicts, and which of them stands. Each is kept, and none is changed."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kernel_pipeline.workspace.records import read_if_intact, write_record
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.validation_record import Validation

if TYPE_CHECKING:
    from kernel_pipeline.workspace.workspace import Workspace

_COPY = ".copy"


class ValidationHistory(NamedTuple):
    validations: list[Validation]
    """Oldest first."""
    damaged: list[Path]


@dataclass(frozen=True)
class Validations:
    workspace: "Workspace"
    folder: Path
    number: int

    def add(self, validation: Validation) -> Path:
        path = self.folder / f"{validation.time:%Y%m%dT%H%M%S.%f}.json"
        if validation.status == "failed":  # to lose it would put the version back in service
            write_record(path.with_suffix(_COPY), validation)
        write_record(path, validation)
        return path

    def history(self) -> ValidationHistory:
        """Reads them all, less the passes that a later, damaged one may have overturned."""
        validations: list[Validation] = []
        damaged = []
        for path in sorted(self.folder.glob("*.json")):
            if not (validation := read_if_intact(Validation, path)):
                damaged.append(path)
                validations = [earlier for earlier in validations if earlier.status == "failed"]
                validation = read_if_intact(Validation, path.with_suffix(_COPY))
            if validation:
                validations.append(validation)
        return ValidationHistory(validations, damaged)

    def standing(self) -> Validation | None:
        """Returns the verdict that counts. A later one replaces it only with as much evidence.

        Its drift is the newest that a full validation found, since that describes the device today.
        """
        standing: Validation | None = None
        for later in self.history().validations:
            if standing is None:
                standing = later
            elif _replaces(later, standing) or (later.is_conclusive and self._is_void(standing)):
                later.drift = later.drift or standing.drift
                standing = later
            elif later.drift and (not later.reduced or (later.drift.stale and later.is_conclusive)):
                standing.drift = later.drift
        return standing

    def failure(self) -> Validation | None:
        """Returns the standing verdict if it is a conclusive failure."""
        standing = self.standing()
        return standing if standing and standing.is_conclusive_failure else None

    def last_full(self) -> Validation | None:
        """Returns the newest validation that ran on the usual sample."""
        newest_first = reversed(self.history().validations)
        return next((v for v in newest_first if v.status != "not_run" and not v.reduced), None)

    def evidence_since_pass(self, state: ModelState) -> str | None:
        """Says what has put the version below the pass mark since its last full pass."""
        pass_mark = self.workspace.settings.validation.good
        validations = self.history().validations
        passes = [
            v.time
            for v in validations
            if v.is_conclusive and not (v.reduced or v.is_conclusive_failure)
        ]
        evidence = [
            (v.time, f"A small sample put it at {v.efficiency_mean:.1%} on the hardware")
            for v in validations
            if v.status == "failed" and v.interval and v.interval[1] < pass_mark
        ]
        if newer := state.contradicted.get(self.number):
            evidence.append(
                (newer.time, f"By newer timings its picks reach {newer.efficiency:.1%}")
            )
        return next((why for time, why in evidence if not passes or max(passes) < time), None)

    def _is_void(self, verdict: Validation) -> bool:
        """Whether a failure's feedback drop was deleted, which puts the fault on the device."""
        return bool(verdict.feedback and not (self.workspace.root / verdict.feedback).exists())


def _replaces(later: Validation, earlier: Validation) -> bool:
    if earlier.of_other_sources and later.is_conclusive and later.toolchain != earlier.toolchain:
        return True  # that was of an edit which has been undone or changed since
    if later.is_fatal or earlier.is_fatal:
        return later.is_fatal
    # The device may have changed since a larger pass, so a clear failure counts whatever its size.
    if later.is_conclusive_failure and (
        later.sample != "training" or later.problems >= earlier.problems
    ):
        return True
    if (
        earlier.is_conclusive_failure
        and later.is_conclusive
        and earlier.would_pass(later.pass_mark or 1)
    ):
        return True  # the pass mark was lowered since
    return _evidence(later) >= _evidence(earlier)


def _evidence(validation: Validation) -> tuple[bool, bool, bool, int]:
    conclusive = validation.is_conclusive
    # A failure needs no rivals: they could only have lowered its figure.
    is_earned = conclusive and (validation.timed_rivals or validation.is_conclusive_failure)
    return conclusive, is_earned, conclusive and not validation.partial, validation.problems
