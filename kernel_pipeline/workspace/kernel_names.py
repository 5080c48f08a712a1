"""Which kernel under `autotune` owns which model key, where several have one function name.

The first keeps the plain name, and each other gets a suffix. An edited kernel keeps its name, so
that its new timings replace its old ones. In doubt a kernel counts as another: that costs only
the plain name, since a model of other source code is of no use to it.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from pydantic import BaseModel

from kernel_pipeline.runtime.code_hash import (
    AUTOTUNE_FAMILY,
    KernelOrigin,
    NameClaim,
    claimed_name,
    code_hash_in,
    is_edit,
    newest_revision,
)
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey, safe_name
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.sidecar import read_sidecars
from kernel_pipeline.workspace.records import read_if_intact, write_record
from kernel_pipeline.workspace.workspace import Workspace


class NameClaims(BaseModel, defer_build=True):
    """The claims to one function name, dtype and device. Copies of a checkout share a name."""

    claims: list[NameClaim] = []


def drop_folder(workspace: Workspace, key: ModelKey) -> Path:
    return workspace.inbox / key.device / key.family / safe_name(key.op_type)


def claim_op_type(
    workspace: Workspace, keys: Sequence[ModelKey], origin: KernelOrigin, *, is_named: bool
) -> str:
    """Returns the kernel's name in model keys, and records its claim. Hold the lock `autotune`.

    `keys` have the plain name, one for each part that the device may be. A name that the user
    chose (`is_named`) is never changed.
    """
    path = _claims_path(workspace, str(keys[0]))
    claims = read_claims(workspace, str(keys[0]))
    op_type = keys[0].op_type if is_named else claimed_name(origin, claims)
    new_claim = NameClaim(op_type or _unclaimed(workspace, keys, origin, claims), origin)
    if new_claim not in claims:
        others = [claim for claim in claims if not _replaces(new_claim, claim)]
        write_record(path, NameClaims(claims=[*others, new_claim]))
    return new_claim.op_type


def read_claims(workspace: Workspace, key: str) -> list[NameClaim]:
    """Reads the claims to the name in a model key."""
    path = _claims_path(workspace, key)
    return (read_if_intact(NameClaims, path) or NameClaims()).claims if path.is_file() else []


def claimed_keys(workspace: Workspace) -> list[str]:
    return [path.stem for path in workspace.root.glob(f"autotune/*.{AUTOTUNE_FAMILY}.json")]


def _claims_path(workspace: Workspace, key: str) -> Path:
    return workspace.root / "autotune" / f"{key}.json"


def _replaces(claim: NameClaim, other: NameClaim) -> bool:
    is_moved = other.op_type == claim.op_type and not other.origin.exists()
    return is_moved or is_edit(other.origin, claim.origin)


def _unclaimed(
    workspace: Workspace, keys: Sequence[ModelKey], origin: KernelOrigin, claims: list[NameClaim]
) -> str:
    taken = {claim.op_type for claim in claims}
    plain = keys[0].op_type
    if plain not in taken:
        # Timings may be older than any claim, or come from another workspace.
        stored = (_stored_code_hashes(workspace, key) for key in keys)
        hashes = set(filter(None, chain.from_iterable(stored)))
        if not hashes or origin.code_hash in hashes:
            return plain
    identity = (origin.module, origin.qualname, origin.variant, origin.code_hash)
    names = (f"{plain}-{digest(identity, attempt)[:6]}" for attempt in count())
    return next(name for name in names if name not in taken)


def _stored_code_hashes(workspace: Workspace, key: ModelKey) -> list[str | None]:
    """Returns the code hashes of a key's served version, and of its newest drop."""
    hashes = []
    store = workspace.model(str(key))
    with suppress(PipelineError, OSError):
        if number := store.state().served_version:
            hashes.append(code_hash_in(newest_revision(store.version(number).toolchains)))
    for path in sorted(drop_folder(workspace, key).glob("*.csv"), reverse=True):
        with suppress(PipelineError):  # a person may have rewritten it
            sidecar = read_sidecars(path)
            if sidecar.dtype == key.dtype:
                return [*hashes, code_hash_in(sidecar.toolchain)]
    return hashes
