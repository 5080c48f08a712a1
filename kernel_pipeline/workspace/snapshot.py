"""The state of a workspace: the records behind `status`, the checks, the UI and the report.

Each part is read when it is first asked for, and only once. A part that cannot be read raises
PipelineError to those who ask for it, and the other parts still work.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.measure.families.user.file import family_paths, read_family
from kernel_pipeline.runtime.errors import Damaged, PipelineError
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.summary import Summary
from kernel_pipeline.training.evaluation_record import Comparison
from kernel_pipeline.workspace import comparisons, exports, speed_history
from kernel_pipeline.workspace.cache import CacheEntry
from kernel_pipeline.workspace.exports import ExportRecord
from kernel_pipeline.workspace.kernel_lists import kernel_sets_digest, named_sets
from kernel_pipeline.workspace.ledger import Ledger
from kernel_pipeline.workspace.records import read_record
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.validations import ValidationHistory
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kernel_pipeline.problems.problem_set import ProblemSet
    from kernel_pipeline.runtime.model import Model
    from kernel_pipeline.timings.scoring import OutOfFold
    from kernel_pipeline.timings.sidecar import SearchCurve
    from kernel_pipeline.timings.training_set import Quality
    from kernel_pipeline.workspace.speed_history import SpeedHistory


Severity = Literal["error", "warning", "note"]


class Finding(NamedTuple):
    """Something that a person should know. report/ derives findings from a snapshot."""

    severity: Severity
    id: str
    """Names the kind of finding. Code and tests go by this, so the text may change."""
    text: str
    key: str | None = None
    """The model that it is about, if only one."""
    check: str | None = None
    """The check that reports it. A note of `status` has none."""


class DropStatus(NamedTuple):
    """What became of one file in the inbox. The fields are keys of `status --json`."""

    name: str
    status: str
    reason: str | None
    id: str
    path: str
    """Relative to the inbox."""
    models: list[str]


class RowCounts(NamedTuple):
    valid: int
    unreadable: int
    unreadable_examples: list[str]


class KernelSetStatus(NamedTuple):
    name: str
    targets: tuple[str, ...] = ()
    kernels: int = 0
    valid: int = 0
    commonest_fault: str | None = None
    error: str | None = None
    """Why the set does not load."""


class HeldOutPicks(NamedTuple):
    model: "Model"
    out_of_fold: "OutOfFold"


class Snapshot:
    """A whole workspace. `pipeline.status.read_snapshot` makes one, with that layer's readers."""

    def __init__(
        self,
        workspace: Workspace,
        read_workload: Callable[[Workspace], "ProblemSet | None"],
        read_comparison: Callable[[Workspace, ModelState], Comparison | None],
    ) -> None:
        self.workspace = workspace
        self.settings = workspace.settings
        self._read_workload = read_workload
        self.read_comparison = read_comparison
        self._models: dict[str, ModelSnapshot] = {}

    def model(self, key: str) -> "ModelSnapshot":
        """Returns one model, which may have no record yet, and reads none of the others."""
        if key not in self._models:
            self._models[key] = ModelSnapshot(self, self.workspace.model(key).state())
        return self._models[key]

    @cached_property
    def all_models(self) -> list["ModelSnapshot"]:
        """Every model that has a record, sorted by key."""
        return [
            self._models.setdefault(key, ModelSnapshot(self, state))
            for key, state in self.workspace.model_states().items()
        ]

    @cached_property
    def models(self) -> list["ModelSnapshot"]:
        """The models to show: all but those that have neither drops nor a served version."""
        fed_keys = self.fed_keys
        return [
            model
            for model in self.all_models
            if model.served_number or model.state.is_lost or model.key in fed_keys
        ]

    @cached_property
    def fed_models(self) -> list["ModelSnapshot"]:
        """The models that have drops, also those that are not yet trained."""
        return [self.model(key) for key in sorted(self.fed_keys)]

    @cached_property
    def ledger(self) -> Ledger:
        return self.workspace.drops.ledger()

    @cached_property
    def fed_keys(self) -> set[str]:
        """The model keys for which a file in the inbox has a valid row."""
        return set(self.ledger.feeding())

    @cached_property
    def drops(self) -> list[DropStatus]:
        """The files in the inbox that were read or refused, sorted by path."""
        return _drop_statuses(self.ledger, [model.state for model in self.all_models])

    @cached_property
    def row_counts(self) -> dict[str, RowCounts]:
        """The rows of each ingested file, by its path in the inbox."""
        return {
            result.name: counts
            for drop, result in self.ledger.active().items()
            if result.status == "ingested"
            and (counts := _row_counts(self.workspace, drop, result.stat_key))
        }

    def read_search_curves(self, version: Version) -> Iterator["SearchCurve"]:
        """Yields the curves of the searches among a version's drops, newest first."""
        sidecars = self.workspace.drops.sidecars(drop.id for drop in reversed(version.drops))
        return (sidecar.search for sidecar in sidecars if sidecar.search)

    def read_drop_summary(self, drop: str) -> Summary | None:
        return self.workspace.drops.summary(drop)

    @cached_property
    def training_set_qualities(self) -> dict[str, "Quality"]:
        """The quality of each stored training set, by model key."""
        from kernel_pipeline.workspace.training_sets import stored_quality

        qualities = {key: stored_quality(self.workspace, key) for key in sorted(self.fed_keys)}
        return {key: quality for key, quality in qualities.items() if quality}

    @cached_property
    def settings_mistakes(self) -> list[str]:
        """A message for each settings file that is wrong."""
        settings = self.settings
        readers: list[Callable[[], object]] = [partial(Catalog.load, settings)]
        readers += [partial(getattr, settings, name) for name in settings.names()]
        readers.append(partial(exports.shared_export_settings, settings))
        readers += [partial(read_family, path) for path in family_paths(settings).values()]
        mistakes = []
        for read in readers:
            try:
                read()
            except PipelineError as error:
                mistakes.append(str(error))
        return mistakes

    @cached_property
    def export_settings_files(self) -> list[Path]:
        return exports.model_settings_files(self.workspace)

    @cached_property
    def kernel_sets_digest(self) -> str:
        return kernel_sets_digest(self.workspace)

    @cached_property
    def kernel_sets(self) -> list[KernelSetStatus]:
        return _kernel_set_statuses(self.workspace, self.kernel_sets_digest)

    @cached_property
    def workload(self) -> "ProblemSet | None":
        """The problems of the files in workload.yaml, or None if it names none."""
        return self._read_workload(self.workspace)

    @cached_property
    def workload_digest(self) -> str:
        """A digest of the workload's files. Empty if none is named."""
        return comparisons.setting_digest(self.workspace, "files")

    @cached_property
    def baseline_digest(self) -> str:
        """A digest of the baseline's entries and files. Empty if none is named."""
        return comparisons.setting_digest(self.workspace, "baseline")


