# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'REPORT_ADDRESS': ('kernel_pipeline.pipeline.status', 'REPORT_ADDRESS'), 'report_path': ('kernel_pipeline.pipeline.status', 'report_path')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.status import REPORT_ADDRESS as REPORT_ADDRESS  # noqa: F401, F811
    from kernel_pipeline.pipeline.status import report_path as report_path  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
