"""One folder for each GPU library: all that we know of its files and tools.

To add a library, add its folder and a row to `LIBRARIES`. To add an export format, add its writer
and a `Format` to its library's row, or to `GENERIC_FORMATS`. A folder's modules are imported only
when they are used, so `--help` can list the formats at no cost.
"""

from collections.abc import Callable, Sized
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

from kernel_pipeline.runtime.errors import WrongCall

Part = Literal["timings", "files", "workload", "header", "baseline"]
WriterInput = Literal["model", "header", "few kernels", "problems", "picks"]
"""What a writer is called with. Every writer returns an `Export`.

model        the `Selector` and its `Candidates`
header       a `HeaderRequest`
few kernels  `FewKernels`
problems     a `PicksRequest` with one model
picks        a `PicksRequest` with every model that the problems need
"""


class Format(NamedTuple):
    """One export format."""

    name: str
    about: str
    module: str
    """The module, within kernel_pipeline, that has the functions named below."""
    input: WriterInput
    options: tuple[str, ...] = ()
    """Which of `top`, `within`, `like`, `into` and `problems` it takes. It needs `problems`."""
    published_as: str = ""
    """Its name in exports/KEY/, if it can go there. A name with no suffix is a folder's."""
    is_text: bool = True
    writer: str = "write"
    replace_check: str = "is_replaceable"
    """Takes a user's file and the new content, and returns whether nothing would be lost.

    Empty for a writer of a folder, which knows its earlier files itself.
    """
    kernels: str = ""
    """The only kernels that the file can name, in words. The module's `can_name` tests for them."""
    expected_for: tuple[str, ...] | None = None
    """The families for which it is a fault if exports/ cannot have it. None means all."""
    tries_all: bool = False
    """Of `COMMANDS`: whether the tool is given only problems, and times every kernel it has."""

    def function(self, name: str) -> Callable[..., Any]:
        return getattr(import_module(f"kernel_pipeline.{self.module}"), name)


class Library(NamedTuple):
    parts: tuple[Part, ...] = ()
    """Its modules that read benchmark files, workloads or baselines, or extend a header."""
    formats: tuple[Format, ...] = ()


def _picks(name: str, about: str, module: str, published_as: str, kernels: str) -> Format:
    """Describes the file from which a library loads its picks."""
    options = ("problems", "like", "into")
    return Format(
        name, about, f"libraries.{module}", "picks", options, published_as, kernels=kernels
    )


_FEW = ("top", "within")
GENERIC_FORMATS = (
    Format("cpp", "a header that selects", "exporting.cpp.header", "header", (), "selector.hpp"),
    Format(
        "python",
        "a package that needs only numpy",
        "exporting.package",
        "model",
        published_as="{key}",  # so that several models' packages can be imported
        is_text=False,
        writer="package",
        replace_check="",
    ),
    Format(
        "model",
        "one file for Selector.from_file",
        "exporting.package",
        "model",
        published_as="selector.kpmodel",
        is_text=False,
        writer="model_file",
        replace_check="is_model_file",
    ),
    Format(
        "json",
        "each problem's pick",
        "libraries.picks",
        "picks",
        ("top", "problems"),
        "picks.json",
        writer="write_json",
        replace_check="is_picks_json",
    ),
    Format(
        "kernel-set",
        "the few kernels to compile, as a list that CK does not read",
        "exporting.few_kernels",
        "few kernels",
        _FEW,
        "kernel_set.json",
    ),
)
_CK_FORMATS = (
    Format(
        "tile-engine",
        "the same, for CK to build",
        "libraries.ck.exports",
        "few kernels",
        _FEW,
        "tile_engine",
        is_text=False,
        writer="tile_engine",
        replace_check="",
        expected_for=("ck",),
    ),
    Format(
        "decl",
        "the same as CK declarations",
        "libraries.ck.exports",
        "few kernels",
        _FEW,
        "kernel_set.inc",
        writer="declarations",
        replace_check="is_declarations",
        expected_for=(),  # not all of CK's kernels can be declared
    ),
    Format(
        "pairs",
        "for CK's GEMM driver",
        "libraries.ck.exports",
        "problems",
        ("top", "problems"),
        writer="pairs",
        replace_check="is_pairs",
    ),
    Format(
        "ranked",
        "where that driver's adaptive search starts",
        "libraries.ck.exports",
        "problems",
        ("top", "problems"),
        writer="ranked",
        replace_check="is_ranked",
    ),
)
_ROCMLIR = _picks(
    "rocmlir",
    "a tuning database",
    "rocmlir.picks",
    "rocmlir_tuning.tsv",
    "rocMLIR's own PerfConfigs",
)
_MIOPEN = _picks(
    "miopen",
    "a user find-db",
    "miopen.picks",
    "miopen",
    "MIOpen's own solvers, as a find-db lists them",
)
_AITER = _picks(
    "aiter",
    "a tuned GEMM or MoE table",
    "aiter.picks",
    "aiter_gemm.csv",
    "AITER's own GEMM kernels with their kernelId or solidx, but for the MX batched ones; or on"
    " its MoE kernels with both stages in one row, as its tuner writes them to -o and -o2 (a file"
    " with a `stage` column lacks the costs between the stages)",
)
_HIPBLASLT = _picks(
    "hipblaslt",
    "an override file",
    "hipblaslt.picks",
    "hipblaslt_override.txt",
    "hipBLASLt's own solutions, by their index, with the family hipblaslt",
)
_TUNABLEOP = _picks(
    "tunableop",
    "PyTorch's results file",
    "hipblaslt.tunableop",
    "tunableop_results0.csv",
    "hipBLASLt's own solutions, or on kernels under TunableOp's names",
)
_VLLM = _picks(
    "vllm",
    "fused-MoE configurations",
    "vllm.picks",
    "vllm",
    "vLLM's own Triton kernel, with the parameters BLOCK_SIZE_M, _N and _K",
)

