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

from kernel_pipeline.runtime.code_hash import KernelOrigin, code_hash_in, newest_revision
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey, safe_name
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.sidecar import read_sidecars
from kernel_pipeline.workspace.records import read_if_intact, write_record
from kernel_pipeline.workspace.workspace import Workspace

_LOCK_SECONDS = 30


class NameClaim(BaseModel):
    op_type: str
    origin: KernelOrigin


class NameClaims(BaseModel):
    """The claims to one function name, dtype and device. Copies of a checkout share a name."""

    claims: list[NameClaim] = []


def drop_folder(workspace: Workspace, key: ModelKey) -> Path:
    # Not under `root`: a drop in an overlay would be lost with it.
    return workspace.location / "inbox" / key.device / key.family / safe_name(key.op_type)


def claim_op_type(
    workspace: Workspace, keys: Sequence[ModelKey], origin: KernelOrigin, *, is_named: bool
) -> str:
    """Returns the kernel's name in model keys, and records its claim to it.

    `keys` have the plain name, one for each part that the device may be. A name that the user
    chose (`is_named`) is never changed.
    """
    path = workspace.root / "autotune" / f"{keys[0]}.json"

    def decide() -> tuple[NameClaim, list[NameClaim]]:
        claims = (read_if_intact(NameClaims, path) or NameClaims()).claims if path.is_file() else []
        op_type = keys[0].op_type if is_named else _claimed(origin, claims)
        if not op_type:
            op_type = _unclaimed(workspace, keys, origin, claims)
        return NameClaim(op_type=op_type, origin=origin), claims

    new_claim, claims = decide()
    if new_claim not in claims:
        # A workspace that is read-only serves all the same.
        with (
            suppress(OSError, PipelineError),
            Workspace.open(workspace.location).lock("autotune").acquire(_LOCK_SECONDS),
        ):
            new_claim, claims = decide()
            others = [claim for claim in claims if not _replaces(new_claim, claim)]
            write_record(path, NameClaims(claims=[*others, new_claim]))
    return new_claim.op_type


def _claimed(origin: KernelOrigin, claims: list[NameClaim]) -> str | None:
    """Finds the name that this kernel had before, wherever it lay and whatever its code was."""
    same_code = [
        claim
        for claim in claims
        if (claim.origin.code_hash, claim.origin.variant) == (origin.code_hash, origin.variant)
    ]
    place = (origin.module, origin.qualname)
    if earlier := (
        [claim for claim in same_code if claim.origin == origin]
        or [claim for claim in same_code if (claim.origin.module, claim.origin.qualname) == place]
        or [claim for claim in same_code if not claim.origin.exists()]
    ):
        return earlier[0].op_type
    for claim in claims:
        if _is_edit(claim.origin, origin):
            # A copy that was not edited goes on using the old timings.
            copies = (
                other for other in claims if other.op_type == claim.op_type and other != claim
            )
            if not any(other.origin.exists() for other in copies):
                return claim.op_type
    return None


def _is_edit(old: KernelOrigin, new: KernelOrigin) -> bool:
    """Returns whether the function or a callee was edited, and not defined a second time."""
    is_in_place = (old.file, old.qualname, old.variant) == (new.file, new.qualname, new.variant)
    return is_in_place and (old.code == new.code or not old.exists())


def _replaces(claim: NameClaim, other: NameClaim) -> bool:
    is_moved = other.op_type == claim.op_type and not other.origin.exists()
    return is_moved or _is_edit(other.origin, claim.origin)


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