class ModelSnapshot:
    """One model key: its decisions, versions, verdicts, exports and comparison."""

    def __init__(self, snapshot: Snapshot, state: ModelState) -> None:
        self.snapshot = snapshot
        self.state = state
        self.key = state.key
        self.served_number = state.served_version
        self.current_number = state.served_version or state.awaiting_validation
        """The served version, or else the first one, which waits for its validation."""
        self._workspace = snapshot.workspace
        self._store = snapshot.workspace.model(self.key)
        self.version_record = cache(self._store.version_if_intact)
        self.damage_of = cache(self._store.damage)
        self.verdict_on = cache(self._read_verdict)
        self.validations_of = cache(self._read_validations)

    @property
    def served(self) -> Version | None:
        """The served version. None if there is none, or if its record is damaged."""
        return self.version_record(self.served_number)

    @property
    def damage(self) -> str | None:
        """Why the model cannot answer: its decisions are lost, or its served version is damaged."""
        try:
            self._store.require_state(self.state)
        except Damaged as error:
            return str(error)
        return self.damage_of(self.served_number) if self.served_number else None

    @cached_property
    def state_damage(self) -> str | None:
        """A message if the record of decisions is damaged, and its copy is used."""
        return self._store.state_damage()

    @cached_property
    def stored_numbers(self) -> list[int]:
        """The versions that have not been pruned."""
        return self._store.version_numbers()

    @cached_property
    def quality(self) -> "Quality":
        """The quality of the served version's data. The version must be intact."""
        from kernel_pipeline.timings.training_set import Quality

        assert self.served_number
        folder = self._store.version_folder(self.served_number)
        return read_record(Quality, folder / "quality.json")

    def read_held_out_picks(self, version: Version) -> HeldOutPicks:
        """Reads a version's model and picks, which are too large to keep for every model."""
        return HeldOutPicks(self._store.read_model(version), self._store.out_of_fold(version))

    @property
    def verdict(self) -> Validation | None:
        """The standing verdict on the current version."""
        return self.verdict_on(self.current_number) if self.current_number else None

    @property
    def newest_validation(self) -> Validation | None:
        """The newest validation of the version that waits for one, or else of the served one."""
        number = self.state.to_validate
        validations = self.validations_of(number).validations if number else []
        return validations[-1] if validations else None

    @cached_property
    def validation_files(self) -> list[str]:
        """The names of all versions' validations. Each file is written once and never changed."""
        return sorted(path.name for path in self._store.validations_folder.glob("v*/*.json"))

    @cached_property
    def contrary_evidence(self) -> str | None:
        """What has put the served version below the pass mark since it last passed, if anything."""
        if not self.served_number:
            return None
        return self._store.validations(self.served_number).evidence_since_pass(self.state)

    @property
    def exports_folder(self) -> Path:
        return exports.exports_folder(self._workspace, self.key)

    @cached_property
    def exports(self) -> ExportRecord | None:
        """The record of the exports, which may be out of date."""
        return exports.read_export_record(self._workspace, self.key)

    @cached_property
    def current_exports(self) -> ExportRecord | None:
        if self.exports and exports.are_exports_current(self._workspace, self.state):
            return self.exports
        return None

    @cached_property
    def export_error(self) -> str | None:
        """Why the exports cannot be brought up to date."""
        return exports.why_not_exported(self._workspace, self.state)

    @cached_property
    def comparison(self) -> Comparison | None:
        """Every version's figures on the workload and against the baseline, if they are current."""
        return self.snapshot.read_comparison(self._workspace, self.state)

    @property
    def comparison_error(self) -> str | None:
        return self.comparison.error if self.comparison else None

    @cached_property
    def served_comparison(self) -> Comparison | None:
        """The served version's part of the comparison."""
        if not (self.comparison and self.served_number):
            return None
        comparison = self.comparison.of_one_version(self.served_number)
        if self.served and self.served.lacks_kernels:
            for evaluation in filter(None, [comparison.held_out, comparison.served]):
                evaluation.partial = True
        return comparison

    def read_comparison_image(self) -> bytes | None:
        return comparisons.comparison_picture(self._workspace, self.state)

    @cached_property
    def _speed_entry(self) -> CacheEntry | None:
        with suppress(PipelineError):  # a check names the mistake in the settings
            inputs = speed_history.history_inputs(self._workspace, self.snapshot.ledger, self.state)
            return inputs.entry() if inputs else None
        return None

    @cached_property
    def speed_history(self) -> "SpeedHistory | None":
        """Its drops' times beside those before them. It may lack the newest drops."""
        return speed_history.last_history(self._speed_entry) if self._speed_entry else None

    @cached_property
    def is_speed_current(self) -> bool:
        return self._speed_entry is None or self._speed_entry.is_current()

    @property
    def speed_digest(self) -> str:
        """Changes with the inputs of the history, and again once that is built."""
        entry = self._speed_entry
        return digest(entry.inputs_digest, self.is_speed_current) if entry else ""

    def read_speed_image(self) -> bytes | None:
        return speed_history.history_picture(self._speed_entry) if self._speed_entry else None

    def _read_verdict(self, number: int) -> Validation | None:
        verdict = self._store.validations(number).standing()
        # A family may have grown since the validation, whose oracles are then partial too.
        if verdict and (version := self.version_record(number)) and version.lacks_kernels:
            verdict.mark_partial()
        return verdict

    def _read_validations(self, number: int) -> ValidationHistory:
        return self._store.validations(number).history()


