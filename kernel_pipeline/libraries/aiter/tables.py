"""AITER's tuned tables: the name, the key and the tuner of each, and how to tell them apart."""

import re
from typing import NamedTuple

from kernel_pipeline.runtime.dtypes import element_bytes
from kernel_pipeline.runtime.names.aiter import ROWWISE, TUNED_GEMM

SWITCHES = ("bias", "scaleAB", "bpreshuffle")
MOE_OP = "fused_moe"
_MNK = ("M", "N", "K")


class Table(NamedTuple):
    name: str
    """AITER's name for the file, without `.csv`. Its other files of the kind contain it."""
    columns: tuple[str, ...]
    """The key without the device. These are also the columns that its tuner reads."""
    tuner: str
    flags: tuple[str, ...] = ("--splitK",)
    """What the tuner needs to try every candidate of this table."""
    variant: str = ""
    dtype: str = ""
    """The inputs' type, where no column gives it."""

    def is_in(self, file_name: str) -> bool:
        return bool(re.search(rf"(?<!un){self.name}", file_name))


_BLOCKSCALE_TUNER = "csrc/ck_gemm_a8w8_blockscale/gemm_a8w8_blockscale_tune.py"
A8W8 = Table(
    "a8w8_tuned_gemm", (*_MNK, "q_dtype_w"), "csrc/ck_gemm_a8w8/gemm_a8w8_tune.py", variant=ROWWISE
)
BPRESHUFFLE = Table(
    "a8w8_bpreshuffle_tuned_gemm",
    A8W8.columns,
    "csrc/ck_gemm_a8w8_bpreshuffle/gemm_a8w8_bpreshuffle_tune.py",
    variant="bpreshuffle",
)
BLOCKSCALE = Table(
    "a8w8_blockscale_tuned_gemm", _MNK, _BLOCKSCALE_TUNER, variant="blockscale", dtype="fp8"
)
BLOCKSCALE_BPRESHUFFLE = Table(
    "a8w8_blockscale_bpreshuffle_tuned_gemm",
    _MNK,
    _BLOCKSCALE_TUNER,
    ("--preshuffle", "--splitK"),
    "blockscale_bpreshuffle",
    "fp8",
)
A4W4 = Table(
    "a4w4_blockscale_tuned_gemm",
    _MNK,
    "csrc/ck_gemm_a4w4_blockscale/gemm_a4w4_blockscale_tune.py",
    dtype="fp4",
)
BF16 = Table(
    "bf16_tuned_gemm",
    (*_MNK, "bias", "dtype", "outdtype", "scaleAB", "bpreshuffle"),
    "csrc/gemm_a16w16/gemm_a16w16_tune.py",
    (),
)
A8W8_BATCHED = Table(
    "a8w8_tuned_batched_gemm",
    ("B", *_MNK),
    "csrc/ck_batched_gemm_a8w8/batched_gemm_a8w8_tune.py",
    dtype="int8",
)
BF16_BATCHED = Table(
    "bf16_tuned_batched_gemm",
    A8W8_BATCHED.columns,
    "csrc/ck_batched_gemm_bf16/batched_gemm_bf16_tune.py",
    dtype="bf16",
)
MX_BATCHED = Table(
    "batched_gemm_a8w8_blockscale_mxscale_tuned",
    A8W8_BATCHED.columns,
    "csrc/opus_gemm/opus_bmm_mxscale_tune.py",
    (),  # it always tries splits, and has no such flag
    "blockscale",
    "fp8",
)
MOE = Table(
    "tuned_fmoe",
    (
        *("token", "model_dim", "inter_dim", "expert", "topk", "act_type", "dtype"),
        *("q_dtype_a", "q_dtype_w", "q_type", "use_g1u1", "doweight_stage1"),
    ),
    "csrc/ck_gemm_moe_2stages_codegen/gemm_moe_tune.py",
    (),
)
UNBATCHED = (A8W8, BPRESHUFFLE, BLOCKSCALE, BLOCKSCALE_BPRESHUFFLE, A4W4, BF16)
BATCHED = (A8W8_BATCHED, BF16_BATCHED, MX_BATCHED)


def dtype_in(kernels: str) -> str:
    """Returns the inputs' type that kernels' names imply, in a table with no column for it."""
    # A kernel's own type word can be that of its output, as in fp8gemm_bf16.
    types = {"a4w4": "fp4", "f4gemm": "fp4", "bf16_batched": "bf16", "a8w8_batched": "int8"}
    return next((dtype for mark, dtype in types.items() if mark in kernels.lower()), "fp8")


def scaling_in(kernels: str, file_name: str) -> str:
    """Returns the variant of an a8w8 table. Several have one header, and never compete."""
    words = kernels.lower().replace("mxscale", "blockscale")
    # FlyDSL's names leave the scaling open, and CK Tile's the order of the weights.
    if not re.search(f"blockscale(?!_cktile)|{ROWWISE}", words):
        words += file_name.lower()
    return "_".join(scaling for scaling in ("blockscale", "bpreshuffle") if scaling in words)


def variant_in_bf16_table(dtype: str) -> str:
    return TUNED_GEMM if element_bytes(dtype) == 1 else ""
