"""What each model should be trained on today. A sensor can afford to ask every few seconds."""

from dataclasses import dataclass
from functools import lru_cache

from kernel_pipeline.files import digest
from kernel_pipeline.hardware.devices import Catalog, Device
from kernel_pipeline.kernels.key import ModelKey
from kernel_pipeline.kernels.names import parse_name
from kernel_pipeline.settings import TrainingSettings
from kernel_pipeline.store.ledger import read_ledger
from kernel_pipeline.store.normalized import read_normalized
from kernel_pipeline.store.retired import retired_kernels
from kernel_pipeline.store.service import Service, all_services
from kernel_pipeline.store.versions import FedBy
from kernel_pipeline.store.workspace import Workspace

# Raise this when the same data would give another model: every model is then trained again.
RECIPE = 1


@dataclass(frozen=True)
class Inputs:
    key: ModelKey
    device: Device
    drops: list[FedBy]
    """Oldest first, without those in quarantine."""
    retired: list[str]
    settings: TrainingSettings
    data_fingerprint: str
    service: Service

    @property
    def fingerprint(self) -> str:
        return digest(RECIPE, self.data_fingerprint, self.settings.model_dump())

    @property
    def stale(self) -> bool:
        return self.fingerprint != self.service.trained_on


def all_inputs(workspace: Workspace) -> dict[str, Inputs]:
    """For each model key that has a valid row outside quarantine."""
    ledger, services, settings = read_ledger(workspace), all_services(workspace), workspace.settings
    catalog, retired, found = Catalog.load(settings), retired_kernels(workspace), {}
    for key, outcomes in ledger.feeding().items():
        service = services.get(key) or Service(key=key)
        drops = [
            FedBy(
                id=drop,
                name=o.name,
                time=o.time,
                toolchain=o.toolchain,
                valid_rows=o.valid_rows[key],
            )
            for drop, o in outcomes.items()
            if drop not in service.quarantined and o.time
        ]
        drops.sort(key=lambda drop: (drop.time, drop.name))
        device = catalog.find(ledger.keys[key].device)
        if device is None or not any(drop.valid_rows for drop in drops):
            continue
        contents = [outcomes[drop.id].content for drop in drops]
        own = (
            [_kernels_in(workspace, key, d.id, c) for d, c in zip(drops, contents, strict=True)]
            if retired
            else []
        )
        withdrawn = sorted(
            name for name in retired if any(parse_name(name).identity in kernels for kernels in own)
        )
        fingerprint = digest([drop.id for drop in drops], contents, withdrawn, device.model_dump())
        found[key] = Inputs(
            ledger.keys[key], device, drops, withdrawn, settings.training, fingerprint, service
        )
    return found


def stale_keys(workspace: Workspace) -> list[str]:
    return [key for key, inputs in all_inputs(workspace).items() if inputs.stale]


@lru_cache(maxsize=16384)
def _kernels_in(workspace: Workspace, key: str, drop: str, content: str) -> frozenset[str]:
    """Give the identities of the kernels in a drop's table. `content` keys the cache."""
    names = read_normalized(workspace, key, drop, ("kernel_name",)).rows["kernel_name"]
    return frozenset(parse_name(name).identity for name in names.dropna().unique())
