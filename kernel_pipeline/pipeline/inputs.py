"""What each model should be trained on today. A sensor can afford to ask every few seconds."""

from dataclasses import dataclass
from functools import cache, lru_cache, partial

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.settings import Settings, TrainingSettings
from kernel_pipeline.measure.families.own.file import FamilyFile
from kernel_pipeline.pipeline.family_hints import as_told, family_file, taken_out, told_of
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.sources import stamp_in
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.anomalies import note_anomalies
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.faults import WRONG_RESULT, kinds
from kernel_pipeline.timings.suspects import find_suspects, without_suspects
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.timings.wrong_results import suspects_by_results, without_cleared
from kernel_pipeline.workspace.damage import damage_of
from kernel_pipeline.workspace.ledger import IngestResult
from kernel_pipeline.workspace.drop_index import read_drop_index
from kernel_pipeline.workspace.drop_index import read_summary
from kernel_pipeline.workspace.normalized import read_normalized
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.registry import read_registry
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.training_sets import gather, stored_training_set
from kernel_pipeline.workspace.version import RULES
from kernel_pipeline.workspace.versions import read_version
from kernel_pipeline.workspace.workspace import Workspace

# Raise this to have every model trained again. A better recipe alone is no cause: users' versions
# keep their picks until their data or settings change.
TRAINING_VERSION = 1
# Raise this when the same drops would merge differently.
MERGING_VERSION = 2
_MOST_FEEDBACK = 3


@dataclass(frozen=True)
class TrainingInputs:
    key: ModelKey
    device: Device
    drops: list[DropRef]
    """Oldest first, without those in quarantine."""
    retired: list[str]
    witnesses: list[DropRef]
    """The drops that are corrected or in quarantine, but whose wrong results still count."""
    corrected: dict[str, list[DropRef]]
    """By drop, the earlier ones that it corrects."""
    vouched: frozenset[str]
    """The identities of the kernels in the drops that a person released."""
    undated: frozenset[str]
    """The ids of the drops whose time is only that of their file."""
    settings: TrainingSettings
    data_fingerprint: str
    entry: ModelState
    needs_replacing: bool
    """The version in service is damaged or outdated, and none was trained in its place yet."""

    @property
    def fingerprint(self) -> str:
        return digest(TRAINING_VERSION, self.data_fingerprint, self.settings.model_dump())

    @property
    def stale(self) -> bool:
        return self.fingerprint != self.entry.trained_on or self.needs_replacing

    def mark_done(self, entry: ModelState) -> None:
        """Records that these inputs need no more training."""
        entry.trained_on = self.fingerprint
        if self.needs_replacing:
            entry.retrained_instead_of = self.entry.champion


def all_inputs(workspace: Workspace) -> dict[str, TrainingInputs]:
    """Gives the inputs of each model key that has a valid row outside quarantine."""
    drop_index = read_drop_index(workspace)
    registry = read_registry(workspace)
    settings = workspace.settings
    catalog = Catalog.load(settings)
    retired = retired_kernels(workspace)
    family_of = cache(partial(_family, settings))  # many keys may share one file
    found = {}
    for key, results in drop_index.feeding().items():
        entry = registry.get(key) or ModelState(key=key)
        corrections = drop_index.corrections(entry.quarantined)
        left_out = {*corrections, *entry.quarantined}
        every = _in_order(key, results)
        drops = _usable_drops([drop for drop in every if drop.id not in left_out])
        device = catalog.find(drop_index.keys[key].device)
        if device is None or not any(drop.valid_rows for drop in drops):
            continue
        contents = [results[drop.id].content for drop in drops]
        measured = (
            _kernels_in(workspace, key, drop.id, results[drop.id].content) for drop in drops
        )
        identities = frozenset[str]().union(*measured) if retired else frozenset()
        withdrawn = sorted(name for name in retired if parse_name(name).identity in identities)
        file, told = family_of(drop_index.keys[key].family, drop_index.keys[key].op_type)
        if file:
            swept = (drop.id for drop in drops if stamp_in(drop.toolchain))
            names = (_kernels_in(workspace, key, drop, results[drop].content) for drop in swept)
            withdrawn = sorted({*withdrawn, *taken_out(file, frozenset[str]().union(*names))})
        ids = [drop.id for drop in drops]
        held = [drop for drop in every if drop.id in left_out]
        witnesses = [
            d for d in held if _has_wrong_results(workspace, key, d.id, results[d.id].content)
        ]
        corrected: dict[str, list[DropRef]] = {}
        for earlier in (drop for drop in held if drop.id not in entry.quarantined):
            corrected.setdefault(corrections[earlier.id], []).append(earlier)
        released = [drop for drop in ids if drop in entry.released]
        vouched = (_kernels_in(workspace, key, drop, results[drop].content) for drop in released)
        more = filter(None, [told, [drop.id for drop in witnesses]])
        fingerprint = digest(ids, contents, withdrawn, device.figures(), *more)
        found[key] = TrainingInputs(
            drop_index.keys[key],
            device,
            drops,
            withdrawn,
            witnesses,
            corrected,
            frozenset[str]().union(*vouched),
            frozenset(drop for drop in ids if not results[drop].is_dated),
            settings.training,
            fingerprint,
            entry,
            _needs_replacing(workspace, entry),
        )
    return found


