"""A folder of exported tile_engine configurations, which may hold a user's files too."""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from kernel_pipeline.common.streams import read_json
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.files import atomic, remove_abandoned_drafts
from kernel_pipeline.runtime.model_key import safe_name
from kernel_pipeline.runtime.names.ck.tile import dispatcher_name

_KERNEL = "_kernel"
_LONGEST_STEM = 200
_LARGEST_BYTES = 2**16


def write_folder(folder: Path, by_kernel: Mapping[str, Mapping[str, Any]]) -> list[Path]:
    """Writes one file a kernel, in place of an earlier export's. Returns the files that it removed.

    No file changes until all are drafted, so a full disk leaves the earlier export intact.
    """
    if folder.exists() and not folder.is_dir():
        raise PipelineError(f"{folder} is not a folder")
    remove_abandoned_drafts(folder)
    earlier = exported_kernels(folder)
    targets = {folder / _file_name(kernel): kernel for kernel in by_kernel}
    if taken := [path for path in targets if path.exists() and path not in earlier]:
        raise PipelineError(f"no export wrote {some_of(taken, 3)}: move it, or name another folder")
    with ExitStack() as drafts:
        for path, kernel in targets.items():
            text = json.dumps({_KERNEL: kernel, **by_kernel[kernel]}, indent=1) + "\n"
            drafts.enter_context(atomic(path)).write_text(text, encoding="utf-8")
    stale = [path for path in earlier if path not in targets]
    for path in stale:
        path.unlink(missing_ok=True)
    return stale


def exported_kernels(folder: Path) -> dict[Path, str]:
    """Returns the kernel of each file that an export wrote. A renamed copy is the user's."""
    names = {path: _kernel_in(path) for path in sorted(folder.glob("*.json"))}
    return {path: name for path, name in names.items() if name and path.name == _file_name(name)}


def _file_name(kernel: str) -> str:
    return f"{safe_name(dispatcher_name(kernel), _LONGEST_STEM)}.json"


def _kernel_in(path: Path) -> str | None:
    with suppress(OSError, PipelineError):
        if path.is_file() and path.stat().st_size <= _LARGEST_BYTES:
            content = read_json(path)
            if isinstance(content, dict) and isinstance(content.get(_KERNEL), str):
                return content[_KERNEL]
    return None
