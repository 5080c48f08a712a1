"""The shape of assets_config/ck_rules.yaml."""

from typing import Annotated

from pydantic import BeforeValidator, PositiveInt

from kernel_pipeline.common.config import Strict, load
from kernel_pipeline.common.settings import Settings, Share

Triple = Annotated[
    tuple[PositiveInt, PositiveInt, PositiveInt],
    BeforeValidator(lambda text: text.split("x") if isinstance(text, str) else text),
]


class Arch(Strict):
    lds_bytes: PositiveInt
    waves: list[Triple]
    gemm_waves: list[Triple] | None = None
    warp_tiles: dict[str, list[Triple]]
    preshuffle_warp_tiles: dict[str, list[Triple]] | None = None
    cdna5: bool = False
    async_loads: bool = False


class Operator(Strict):
    least: Triple
    multiple: Triple


class Pipelines(Strict):
    lds_share: dict[str, Share]
    for_preshuffle: list[str]
    only_for_preshuffle: list[str]
    for_backward_conv: list[str]
    no_interwave: list[str]
    asynchronous: list[str]


class Tables(Strict):
    archs: dict[str, Arch]
    operators: dict[str, Operator]
    pipelines: Pipelines
    conv_compv4_tiles: list[Triple]
    conv_dtypes: dict[str, list[str]]
    max_combinations: PositiveInt

    @classmethod
    def load(cls, settings: Settings) -> "Tables":
        return load(cls, "ck_rules", settings.overrides)
