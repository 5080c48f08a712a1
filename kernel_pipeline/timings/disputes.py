# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'disputed': ('kernel_pipeline.timings.column_roles', 'disputed_columns'), 'settle': ('kernel_pipeline.timings.column_roles', 'settle_roles'), 'with_roles': ('kernel_pipeline.timings.column_roles', 'with_roles')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.timings.column_roles import disputed_columns as disputed  # noqa: F401, F811
    from kernel_pipeline.timings.column_roles import settle_roles as settle  # noqa: F401, F811
    from kernel_pipeline.timings.column_roles import with_roles as with_roles  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
