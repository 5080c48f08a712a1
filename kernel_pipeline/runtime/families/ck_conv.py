# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'CK_ALIASES': ('kernel_pipeline.runtime.names.ck.tile', 'CK_ALIASES'), 'STOCK_TILES': ('kernel_pipeline.runtime.names.ck.tile', 'STOCK_TILES'), 'registered_names': ('kernel_pipeline.runtime.names.ck.tile', 'registered_names'), 'stock_waves': ('kernel_pipeline.runtime.names.ck.tile', 'stock_waves')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.names.ck.tile import CK_ALIASES as CK_ALIASES  # noqa: F401, F811
    from kernel_pipeline.runtime.names.ck.tile import STOCK_TILES as STOCK_TILES  # noqa: F401, F811
    from kernel_pipeline.runtime.names.ck.tile import registered_names as registered_names  # noqa: F401, F811
    from kernel_pipeline.runtime.names.ck.tile import stock_waves as stock_waves  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
