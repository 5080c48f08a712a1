# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Groups': ('kernel_pipeline.runtime.constraints', 'Groups'), 'Suspects': ('kernel_pipeline.runtime.constraints', 'Suspects'), 'WrongValues': ('kernel_pipeline.runtime.constraints', 'WrongValues'), 'barred_pairs': ('kernel_pipeline.runtime.constraints', 'barred_pairs'), 'is_unsafe': ('kernel_pipeline.runtime.constraints', 'is_unsafe')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.constraints import Groups as Groups  # noqa: F401, F811
    from kernel_pipeline.runtime.constraints import Suspects as Suspects  # noqa: F401, F811
    from kernel_pipeline.runtime.constraints import WrongValues as WrongValues  # noqa: F401, F811
    from kernel_pipeline.runtime.constraints import barred_pairs as barred_pairs  # noqa: F401, F811
    from kernel_pipeline.runtime.constraints import is_unsafe as is_unsafe  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
