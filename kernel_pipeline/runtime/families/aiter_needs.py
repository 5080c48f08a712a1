# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'is_wholly_known': ('kernel_pipeline.runtime.names.aiter', 'has_complete_rules'), 'periods': ('kernel_pipeline.runtime.names.aiter', 'fit_periods')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.names.aiter import has_complete_rules as is_wholly_known  # noqa: F401, F811
    from kernel_pipeline.runtime.names.aiter import fit_periods as periods  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
