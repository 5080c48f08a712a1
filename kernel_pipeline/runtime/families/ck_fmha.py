# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'FEATURES': ('kernel_pipeline.runtime.names.ck.tile', 'FMHA_FEATURES'), 'PADS': ('kernel_pipeline.runtime.names.ck.tile', 'FMHA_PADS'), 'TILES': ('kernel_pipeline.runtime.names.ck.tile', 'FMHA_TILES')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.names.ck.tile import FMHA_FEATURES as FEATURES  # noqa: F401, F811
    from kernel_pipeline.runtime.names.ck.tile import FMHA_PADS as PADS  # noqa: F401, F811
    from kernel_pipeline.runtime.names.ck.tile import FMHA_TILES as TILES  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
