"""A CK checkout: what it needs, and what its builds depend on."""

import hashlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from kernel_pipeline.common.settings import CkSettings

WORKERS = {
    "gemm_universal": "tile_engine/ops/gemm/run_one_gemm_kernel.py",
    "batched_gemm": "tile_engine/ops/gemm/run_one_batched_gemm_kernel.py",
    "grouped_conv": "tile_engine/ops/grouped_conv/run_one_grouped_conv_kernel.py",
}
MODULES = {
    "gemm_universal": "gemm_utils",
    "batched_gemm": "batched_gemm_utils",
    "grouped_conv": "grouped_conv_utils",
}
BUDGET_VARIABLE = "CK_TILE_STREAMK_BUDGET_PCT"
_LIBRARY = "dispatcher/build/libck_tile_dispatcher.a"
_GEMM_SCRIPTS = "tile_engine/ops/gemm/*.py"
_RUNTIME = "libamdhip64.so"
_SOURCES = (
    "dispatcher/python",
    "dispatcher/codegen",
    "dispatcher/bindings",
    "dispatcher/include",
    "include/ck_tile",
)


@dataclass(frozen=True)
class Checkout:
    settings: CkSettings

    @property
    def root(self) -> Path:
        return Path(self.settings.checkout or "").expanduser().resolve()

    @property
    def python(self) -> str:
        return self.settings.python or sys.executable

    @property
    def import_path(self) -> list[str]:
        return [str(self.root / "dispatcher" / name) for name in ("python", "codegen")]

    @property
    def environment(self) -> dict[str, str]:
        """Returns what CK's workers need: one loads the HIP runtime by its bare name."""
        rocm = Path(os.environ.get("ROCM_PATH") or "/opt/rocm")
        folders = [os.environ.get("LD_LIBRARY_PATH"), str(rocm / "lib")]
        return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}

    @property
    def takes_budget(self) -> bool:
        """Returns whether it knows a Stream-K budget. An older one would time the full budget."""
        scripts = (*self.root.glob("dispatcher/python/*.py"), *self.root.glob(_GEMM_SCRIPTS))
        return any(BUDGET_VARIABLE.encode() in path.read_bytes() for path in scripts)

    def lock(self) -> FileLock:
        """Returns the lock on building: CK clears its work folders on each call."""
        path = self.root / "dispatcher" / "build" / ".kernel-pipeline.lock"
        return FileLock(path, mode=0o666, fallback_to_soft=False)

    def missing(self, op_type: str | None) -> list[str]:
        """Returns what stops a build of one op, or else all that any build or run would lack."""
        if not self.settings.checkout:
            return [
                "no CK checkout is named: set `checkout` in the workspace's assets_config/ck.yaml"
            ]
        if not (self.root / "dispatcher" / "python").is_dir():
            return [
                f"{self.root} has no dispatcher/python: set `checkout` to CK's root (in"
                " rocm-libraries, projects/composablekernel)"
            ]
        build = self.root / "dispatcher" / "build"
        missing = []
        if not self.compiler:
            missing.append(
                f"{self.settings.hipcc} does not run, and CK builds with no other compiler: install"
                " ROCm there"
            )
        if op_type != "batched_gemm" and not (self.root / _LIBRARY).is_file():
            missing.append(
                f"{_LIBRARY} is not built: run `cmake -S dispatcher -B dispatcher/build` and `cmake"
                f" --build dispatcher/build --target ck_tile_dispatcher` in {self.root}"
            )
        elif not os.access(build if build.exists() else build.parent, os.W_OK):
            missing.append(f"{build} is not writable, and CK builds there: change its permissions")
        if not self._can("import numpy"):
            missing.append(
                f"{self.python} cannot import numpy: install it there, or set `python` in ck.yaml"
            )
        for op in [op_type] if op_type else WORKERS:
            needed = (f"dispatcher/python/{MODULES[op]}.py", WORKERS[op])
            if absent := " and ".join(p for p in needed if not (self.root / p).is_file()):
                missing.append(f"the checkout is too old for {op}, as it lacks {absent}: update it")
        return missing if op_type else [*missing, *self._missing_to_run()]

    def _missing_to_run(self) -> list[str]:
        """Returns what only some runs need. It must not stop the others, or a build."""
        missing = []
        if self._imports_ml_dtypes() and not self._can("import ml_dtypes"):
            missing.append(
                f"{self.python} cannot import ml_dtypes, which this checkout may need for fp8 and"
                " bf8 on gfx950: install it there"
            )
        # With no compiler, the advice to install ROCm is already given.
        if self.compiler and not self._can(f"import ctypes; ctypes.CDLL({_RUNTIME!r})"):
            missing.append(
                f"{self.python} cannot load {_RUNTIME}, which CK needs to run a convolution: set"
                " ROCM_PATH, or add the library's folder to LD_LIBRARY_PATH"
            )
        return missing

    def _imports_ml_dtypes(self) -> bool:
        path = self.root / "dispatcher" / "python" / f"{MODULES['gemm_universal']}.py"
        text = path.read_text(errors="replace") if path.is_file() else ""
        return bool(re.search(r"^\s*(import|from) ml_dtypes\b", text, re.MULTILINE))

    def _can(self, code: str) -> bool:
        """Returns whether CK's Python runs this code."""
        command = (self.python, "-c", f"{code}; print('yes')")
        return _output(*command, environment=self.environment).endswith("yes")

    @cached_property
    def compiler(self) -> str:
        return _output(self.settings.hipcc, "--version")

    @cached_property
    def revision(self) -> str:
        commit = _output("git", "-C", str(self.root), "rev-parse", "--short=10", "HEAD")
        return commit or self.sources[:10]

    @cached_property
    def sources(self) -> str:
        """Hashes all that goes into a build, since a commit says nothing of local edits."""
        hasher = hashlib.sha256()
        files = [path for folder in _SOURCES for path in sorted((self.root / folder).rglob("*"))]
        for path in (*files, self.root / _LIBRARY):
            if path.is_file() and "__pycache__" not in path.parts:
                hasher.update(str(path.relative_to(self.root)).encode() + path.read_bytes())
        return hasher.hexdigest()


def _output(*command: str, environment: dict[str, str] | None = None) -> str:
    """Returns what a command prints, or nothing if it fails."""
    env = os.environ | (environment or {})
    try:
        process = subprocess.run(
            command, capture_output=True, timeout=60, errors="replace", env=env
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return process.stdout.strip() if process.returncode == 0 else ""
