# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'read_names': ('kernel_pipeline.workspace.kernel_lists', 'read_names'), 'retired_kernels': ('kernel_pipeline.workspace.kernel_lists', 'retired_kernels')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.kernel_lists import read_names as read_names  # noqa: F401, F811
    from kernel_pipeline.workspace.kernel_lists import retired_kernels as retired_kernels  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
