"""Hardware verdicts. Each is kept, and none is changed."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from kernel_pipeline.workspace.records import read_if_intact, write_record
from kernel_pipeline.workspace.registry import read_registry
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.validation_record import RULES, Validation
from kernel_pipeline.workspace.workspace import Workspace

_COPY = ".copy"


def write_validation(workspace: Workspace, validation: Validation) -> Path:
    folder = _folder(workspace, validation.key, validation.version)
    path = folder / f"{validation.time:%Y%m%dT%H%M%S.%f}.json"
    if validation.status == "failed":  # to lose it would put the version back in service
        write_record(path.with_suffix(_COPY), validation)
    write_record(path, validation)
    return path


def read_validations(
    workspace: Workspace, key: str, version: int
) -> tuple[list[Validation], list[Path]]:
    """Gives a version's validations, oldest first, and the files that are damaged.

    A damaged one may have overturned an earlier pass, so such a pass is left out.
    """
    found: list[Validation] = []
    damaged = []
    for path in sorted(_folder(workspace, key, version).glob("*.json")):
        if not (validation := read_if_intact(Validation, path)):
            damaged.append(path)
            found = [each for each in found if each.status == "failed"]
            validation = read_if_intact(Validation, path.with_suffix(_COPY))
        found += filter(None, [validation])
    return found, damaged


def standing_validation(workspace: Workspace, key: str, version: int) -> Validation | None:
    """Gives the verdict that counts. A later one replaces it only with as much evidence.

    Its drift is the newest that a full validation found, since that tells of the device today.
    """
    standing: Validation | None = None
    for validation in read_validations(workspace, key, version)[0]:
        # To delete a failure's drop is to say that the device was at fault.
        drop = standing and standing.feedback
        disowned = drop and validation.is_conclusive and not (workspace.root / drop).exists()
        if standing is None or disowned or _replaces(validation, standing):
            validation.drift = validation.drift or (standing.drift if standing else None)
            standing = validation
        elif (drift := validation.drift) and (
            not validation.reduced or (drift.stale and validation.is_conclusive)
        ):
            standing.drift = drift
    return standing


def _replaces(later: Validation, earlier: Validation) -> bool:
    if earlier.of_other_sources and later.is_conclusive and later.toolchain != earlier.toolchain:
        return True  # that was of an edit which has been undone or changed since
    if later.is_fatal or earlier.is_fatal:
        return later.is_fatal
    # The device may have changed since a larger pass, so a clear failure counts whatever its size.
    if later.condemns and (later.sample != "training" or later.problems >= earlier.problems):
        return True
    if earlier.condemns and later.is_conclusive and earlier.would_pass(later.pass_mark or 1):
        return True  # the pass mark was lowered since
    return _evidence(later) >= _evidence(earlier)


def _evidence(validation: Validation) -> tuple[bool, bool, bool, int]:
    conclusive = validation.is_conclusive
    # A failure needs no rivals: they could only have lowered its figure.
    is_earned = conclusive and (validation.timed_rivals or validation.condemns)
    return conclusive, is_earned, conclusive and not validation.partial, validation.problems


def condemnation(workspace: Workspace, key: str, version: int) -> Validation | None:
    """Gives the standing verdict if it is a conclusive failure."""
    standing = standing_validation(workspace, key, version)
    return standing if standing and standing.condemns else None


def evidence_since(workspace: Workspace, entry: ModelState, version: int) -> str | None:
    """Says what has put a version below the pass mark since its last full pass, if anything has."""
    good = workspace.settings.validation.good
    validations, _ = read_validations(workspace, entry.key, version)
    passes = [v.time for v in validations if v.is_conclusive and not (v.reduced or v.condemns)]
    against = [
        (each.time, f"A small sample put it at {each.efficiency_mean:.1%} on the hardware")
        for each in validations
        if each.status == "failed" and each.interval and each.interval[1] < good
    ]
    if found := entry.contradicted.get(version):
        against.append((found.time, f"By newer timings its picks reach {found.efficiency:.1%}"))
    return next((why for time, why in against if all(each < time for each in passes)), None)


def not_run(workspace: Workspace) -> dict[str, int]:
    """Finds, by key, a version that waits or serves, and was tried but has no verdict.

    A pass under earlier rules is none, as it lacks the rivals or the look at the record.
    """
    return {
        key: number
        for key, entry in read_registry(workspace).items()
        if (number := entry.to_validate)
        and number in entry.validated
        and all(
            each.status == "not_run"
            or (each.reduced and not each.is_fatal)
            or (each.rules < RULES and not each.condemns)
            for each in read_validations(workspace, key, number)[0]
        )
    }


def failed_a_higher_mark(workspace: Workspace) -> dict[str, int]:
    """Finds, by key, a version that waits or serves, and whose failure would pass today."""
    found = {}
    for key, entry in read_registry(workspace).items():
        failed = entry.to_validate and condemnation(workspace, key, entry.to_validate)
        if failed and failed.would_pass(good := workspace.settings.validation.good):
            last = _last_full(workspace, key, failed.version)
            if not last or last.pass_mark != good:
                found[key] = failed.version
    return found


def validated_long_ago(workspace: Workspace) -> dict[str, int]:
    """Finds, by key, a version in service whose last validation is older than settings allow."""
    if not (days := workspace.settings.schedule.revalidate_after_days):
        return {}
    # Last night's validation ended a little after this hour, and must not cost another day.
    limit = timedelta(days=days) - min(timedelta(hours=2), timedelta(days=days / 10))
    return {
        key: entry.champion
        for key, entry in read_registry(workspace).items()
        if entry.champion
        and (last := _last_full(workspace, key, entry.champion))
        and datetime.now(UTC) - last.time > limit
    }


def _last_full(workspace: Workspace, key: str, version: int) -> Validation | None:
    validations, _ = read_validations(workspace, key, version)
    full = [each for each in validations if each.status != "not_run" and not each.reduced]
    return full[-1] if full else None


def _folder(workspace: Workspace, key: str, version: int) -> Path:
    return workspace.root / "validations" / key / f"v{version}"
