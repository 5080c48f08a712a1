"""A stand-in for CK's three *_utils modules. It keeps their documented contract, traps included.

A "library" is a JSON file of its configuration. Each call is logged to calls.log.
"""

import json
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path

BUILD = Path(__file__).parents[1] / "build"
print("a banner at import")


@dataclass
class _Shape:
    tile_m: int = 128
    tile_n: int = 128
    tile_k: int = 32
    wave_m: int = 2
    wave_n: int = 2
    wave_k: int = 1
    warp_tile_m: int = 32
    warp_tile_n: int = 32
    warp_tile_k: int = 16
    pipeline: str = "compv4"
    scheduler: str = "intrawave"
    epilogue: str = "cshuffle"

    def triples(self):
        return [
            "x".join(str(getattr(self, f"{p}_{a}")) for a in "mnk")
            for p in ("tile", "wave", "warp_tile")
        ]


@dataclass
class GemmKernelConfig(_Shape):
    """The configuration of a revision with no vector widths."""

    dtype_a: str = "fp16"
    dtype_b: str = "fp16"
    dtype_c: str = "fp16"
    dtype_acc: str = "fp32"
    layout_a: str = "row"
    layout_b: str = "col"
    layout_c: str = "row"
    pad_m: bool = True
    pad_n: bool = True
    pad_k: bool = True
    persistent: bool = False
    gfx_arch: str | None = None
    variant: str = "standard"

    @property
    def name(self):
        layout = self.layout_a[0] + self.layout_b[0] + self.layout_c[0]
        flags = map(str, (self.pad_m, self.pad_n, self.pad_k, self.persistent))
        parts = [
            self.dtype_a,
            layout,
            self.pipeline,
            self.epilogue,
            self.scheduler,
            *flags,
            *self.triples(),
        ]
        if self.variant == "batched":
            parts.append("batched")
        if self.variant == "stream_k":
            parts.append("streamk")
        return "_".join(["gemm", *parts])

    @property
    def library(self):
        return f"lib{self.name}.so"


@dataclass
class BatchedGemmKernelConfig(GemmKernelConfig):
    variant: str = "batched"


@dataclass
class GroupedConvKernelConfig(_Shape):
    variant: str = "forward"
    ndim_spatial: int = 2
    dtype: str = "fp16"
    arch: str = "gfx942"
    num_groups_to_merge: int = 1
    double_smem_buffer: bool = False
    split_image: bool = False
    two_stage: bool = False

    def __post_init__(self):
        if self.variant != "forward" and self.pipeline not in ("compv3", "mem"):
            self.pipeline = "compv3"

    def _end(self):
        suffixes = {
            f"_gm{self.num_groups_to_merge}": self.num_groups_to_merge > 1,
            "_dsb": self.double_smem_buffer,
            "_si": self.split_image,
            "_2stage": self.two_stage,
        }
        options = "".join(suffix for suffix, is_set in suffixes.items() if is_set)
        return f"{self.pipeline}_{self.scheduler}{options}"

    @property
    def name(self):
        return f"grouped_conv_{self.variant}_{self.dtype}_{self.ndim_spatial}d_{self.triples()[0]}_{self._end()}"

    @property
    def library(self):
        if self.pipeline == "compv3":
            self.scheduler = "intrawave"
        if self.arch != "gfx950" and self.wave_m * self.wave_n > 4:
            self.wave_m = self.wave_n = 1
        return f"libdispatcher_conv_{self.variant}_{self.ndim_spatial}d_{self.dtype}_{'_'.join(self.triples())}_{self._end()}.so"


def setup_multiple_gemm_dispatchers(
    configs, verbose=True, max_workers=None, build_timeout=None, errors=None
):
    paths, reasons = _build(configs, build_timeout or 300)
    for name, reason in reasons.items():
        print(f"  FAIL compile [0] {name}: {reason}")
    if errors is not None:
        errors.update(reasons)
    return paths


def setup_multiple_batched_gemm_dispatchers(configs, verbose=True, max_workers=None):
    return setup_multiple_gemm_dispatchers(configs)


def setup_multiple_grouped_conv_dispatchers(configs, verbose=True, max_workers=None):
    """Two of its failures name no kernel, and each of those counts the kernels in its own way."""
    for index, config in enumerate(configs):
        if config.pipeline == "invalid":
            print(f"  FAIL [{index}] config remains invalid after auto-correct")
    valid = [config for config in configs if config.pipeline != "invalid"]
    print(f"Generating {len(valid)} grouped-conv kernels")
    for index, config in enumerate(valid):
        if config.pipeline == "unknown":
            print(f"  FAIL [{index}] codegen: Traceback:\n  a frame\nKeyError: 'unknown'")
    paths, reasons = _build(configs, 300)
    for name, reason in reversed(reasons.items()):
        print(f"  FAIL {name}", *reason.splitlines(), sep="\n    ")
    return paths


def _build(configs, seconds):
    """Returns the libraries, and by name why a kernel did not compile. Its pipeline chooses that."""
    working = BUILD / "generated_kernels"
    working.mkdir()  # fails if another build is under way
    with (BUILD / "calls.log").open("a") as log:
        print(len(configs), file=log)
    time.sleep(float(os.environ.get("STAND_IN_BUILD_SECONDS", 0)))
    paths = []
    reasons = {}
    for config in configs:
        path = BUILD / config.library
        if config.pipeline == "broken":
            reasons[config.name] = (
                f"Compile failed (rc=1):\nIn file included from {working}/kernel.hpp:1:\n"
                f"{working}/pipeline.hpp:7:1: error: no such pipeline in {config.name}\n"
                + "note: in instantiation of a template\n" * 300
                + "1 error generated when compiling for gfx942."
            )
        elif config.pipeline == "slow" and seconds < 1000:
            reasons[config.name] = f"Timeout: compile exceeded {seconds} s"
        elif config.pipeline not in ("invalid", "unknown", "silent"):
            path.write_text(json.dumps(asdict(config)))
        paths.append(path if path.exists() else None)
    working.rmdir()
    return paths, reasons
