# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Library': ('kernel_pipeline.runtime.names.base', 'PrebuiltFamily'), 'split_settings': ('kernel_pipeline.runtime.names.base', 'split_settings'), 'whole': ('kernel_pipeline.runtime.names.base', 'as_count')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.names.base import PrebuiltFamily as Library  # noqa: F401, F811
    from kernel_pipeline.runtime.names.base import split_settings as split_settings  # noqa: F401, F811
    from kernel_pipeline.runtime.names.base import as_count as whole  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
