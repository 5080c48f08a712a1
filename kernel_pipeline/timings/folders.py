# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'files_of': ('kernel_pipeline.libraries.benchmark_files', 'files_of'), 'is_passed_over': ('kernel_pipeline.libraries.benchmark_files', 'is_passed_over')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.libraries.benchmark_files import files_of as files_of  # noqa: F401, F811
    from kernel_pipeline.libraries.benchmark_files import is_passed_over as is_passed_over  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
