# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'CONV_DIRECTIONS': ('kernel_pipeline.libraries.rocmlir.timings', 'CONV_DIRECTIONS'), 'CONV_FLAGS': ('kernel_pipeline.libraries.rocmlir.timings', 'CONV_FLAGS')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.libraries.rocmlir.timings import CONV_DIRECTIONS as CONV_DIRECTIONS  # noqa: F401, F811
    from kernel_pipeline.libraries.rocmlir.timings import CONV_FLAGS as CONV_FLAGS  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
