"""What each model should be trained on today. A sensor can afford to ask every few seconds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING

from kernel_pipeline.common.config import with_overrides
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
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.ledger import drops_in_order
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kernel_pipeline.timings.training_set import TrainingSet

# Raise this to have every model trained again. A better recipe alone is no cause: users' versions
# keep their picks until their data or settings change.
TRAINING_VERSION = 1
# For the same reason, a model that was trained under these earlier defaults is not stale.
_EARLIER_DEFAULTS = {"trees": 160, "max_depth": 8, "learning_rate": 0.12, "network_steps": 5000}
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
    under_earlier_defaults: TrainingSettings
    data_digest: str
    state: ModelState
    is_damaged: bool
    """The version in service is damaged, and none was trained in its place yet."""

    @property
    def inputs_digest(self) -> str:
        # Digested again, so that it never passes for one of the earlier defaults.
        return digest(self._digest_under(self.settings))

    def _digest_under(self, settings: TrainingSettings) -> str:
        # A setting at its default is left out, so that adding one makes no model stale.
        changed = settings.model_dump(exclude_defaults=True)
        return digest(TRAINING_VERSION, self.data_digest, changed)

    @property
    def stale(self) -> bool:
        current = self.inputs_digest, self._digest_under(self.under_earlier_defaults)
        is_new = self.state.trained_on not in current
        return is_new or self.is_damaged or self.state.needs_retraining

    def merge(self, workspace: Workspace, drops: Sequence[DropRef]) -> "TrainingSet":
        """Merges some of the model's drops, less the retired kernels."""
        from kernel_pipeline.workspace.training_sets import gather

        return gather(workspace, self.key, self.device, drops, self.retired)

    def mark_done(self, state: ModelState) -> None:
        """Records that these inputs need no more training."""
        state.trained_on = self.inputs_digest
        state.needs_retraining = False
        if self.is_damaged:
            state.retrained_instead_of = self.state.served_version


def all_inputs(workspace: Workspace) -> dict[str, TrainingInputs]:
    """Returns the inputs of each model key that has a valid row outside quarantine."""
    reader = _InputsReader(workspace)
    inputs = {key: reader.read(key) for key in reader.feeding}
    return {key: model_inputs for key, model_inputs in inputs.items() if model_inputs}


def inputs_of(workspace: Workspace, key: str) -> TrainingInputs | None:
    """Returns one model key's inputs, if it has a valid row outside quarantine."""
    reader = _InputsReader(workspace)
    return reader.read(key) if key in reader.feeding else None


class _InputsReader:
    """Reads once what all model keys share."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.settings = workspace.settings
        self.ledger = workspace.drops.ledger()
        self.feeding = self.ledger.feeding()
        self.catalog = Catalog.load(self.settings)
        self.retired = retired_kernels(workspace)
        self.family = cache(partial(_family, self.settings))  # many keys may share one file

    def read(self, key: str) -> TrainingInputs | None:
        results = self.feeding[key]
        model_key = self.ledger.keys[key]
        state = self.workspace.model(key).state()
        corrections = self.ledger.corrections(state.quarantined)
        left_out_ids = {*corrections, *state.quarantined}
        all_drops = drops_in_order(key, results)
        drops = _usable_drops([drop for drop in all_drops if drop.id not in left_out_ids])
        device = self.catalog.find(model_key.device)
        if device is None or not any(drop.valid_rows for drop in drops):
            return None

        def kernels_in(some_drops: Iterable[DropRef]) -> frozenset[str]:
            tables = ((drop.id, results[drop.id].tables_digest) for drop in some_drops)
            return frozenset().union(
                *(_kernels_in(self.workspace, key, *table) for table in tables)
            )

        measured = kernels_in(drops if self.retired else ())
        retired = {name for name in self.retired if parse_name(name).identity in measured}
        family_file, hints = self.family(model_key.family, model_key.op_type)
        if family_file:
            swept = kernels_in(drop for drop in drops if revision_in(drop.toolchain))
            retired.update(removed_kernels(family_file, swept))

        witnesses = []
        corrected: dict[str, list[DropRef]] = {}
        for drop in (drop for drop in all_drops if drop.id in left_out_ids):
            if _has_wrong_results(self.workspace, key, drop.id, results[drop.id].tables_digest):
                witnesses.append(drop)
            if drop.id not in state.quarantined:
                corrected.setdefault(corrections[drop.id], []).append(drop)

        ids = [drop.id for drop in drops]
        tables = [results[drop_id].tables_digest for drop_id in ids]
        extras = filter(None, [hints, [drop.id for drop in witnesses]])
        return TrainingInputs(
            key=model_key,
            device=device,
            drops=drops,
            retired=sorted(retired),
            witnesses=witnesses,
            corrected=corrected,
            vouched=kernels_in(drop for drop in drops if drop.id in state.released),
            undated=frozenset(drop_id for drop_id in ids if not results[drop_id].is_dated),
            settings=self.settings.training,
            under_earlier_defaults=with_overrides(
                self.settings.training.model_copy(update=_EARLIER_DEFAULTS),
                "training",
                self.settings.overrides,
            ),
            data_digest=digest(ids, tables, sorted(retired), device.figures(), *extras),
            state=state,
            is_damaged=_is_damaged(self.workspace, state),
        )


def _family(settings: Settings, name: str, op_type: str) -> tuple[FamilyFile | None, object]:
    """Returns a family's file if it has one, and what that adds to the inputs digest."""
    try:
        file = family_file(name, op_type, settings)
    except PipelineError as error:  # its own training reports it, and the others go on
        return None, str(error)
    return file, hints_of(file)


