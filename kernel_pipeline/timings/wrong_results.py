# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'suspects_by_results': ('kernel_pipeline.timings.suspects', 'suspects_by_results'), 'without_cleared': ('kernel_pipeline.timings.suspects', 'without_cleared')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.timings.suspects import suspects_by_results as suspects_by_results  # noqa: F401, F811
    from kernel_pipeline.timings.suspects import without_cleared as without_cleared  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
