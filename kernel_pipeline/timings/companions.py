# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'companion_names': ('kernel_pipeline.libraries.benchmark_files', 'companion_names'), 'companion_of': ('kernel_pipeline.libraries.benchmark_files', 'companion_of')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.libraries.benchmark_files import companion_names as companion_names  # noqa: F401, F811
    from kernel_pipeline.libraries.benchmark_files import companion_of as companion_of  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
