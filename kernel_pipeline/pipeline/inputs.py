"""What each model should be trained on today. A sensor can afford to ask every few seconds."""

from dataclasses import dataclass
from functools import cache, lru_cache, partial

from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.settings import Settings, TrainingSettings
from kernel_pipeline.measure.families.user.file import FamilyFile
from kernel_pipeline.pipeline.family_hints import (
    family_file,
    hints_of,
    removed_kernels,
    with_family_hints,
)
from kernel_pipeline.runtime.code_hash import revision_in
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.faults import WRONG_RESULT, kinds
from kernel_pipeline.timings.suspects import (
    find_suspects,
    note_anomalies,
    suspects_by_results,
    without_cleared,
    without_suspects,
)
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.ledger import IngestResult
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.training_sets import gather, stored_training_set
from kernel_pipeline.workspace.workspace import Workspace

# Raise this to have every model trained again. A better recipe alone is no cause: users' versions
# keep their picks until their data or settings change.
TRAINING_VERSION = 1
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
    is_damaged: bool
    """The version in service is damaged, and none was trained in its place yet."""

    @property
    def fingerprint(self) -> str:
        # A setting at its default is left out, so that adding one makes no model stale.
        settings = self.settings.model_dump(exclude_defaults=True)
        return digest(TRAINING_VERSION, self.data_fingerprint, settings)

    @property
    def stale(self) -> bool:
        is_new = self.fingerprint != self.entry.trained_on
        return is_new or self.is_damaged or self.entry.needs_retraining

    def mark_done(self, entry: ModelState) -> None:
        """Records that these inputs need no more training."""
        entry.trained_on = self.fingerprint
        entry.needs_retraining = False
        if self.is_damaged:
            entry.retrained_instead_of = self.entry.champion


def all_inputs(workspace: Workspace) -> dict[str, TrainingInputs]:
    """Gives the inputs of each model key that has a valid row outside quarantine."""
    drop_index = workspace.drops.ledger()
    registry = workspace.model_states()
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
        contents = [results[drop.id].tables_digest for drop in drops]
        measured = (
            _kernels_in(workspace, key, drop.id, results[drop.id].tables_digest) for drop in drops
        )
        identities = frozenset[str]().union(*measured) if retired else frozenset()
        withdrawn = sorted(name for name in retired if parse_name(name).identity in identities)
        file, told = family_of(drop_index.keys[key].family, drop_index.keys[key].op_type)
        if file:
            swept = (drop.id for drop in drops if revision_in(drop.toolchain))
            names = (
                _kernels_in(workspace, key, drop, results[drop].tables_digest) for drop in swept
            )
            withdrawn = sorted({*withdrawn, *removed_kernels(file, frozenset[str]().union(*names))})
        ids = [drop.id for drop in drops]
        held = [drop for drop in every if drop.id in left_out]
        witnesses = [
            d for d in held if _has_wrong_results(workspace, key, d.id, results[d.id].tables_digest)
        ]
        corrected: dict[str, list[DropRef]] = {}
        for earlier in (drop for drop in held if drop.id not in entry.quarantined):
            corrected.setdefault(corrections[earlier.id], []).append(earlier)
        released = [drop for drop in ids if drop in entry.released]
        vouched = (
            _kernels_in(workspace, key, drop, results[drop].tables_digest) for drop in released
        )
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
            _is_damaged(workspace, entry),
        )
    return found


def _family(settings: Settings, name: str, op_type: str) -> tuple[FamilyFile | None, object]:
    """Gives a family's file if it has one, and what that adds to a fingerprint."""
    try:
        file = family_file(name, op_type, settings)
    except PipelineError as error:  # its own training will tell of it, and the others go on
        return None, str(error)
    return file, hints_of(file)


def _is_damaged(workspace: Workspace, state: ModelState) -> bool:
    number = state.served_version
    if number is None or number == state.retrained_instead_of:
        return False
    return bool(workspace.model(state.key).damage(number))


def _in_order(key: str, results: dict[str, IngestResult]) -> list[DropRef]:
    drops = [
        DropRef(
            id=drop,
            name=r.name,
            time=r.time,
            toolchain=r.toolchain,
            valid_rows=r.valid_rows[key],
            is_feedback=r.written_by == "validation" and not r.valid_rows[key],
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
    names = workspace.drops.read_table(key, drop, ("kernel_name",)).rows["kernel_name"]
    return frozenset(parse_name(name).identity for name in names.dropna().unique())


@lru_cache(maxsize=16384)
def _has_wrong_results(workspace: Workspace, key: str, drop: str, content: str) -> bool:
    """Tells whether a drop's table reports a wrong result. `content` keys the cache."""
    errors = workspace.drops.read_table(key, drop, ("error",)).rows["error"]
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
        return with_family_hints(data, workspace.settings)

    depends_on = [inputs.data_fingerprint, lone_jump, sorted(inputs.vouched)]
    return stored_training_set(workspace, inputs.key, depends_on, build)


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
