# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'named_sets': ('kernel_pipeline.workspace.kernel_lists', 'named_sets'), 'sets_stamp': ('kernel_pipeline.workspace.kernel_lists', 'kernel_sets_digest')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.workspace.kernel_lists import named_sets as named_sets  # noqa: F401, F811
    from kernel_pipeline.workspace.kernel_lists import kernel_sets_digest as sets_stamp  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
