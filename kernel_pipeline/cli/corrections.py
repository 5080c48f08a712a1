"""What `run` says and does where the inbox already has a file of the same name."""

from pathlib import Path

from kernel_pipeline.cli.terminal import tell, warn
from kernel_pipeline.common.text import as_one_line
from kernel_pipeline.pipeline.replacing import namesakes, replace
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.store.workspace import Workspace


def warn_of_namesakes(workspace: Workspace, added: list[Path]) -> None:
    for path, earlier in namesakes(workspace, added).items():
        warn(
            as_one_line(
                f"kept the earlier {path.name}, at {some_of(earlier)}, so both count. If this one"
                " corrects it, run the command again with --replace"
            )
        )


def replace_namesakes(workspace: Workspace, added: list[Path], originals: list[Path]) -> list[Path]:
    """Replace the earlier files with those added, once ingested, and give where these lie now."""
    places: dict[Path, Path] = {}
    for path, earlier in namesakes(workspace, added).items():
        # Another file of this call may have moved into an earlier one's place.
        left = [each for each in earlier if each not in places.values()]
        done = replace(workspace, path, left, originals)
        places[path] = done.path
        for name, copy in done.removed.items():
            tell(f"replaced the earlier {name}; {copy} keeps a copy")
        for name, why in done.kept.items():
            warn(f"kept the earlier {name}: {why}")
    return [places.get(path, path) for path in added]
