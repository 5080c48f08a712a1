"""What `exec` and `patch_triton` ask for. It reaches child processes through the environment."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from .startup.sitecustomize import FOLDER

_VARIABLE = "KERNEL_PIPELINE_TRITON"


@dataclass(frozen=True)
class Options:
    workspace: str | None = None
    served: str | None = None
    """The path of the file of `ServedModels`, if there are any."""
    frozen: bool = False
    by_size: bool = False
    cores: int | None = None

    @classmethod
    def of_process(cls) -> "Options":
        return cls(**json.loads(os.environ.get(_VARIABLE) or "{}"))

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables that switch every Python process which inherits them."""
        paths = environment.get("PYTHONPATH")
        others = [path for path in paths.split(os.pathsep) if path != str(FOLDER)] if paths else []
        return {
            _VARIABLE: json.dumps(asdict(self)),
            "PYTHONPATH": os.pathsep.join([str(FOLDER), *others]),
        }
