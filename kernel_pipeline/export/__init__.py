"""The export formats. A new one is one writer and one row.

A writer takes an `Exporter`, and gives an `Export`. One in `picks` takes the exporters of all the
models that a workload needs. It is imported only when it is used, so that `--help` can list the
formats at no cost.
"""

from typing import NamedTuple


class Format(NamedTuple):
    writer: str
    """As MODULE:FUNCTION within this package."""
    about: str
    takes: tuple[str, ...] = ()
    """Which of `top`, `within`, `like` and `problems` it reads. With `problems`, it needs them."""
    is_text: bool = True
    kept_as: str = ""
    """For a file of picks: its name in the workspace's exports. With no suffix, a folder."""


_FEW = ("top", "within")
_LIKE = ("problems", "like")
FORMATS = {
    "cpp": Format("export.cpp.writer:header", "a header that selects"),
    "python": Format("export.package:package", "a package that needs only numpy", is_text=False),
    "model": Format("export.package:model_file", "one file for Selector.from_file", is_text=False),
    "tile-engine": Format(
        "libraries.ck.exports:tile_engine",
        "the few kernels worth compiling, for CK to build",
        _FEW,
        is_text=False,
    ),
    "decl": Format("libraries.ck.exports:declarations", "the same as CK declarations", _FEW),
    "kernel-set": Format(
        "libraries.ck.exports:kernel_set",
        "the same as a list of names, which CK does not read",
        _FEW,
    ),
    "pairs": Format("libraries.ck.pairs:pairs", "for CK's GEMM driver", ("top", "problems")),
    "json": Format(
        "export.picks_json:write", "each problem's pick", ("top", "problems"), kept_as="picks.json"
    ),
    "miopen": Format("libraries.miopen.picks:write", "a user find-db", _LIKE, kept_as="miopen"),
    "aiter": Format(
        "libraries.aiter.picks:write", "a tuned GEMM table", _LIKE, kept_as="aiter_gemm.csv"
    ),
    "vllm": Format("libraries.vllm.picks:write", "fused-MoE configurations", _LIKE, kept_as="vllm"),
    "hipblaslt": Format(
        "libraries.hipblaslt.picks:write",
        "an override file",
        _LIKE,
        kept_as="hipblaslt_override.txt",
    ),
    "tunableop": Format(
        "libraries.hipblaslt.tunableop:write",
        "PyTorch's results file",
        _LIKE,
        kept_as="tunableop_results0.csv",
    ),
    "rocmlir": Format(
        "libraries.rocmlir.picks:write", "a tuning database", _LIKE, kept_as="rocmlir_tuning.tsv"
    ),
}
USUAL_SHARE = 0.95
USUAL_NAMESPACE = "kernel_selector"
