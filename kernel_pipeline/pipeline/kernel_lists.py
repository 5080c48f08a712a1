# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'context_of': ('kernel_pipeline.pipeline.kernels', 'context_of'), 'find_list': ('kernel_pipeline.pipeline.kernels', 'find_list'), 'read_kernels': ('kernel_pipeline.pipeline.kernels', 'read_kernels')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.kernels import context_of as context_of  # noqa: F401, F811
    from kernel_pipeline.pipeline.kernels import find_list as find_list  # noqa: F401, F811
    from kernel_pipeline.pipeline.kernels import read_kernels as read_kernels  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
