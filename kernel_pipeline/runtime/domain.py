# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'ANY_VALUES': ('kernel_pipeline.runtime.problems', 'ANY_VALUES'), 'Domain': ('kernel_pipeline.runtime.problems', 'Domain')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.problems import ANY_VALUES as ANY_VALUES  # noqa: F401, F811
    from kernel_pipeline.runtime.problems import Domain as Domain  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