# Readers are tried in this order.
LIBRARIES = {
    "triton": Library(("timings", "files")),
    "ck": Library(("timings", "header"), _CK_FORMATS),
    "rocmlir": Library(("timings", "files", "workload"), (_ROCMLIR,)),
    "miopen": Library(("timings", "files", "workload"), (_MIOPEN,)),
    "aiter": Library(("timings", "workload"), (_AITER,)),
    "hipblaslt": Library(("timings", "workload"), (_HIPBLASLT, _TUNABLEOP)),
    "cutlass": Library(("timings",)),
    "pytorch": Library(("timings", "workload")),
    "vllm": Library(("timings", "baseline"), (_VLLM,)),
}
FORMATS = {
    form.name: form
    for formats in (GENERIC_FORMATS, *(library.formats for library in LIBRARIES.values()))
    for form in formats
}
COMMANDS = (
    _MIOPEN._replace(about="MIOpenDriver", module="libraries.miopen.commands"),
    _HIPBLASLT._replace(about="hipblaslt-bench", module="libraries.hipblaslt.commands"),
    _AITER._replace(about="AITER's tuners", module="libraries.aiter.commands", tries_all=True),
)
"""The writers of `sweep --commands`. Each takes the kernels that its library's export does."""


def formats_taking(option: str) -> str:
    return ", ".join(name for name, form in FORMATS.items() if option in form.options)


def checked_output(
    form: Format,
    output: Path | None,
    into: Path | None,
    *,
    problems: Sized | None,
    like: Sized | None,
    top: int | None,
    within: float | None,
) -> Path:
    """Refuses an export's options that do not go together. Returns where it is written."""
    takes = form.options
    if "problems" in takes and not problems:
        raise WrongCall(f"--format {form.name} needs --problems")
    for name, value in {"problems": problems, "like": like, "into": into}.items():
        if value and name not in takes:
            raise WrongCall(f"--{name} goes only with --format {formats_taking(name)}")
    if within is not None and (top or "within" not in takes or not 0 < within <= 1):
        raise WrongCall(
            f"--within takes a share such as 0.95, for {formats_taking('within')}, without --top"
        )
    if top and "top" not in takes:
        raise WrongCall(
            "to confine a selector to N kernels, export those and pass them as --candidates"
        )
    if not (place := output or into):
        raise WrongCall(f"give --output{', or --into' if 'into' in takes else ''}")
    if into and not into.exists():
        raise WrongCall(f"--into {into}: there is no such file. --output makes a new one")
    if into and not output and into.suffix.lower() in (".gz", ".bz2", ".xlsx"):
        raise WrongCall(f"--into {into}: no library loads a {into.suffix}, so give --output too")
    if str(place) == "-" and not form.is_text:
        raise WrongCall(f"--format {form.name} is not text, so --output names a file or a folder")
    return place


def modules_for(part: Part) -> list[ModuleType]:
    """Imports that module of each library which has one."""
    names = (name for name, library in LIBRARIES.items() if part in library.parts)
    return [import_module(f"{__name__}.{name}.{part}") for name in names]
