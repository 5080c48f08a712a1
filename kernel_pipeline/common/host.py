# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'HOST_PREFIX': ('kernel_pipeline.common.hardware', 'HOST_PREFIX'), 'host_device_name': ('kernel_pipeline.common.hardware', 'host_device_name'), 'processor_facts': ('kernel_pipeline.common.hardware', 'processor_facts')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.common.hardware import HOST_PREFIX as HOST_PREFIX  # noqa: F401, F811
    from kernel_pipeline.common.hardware import host_device_name as host_device_name  # noqa: F401, F811
    from kernel_pipeline.common.hardware import processor_facts as processor_facts  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