def _drop_statuses(ledger: Ledger, states: list[ModelState]) -> list[DropStatus]:
    quarantines = {state.key: state.quarantined for state in states}
    corrections = ledger.corrections({drop for state in states for drop in state.quarantined})
    statuses = []

    def add(path: str, status: str, reason: str | None, drop: str, models: list[str]) -> None:
        statuses.append(DropStatus(path.rpartition("/")[2], status, reason, drop, path, models))

    for drop, result in ledger.active().items():
        if result.status == "received":
            continue
        keys = list(result.valid_rows)
        objections = [
            f"{key}: {quarantines[key][drop]}" for key in keys if drop in quarantines.get(key, ())
        ]
        if drop in corrections:
            correction = ledger.drops[corrections[drop]].name
            add(result.name, result.status, f"{correction} corrects it", drop, keys)
        elif objections:
            add(result.name, "quarantined", "; ".join(objections), drop, keys)
        else:
            add(result.name, result.status, result.reason, drop, keys)
    for path, unread in ledger.unread.items():
        add(path, "failed" if unread.try_again else "refused", unread.reason, digest(path), [])
    return sorted(statuses, key=lambda status: status.path)


# A sensor takes a snapshot every few seconds, so these two remember their results. The last
# argument of each changes with the files that it reads.


@lru_cache(maxsize=16384)
def _row_counts(workspace: Workspace, drop: str, stat_key: str) -> RowCounts | None:
    if summary := workspace.drops.stored_summary(drop):
        return RowCounts(summary.valid_rows, summary.unreadable_rows, summary.unreadable_examples)
    return None


@lru_cache(maxsize=8)
def _kernel_set_statuses(workspace: Workspace, inputs_digest: str) -> list[KernelSetStatus]:
    # Slow imports, which `status` does without.
    from kernel_pipeline.libraries.ck.kernel_sets.reading import SetContext, read_set
    from kernel_pipeline.libraries.ck.kernel_sets.rules import RuleTables, check_rules

    rules = RuleTables.load(workspace.settings)
    statuses = []
    for name, path in named_sets(workspace).items():
        try:
            kernel_set = read_set(path, rules, SetContext())
            sifted = check_rules(kernel_set, rules, 0)
        except PipelineError as error:
            statuses.append(KernelSetStatus(name, error=str(error)))
            continue
        commonest = max(sifted.reasons, key=sifted.reasons.__getitem__, default=None)
        targets = tuple(kernel_set.targets)
        statuses.append(KernelSetStatus(name, targets, kernel_set.count, sifted.valid, commonest))
    return statuses
