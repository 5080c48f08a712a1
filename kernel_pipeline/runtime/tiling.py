# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'AXES': ('kernel_pipeline.runtime.geometry', 'AXES'), 'TILES': ('kernel_pipeline.runtime.geometry', 'TILES'), 'Tiling': ('kernel_pipeline.runtime.geometry', 'Tiling')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.geometry import AXES as AXES  # noqa: F401, F811
    from kernel_pipeline.runtime.geometry import TILES as TILES  # noqa: F401, F811
    from kernel_pipeline.runtime.geometry import Tiling as Tiling  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
