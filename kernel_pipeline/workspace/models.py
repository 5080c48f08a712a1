"""One model key's files: its state, its versions and its verdicts.

Loading a selector through this module imports no pandas.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from kernel_pipeline.common.files import checksums, first_damaged
from kernel_pipeline.common.patterns import match_pattern
from kernel_pipeline.measure.families.user.space import family_size
from kernel_pipeline.runtime.errors import Damaged, PipelineError, some_of
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.model_file import SUFFIX, Bars, ModelFile, Source
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.problems import plain_fields
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.evidence import ABOUT, LATER_FAILURES, is_evidence, read_out_of_fold
from kernel_pipeline.workspace.feedback import read_feedback
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.records import read_if_intact, read_record, write_record
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.validations import Validations
from kernel_pipeline.workspace.version import Version

if TYPE_CHECKING:
    from kernel_pipeline.timings.scoring import OutOfFold
    from kernel_pipeline.timings.training_set import Quality
    from kernel_pipeline.workspace.workspace import Workspace

MODEL_FILE = f"model/model{SUFFIX}"


@dataclass(frozen=True)
class ModelStore:
    workspace: "Workspace"
    key: str

    @property
    def folder(self) -> Path:
        return self.workspace.root / "models" / self.key

    def lock(self, work: str) -> FileLock:
        """Returns this model's lock for one kind of work, such as `train`."""
        return self.workspace.lock(f"{work}-{self.key}")

    # The state. Decisions cannot be worked out again, so its record has a copy.

    def state(self) -> ModelState:
        """Reads the state's record, or else its copy."""
        record, copy = self._state_paths
        if state := read_if_intact(ModelState, record) or read_if_intact(ModelState, copy):
            return state
        latest = max(self.numbers_on_disk(), default=0)
        unknown = ModelState(key=self.key, latest=latest, is_lost=bool(latest))
        # Another process may have begun the record, and stored a version, since the first look.
        return read_if_intact(ModelState, copy) or unknown

    @contextmanager
    def changing_state(self) -> Iterator[ModelState]:
        with self.lock("service"):
            state = self.state()
            self.repair_state(state)  # first, so that no version ever lies there without one
            yield state
            self._write_state(state)

    def repair_state(self, state: ModelState) -> None:
        """Writes the record and its copy again if either is missing or damaged. Hold the lock."""
        if not all(read_if_intact(ModelState, path) for path in self._state_paths):
            self._write_state(state)

    def state_damage(self) -> str | None:
        """Says so if the state's record is damaged, and its copy stands in for it."""
        record, copy = self._state_paths
        if _is_damaged(record) and read_if_intact(ModelState, copy):
            return f"{record} is damaged, so its copy is used. `kernel-pipeline run` repairs it"
        return None

    def require_state(self, state: ModelState) -> None:
        """Raises Damaged if the state was lost."""
        if state.is_lost:
            raise Damaged(
                f"{self._state_paths[0]} and its copy are missing or damaged, so it is not known"
                f" which of the versions up to {state.latest} should serve. Restore it, or say"
                f" which: `kernel-pipeline promote --model {self.key} --version N`"
            )

    @property
    def _state_paths(self) -> tuple[Path, Path]:
        return self.folder / "service.json", self.folder / "service.copy.json"

    def _write_state(self, state: ModelState) -> None:
        if state.is_lost:
            return
        record, copy = self._state_paths
        if _is_damaged(record):
            record.replace(self.folder / "service.damaged.json")
        write_record(copy, state)
        write_record(record, state)

    # The versions. None changes once it is decided on.

    def version_folder(self, number: int) -> Path:
        return self.folder / f"v{number}"

    def numbers_on_disk(self) -> list[int]:
        """Lists the versions that have a folder, whatever the state says."""
        suffixes = (path.name[1:] for path in self.folder.glob("v*"))
        return sorted(int(digits) for digits in suffixes if digits.isascii() and digits.isdigit())

    def version_numbers(self) -> list[int]:
        """Lists the versions that still have their model. Pruning leaves only the record."""
        decided = range(1, self.state().latest + 1)
        return [number for number in decided if (self.version_folder(number) / "model").exists()]

    def version(self, number: int) -> Version:
        """Reads a version's record, or raises Damaged."""
        path = self.version_folder(number) / "version.json"
        try:
            version = read_record(Version, path)
        except FileNotFoundError:
            raise self._unusable(number, f"{path} is missing") from None
        except Damaged as error:
            raise self._unusable(number, str(error)) from None
        # A family may grow after a training, and the version's oracles are then partial too.
        if version.model_key:
            version.space = family_size(self.workspace.settings, version.model_key) or version.space
        return version

    def version_if_intact(self, number: int | None) -> Version | None:
        """Reads a version's record. None if there is no number, or the record is damaged."""
        with suppress(Damaged):
            return self.version(number) if number else None
        return None

    def model_key(self) -> ModelKey | None:
        """Returns the parts of the key, from the newest version whose record has them."""
        for number in reversed(self.numbers_on_disk()):
            version = read_if_intact(Version, self.version_folder(number) / "version.json")
            if version and version.model_key:
                return version.model_key
        return None

    def choose_version(self, number: int | None = None) -> Version:
        """Reads the named version, or else the served one, unless that failed on hardware."""
        state = self.state()
        if number is None:
            number = state.served_version
            if number is None:
                self.require_state(state)
                why = f": {state.decisions[-1].reason}" if state.decisions else ""
                raise PipelineError(f"{self.key} has no version in service{why}")
            if failure := self.validations(number).failure():
                raise PipelineError(
                    f"version {number} of {self.key} does not answer, as it {failure.summary()}."
                    f" {failure.remedy()}. To use it all the same, name it: --version {number}, or"
                    f" version={number} in Python"
                )
        if number not in (stored := self.version_numbers()) and number != state.served_version:
            raise PipelineError(
                f"{self.key} has no version {number}; it has {some_of(reversed(stored), 10)}"
            )
        return self.version(number)

    def damage(self, number: int) -> str | None:
        """Says what is wrong with a version's files, and the way out. None if they are intact."""
        try:
            self._intact_folder(self.version(number))
        except Damaged as error:
            return str(error)
        return None

    def write_version(
        self, version: Version, model: Model, evidence: Mapping[str, bytes], quality: "Quality"
    ) -> None:
        """Writes a version's folder, and notes the checksums of its files in its record."""
        with atomic(self.version_folder(version.number)) as draft:
            folder = draft / "model"
            folder.mkdir(parents=True)
            (draft / MODEL_FILE).write_bytes(ModelFile(model, version.info()).to_bytes())
            for name, content in {**model.predictor.for_times().native_files(), **evidence}.items():
                (folder / name).write_bytes(content)
            write_record(draft / "quality.json", quality)
            version.files = checksums(draft)
            write_record(draft / "version.json", version)

    def read_model(self, version: Version) -> Model:
        """Reads a version's model, or raises Damaged."""
        path = self._intact_folder(version) / MODEL_FILE
        try:
            return ModelFile.read(path).model
        except Damaged as error:
            raise self._unusable(version.number, str(error)) from None

    def model_file(self, version: Version) -> ModelFile:
        """Returns a version's model, with the kernels that were retired or found faulty since."""
        model = self.read_model(version)
        file = ModelFile(model, version.info(), source=_Stored(self, version, model))
        return file.under(self.bars(version, model.features.key))

    def bars(self, version: Version, key: ModelKey) -> Bars:
        feedback = read_feedback(self.workspace, key, without=[drop.name for drop in version.drops])
        return Bars(
            self.state().suspects | feedback.suspects(),
            [*retired_kernels(self.workspace), *sorted(feedback.barred_kernels)],
            sorted(feedback.failed_ids()),
        )

    def selector(self, version: Version) -> Selector:
        """Returns the selector that `select` uses for this version."""
        return Selector(self.model_file(version), match_pattern)

    def load(self, number: int | None = None) -> Selector:
        """Returns the selector of the version that `choose_version` chooses."""
        return self.selector(self.choose_version(number))

    def out_of_fold(self, version: Version) -> "OutOfFold":
        """Reads a version's held-out picks, or raises Damaged."""
        return read_out_of_fold(self._stored_evidence(version))

    def evidence(self, version: Version, model: Model) -> dict[str, bytes]:
        """Returns the files that `Evidence` reads."""
        files = self._stored_evidence(version)
        if ABOUT not in files:  # an earlier release stored no timings with a version
            from kernel_pipeline.workspace.training_sets import timing_files_of

            files |= timing_files_of(self.workspace, version, model)
        trained_on = [drop.name for drop in version.drops]
        if pairs := read_feedback(self.workspace, model.features.key, trained_on).pairs:
            failures = [(plain_fields(pair.problem), pair.kernel) for pair in pairs]
            files[LATER_FAILURES] = json.dumps(failures).encode()
        return files

    def _stored_evidence(self, version: Version) -> dict[str, bytes]:
        folder = self._intact_folder(version)
        paths = (folder / name for name in version.files)
        return {path.name: path.read_bytes() for path in paths if is_evidence(path.name)}

    @property
    def validations_folder(self) -> Path:
        return self.workspace.root / "validations" / self.key

    def validations(self, number: int) -> Validations:
        return Validations(self.workspace, self.validations_folder / f"v{number}", number)

    def _intact_folder(self, version: Version) -> Path:
        folder = self.version_folder(version.number)
        if damage := first_damaged(folder, version.files):
            raise self._unusable(version.number, damage)
        return folder

    def _unusable(self, number: int, damage: str) -> Damaged:
        return Damaged(
            f"version {number} of {self.key} cannot be used: {damage}. Restore the file, or serve"
            " another version: `kernel-pipeline run` trains one, and `promote` puts it in service"
            " if it is held"
        )


@dataclass(frozen=True)
class _Stored(Source):
    store: ModelStore
    version: Version
    model: Model

    def evidence(self) -> Mapping[str, bytes]:
        return self.store.evidence(self.version, self.model)

    def keep(self) -> None:
        # A workspace that cannot be written to is not pruned from here either.
        if self.store.workspace.is_writable:
            with self.store.changing_state() as state:
                state.keep(self.version.number)


def record_of(selector: Selector) -> Version:
    return Version.from_info(selector.file.version)


def _is_damaged(state_path: Path) -> bool:
    return state_path.exists() and not read_if_intact(ModelState, state_path)
