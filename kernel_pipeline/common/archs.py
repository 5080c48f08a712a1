# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'arch_defaults': ('kernel_pipeline.common.hardware', 'arch_defaults'), 'bare_arch': ('kernel_pipeline.common.hardware', 'bare_arch'), 'is_amd': ('kernel_pipeline.common.hardware', 'is_amd'), 'is_rdna': ('kernel_pipeline.common.hardware', 'is_rdna')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.common.hardware import arch_defaults as arch_defaults  # noqa: F401, F811
    from kernel_pipeline.common.hardware import bare_arch as bare_arch  # noqa: F401, F811
    from kernel_pipeline.common.hardware import is_amd as is_amd  # noqa: F401, F811
    from kernel_pipeline.common.hardware import is_rdna as is_rdna  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
