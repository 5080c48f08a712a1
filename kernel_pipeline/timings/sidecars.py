# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'is_sidecar': ('kernel_pipeline.timings.sidecar', 'is_sidecar')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.timings.sidecar import is_sidecar as is_sidecar  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
