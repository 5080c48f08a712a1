# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'is_benchmark': ('kernel_pipeline.libraries.benchmark_files', 'is_benchmark'), 'read_raw': ('kernel_pipeline.libraries.benchmark_files', 'read_raw')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.libraries.benchmark_files import is_benchmark as is_benchmark  # noqa: F401, F811
    from kernel_pipeline.libraries.benchmark_files import read_raw as read_raw  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
