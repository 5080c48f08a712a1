"""Which kernel under `autotune` owns which model key, where several have one function name.

The first keeps the plain name, and each other gets a suffix. An edited kernel keeps its name, so
that its new timings replace its old ones. In doubt a kernel counts as another: that costs only
the plain name, since a model of other source code is of no use to it.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from kernel_pipeline.runtime.code_hash import KernelOrigin, code_hash_in, newest_revision
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey, safe_name
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.records import sound_record, write_record
from kernel_pipeline.workspace.registry import read_entry
from kernel_pipeline.workspace.versions import read_version
from kernel_pipeline.workspace.workspace import Workspace

_LOCK_SECONDS = 30


class Claim(BaseModel):
    op_type: str
    origin: KernelOrigin


class Claims(BaseModel):
    """Those of one function name, dtype and device. Copies of a checkout share an `op_type`."""

    claims: list[Claim] = []


def drop_folder(workspace: Workspace, key: ModelKey) -> Path:
    return workspace.inbox / key.device / key.family / safe_name(key.op_type)


def own_op_type(
    workspace: Workspace, keys: Sequence[ModelKey], origin: KernelOrigin, *, is_named: bool
) -> str:
    """Gives the kernel's name in model keys, and records its claim to it.

    `keys` have the plain name, one for each part that the device may be. A name that the user
    chose (`is_named`) is never changed.
    """
    path = workspace.root / "autotune" / f"{keys[0]}.json"

    def decide() -> tuple[Claim, list[Claim]]:
        claims = (sound_record(Claims, path) or Claims()).claims if path.is_file() else []
        op_type = keys[0].op_type if is_named else _claimed(origin, claims)
        op_type = op_type or _unclaimed(workspace, keys, origin, claims)
        return Claim(op_type=op_type, origin=origin), claims

    own, claims = decide()
    if own not in claims:
        # A workspace that is read-only serves all the same.
        with (
            suppress(OSError, PipelineError),
            Workspace.open(workspace.root).lock("autotune").acquire(_LOCK_SECONDS),
        ):
            own, claims = decide()
            kept = [claim for claim in claims if not _replaces(own, claim)]
            write_record(path, Claims(claims=[*kept, own]))
    return own.op_type


def _claimed(origin: KernelOrigin, claims: list[Claim]) -> str | None:
    """Finds the name that this kernel had before, wherever it lay and whatever its code was."""
    same_code = [
        claim
        for claim in claims
        if (claim.origin.stamp, claim.origin.variant) == (origin.stamp, origin.variant)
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
            copies = (each for each in claims if each.op_type == claim.op_type and each != claim)
            if not any(each.origin.exists() for each in copies):
                return claim.op_type
    return None


def _is_edit(old: KernelOrigin, new: KernelOrigin) -> bool:
    """Tells an edit, of the function or of what it calls, from a second definition in its file."""
    is_in_place = (old.file, old.qualname, old.variant) == (new.file, new.qualname, new.variant)
    return is_in_place and (old.code == new.code or not old.exists())


def _replaces(own: Claim, other: Claim) -> bool:
    is_moved = other.op_type == own.op_type and not other.origin.exists()
    return is_moved or _is_edit(other.origin, own.origin)


def _unclaimed(
    workspace: Workspace, keys: Sequence[ModelKey], origin: KernelOrigin, claims: list[Claim]
) -> str:
    taken = {claim.op_type for claim in claims}
    plain = keys[0].op_type
    if plain not in taken:
        # Timings may be older than any claim, or come from another workspace.
        stamps = {stamp for key in keys for stamp in _stored_stamps(workspace, key) if stamp}
        if not stamps or origin.stamp in stamps:
            return plain
    identity = (origin.module, origin.qualname, origin.variant, origin.stamp)
    names = (f"{plain}-{digest(identity, attempt)[:6]}" for attempt in count())
    return next(name for name in names if name not in taken)


def _stored_stamps(workspace: Workspace, key: ModelKey) -> list[str | None]:
    """Gives the source stamps of a key's version in service, and of its newest drop."""
    stamps = []
    with suppress(PipelineError, OSError):
        if number := read_entry(workspace, str(key)).champion:
            toolchains = read_version(workspace, str(key), number).toolchains
            stamps.append(code_hash_in(newest_revision(toolchains)))
    for path in sorted(drop_folder(workspace, key).glob("*.csv.source.yaml"), reverse=True):
        with suppress(OSError, ValueError):  # a person may have rewritten it
            sidecar = json.loads(path.read_bytes())
            if sidecar.get("dtype") == key.dtype:
                return [*stamps, code_hash_in(sidecar.get("toolchain"))]
    return stamps
