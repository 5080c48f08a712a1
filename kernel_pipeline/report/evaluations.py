# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'caveats': ('kernel_pipeline.report.tables', 'caveats'), 'regression_rows': ('kernel_pipeline.report.tables', 'regression_rows'), 'regressions_title': ('kernel_pipeline.report.tables', 'regressions_title'), 'result_rows': ('kernel_pipeline.report.tables', 'result_rows')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.report.tables import caveats as caveats  # noqa: F401, F811
    from kernel_pipeline.report.tables import regression_rows as regression_rows  # noqa: F401, F811
    from kernel_pipeline.report.tables import regressions_title as regressions_title  # noqa: F401, F811
    from kernel_pipeline.report.tables import result_rows as result_rows  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