def _family(settings: Settings, name: str, op_type: str) -> tuple[FamilyFile | None, object]:
    """Gives a family's file if it has one, and what that adds to a fingerprint."""
    try:
        file = family_file(name, op_type, settings)
    except PipelineError as error:  # its own training will tell of it, and the others go on
        return None, str(error)
    return file, told_of(file)


def _needs_replacing(workspace: Workspace, entry: ModelState) -> bool:
    """Tells whether the champion is damaged, or today's rules would give another."""
    number = entry.champion
    if number is None or number == entry.retrained_instead_of:
        return False
    if damage_of(workspace, entry.key, number):
        return True
    version = read_version(workspace, entry.key, number)
    move = entry.last_move
    # An upgrade must not undo a rollback, or a person's choice.
    if version.rules == RULES or (move and (move.action == "rolled back" or move.by == "person")):
        return False
    later = (read_summary(workspace, drop.id) for drop in version.drops[1:])
    return (
        version.rules > 1
        or version.partial
        or len({drop.toolchain for drop in version.drops}) > 1
        or any(summary and summary.valid_rows < summary.rows for summary in later)
    )


def _in_order(key: str, results: dict[str, IngestResult]) -> list[DropRef]:
    drops = [
        DropRef(
            id=drop, name=r.name, time=r.time, toolchain=r.toolchain, valid_rows=r.valid_rows[key]
        )
        for drop, r in results.items()
        if r.time
    ]
    return sorted(drops, key=lambda drop: (drop.time, drop.name))


def _usable_drops(drops: list[DropRef]) -> list[DropRef]:
    """Keeps the drops to train on.

    Only a few failed validations in a row cause a training, and so another validation: on a broken
    device that would never end. The later ones wait for the next sweep, and `select` leaves their
    pairs out meanwhile.
    """
    swept = [count for count, drop in enumerate(drops, 1) if not drop.is_feedback]
    return drops[: max(swept, default=0) + _MOST_FEEDBACK]


@lru_cache(maxsize=16384)
def _kernels_in(workspace: Workspace, key: str, drop: str, content: str) -> frozenset[str]:
    """Gives the identities of the kernels in a drop's table. `content` keys the cache."""
    names = read_normalized(workspace, key, drop, ("kernel_name",)).rows["kernel_name"]
    return frozenset(parse_name(name).identity for name in names.dropna().unique())


@lru_cache(maxsize=16384)
def _has_wrong_results(workspace: Workspace, key: str, drop: str, content: str) -> bool:
    """Tells whether a drop's table reports a wrong result. `content` keys the cache."""
    errors = read_normalized(workspace, key, drop, ("error",)).rows["error"]
    return bool((kinds(errors) == WRONG_RESULT).any())


def training_set(workspace: Workspace, inputs: TrainingInputs) -> TrainingSet:
    """Gives today's training set, without its suspects, and with its anomalies noted."""
    lone_jump = workspace.settings.promotion.lone_jump

    def build() -> TrainingSet:
        data = gather(workspace, inputs.key, inputs.device, inputs.drops, inputs.retired)
        suspects = find_suspects(data, lone_jump, inputs.vouched)
        for drop in inputs.witnesses:
            own = gather(workspace, inputs.key, inputs.device, [drop], inputs.retired)
            if drop.id not in inputs.entry.quarantined and len(data.pairs):
                own = without_cleared(own, data)
            suspects |= suspects_by_results(own)
        data = without_suspects(data, suspects)
        if data.works.any():
            note_anomalies(data)
        return as_told(data, workspace.settings)

    name = digest(MERGING_VERSION, inputs.data_fingerprint, lone_jump, sorted(inputs.vouched))
    return stored_training_set(workspace, inputs.key, name, build)


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Inputs': ('kernel_pipeline.pipeline.inputs', 'TrainingInputs')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.inputs import TrainingInputs as Inputs  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
