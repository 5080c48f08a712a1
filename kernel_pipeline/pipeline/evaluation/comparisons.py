# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'update_comparisons': ('kernel_pipeline.pipeline.comparisons', 'update_comparisons')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.comparisons import update_comparisons as update_comparisons  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