def _is_damaged(workspace: Workspace, state: ModelState) -> bool:
    number = state.served_version
    if number is None or number == state.retrained_instead_of:
        return False
    return bool(workspace.model(state.key).damage(number))


def _usable_drops(drops: list[DropRef]) -> list[DropRef]:
    """Keeps the drops to train on.

    Only a few failed validations in a row cause a training, and so another validation: on a broken
    device that would never end. The later ones wait for the next sweep, and `select` leaves their
    pairs out meanwhile.
    """
    swept = [count for count, drop in enumerate(drops, 1) if not drop.is_feedback]
    return drops[: max(swept, default=0) + _MOST_FEEDBACK]


@lru_cache(maxsize=16384)
def _kernels_in(workspace: Workspace, key: str, drop: str, tables_digest: str) -> frozenset[str]:
    """Returns the identities of the kernels in a drop's table. `tables_digest` keys the cache."""
    names = workspace.drops.read_table(key, drop, ("kernel_name",)).rows["kernel_name"]
    return frozenset(parse_name(name).identity for name in names.dropna().unique())


@lru_cache(maxsize=16384)
def _has_wrong_results(workspace: Workspace, key: str, drop: str, tables_digest: str) -> bool:
    """Whether a drop's table reports a wrong result. `tables_digest` keys the cache."""
    from kernel_pipeline.timings.faults import WRONG_RESULT, kinds

    errors = workspace.drops.read_table(key, drop, ("error",)).rows["error"]
    return bool((kinds(errors) == WRONG_RESULT).any())


def training_set(workspace: Workspace, inputs: TrainingInputs) -> "TrainingSet":
    """Returns today's training set, without its suspects, and with its anomalies noted."""
    from kernel_pipeline.timings.suspects import (
        find_suspects,
        note_anomalies,
        suspects_by_results,
        without_cleared,
        without_suspects,
    )
    from kernel_pipeline.workspace.training_sets import stored_training_set

    lone_jump = workspace.settings.promotion.lone_jump

    def build() -> "TrainingSet":
        data = inputs.merge(workspace, inputs.drops)
        suspects = find_suspects(data, lone_jump, inputs.vouched)
        for drop in inputs.witnesses:
            witness = inputs.merge(workspace, [drop])
            if drop.id not in inputs.state.quarantined and len(data.pairs):
                witness = without_cleared(witness, data)
            suspects |= suspects_by_results(witness)
        data = without_suspects(data, suspects)
        if data.works.any():
            note_anomalies(data)
        return with_family_hints(data, workspace.settings)

    depends_on = [inputs.data_digest, lone_jump, sorted(inputs.vouched)]
    return stored_training_set(workspace, inputs.key, depends_on, build)
