# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Analyses': ('kernel_pipeline.report.analysis_metrics', 'Analyses'), 'METRICS': ('kernel_pipeline.report.analysis_metrics', 'METRICS'), 'analyze': ('kernel_pipeline.report.analysis_metrics', 'analyze'), 'metrics_text': ('kernel_pipeline.report.analysis_metrics', 'metrics_text')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.report.analysis_metrics import Analyses as Analyses  # noqa: F401, F811
    from kernel_pipeline.report.analysis_metrics import METRICS as METRICS  # noqa: F401, F811
    from kernel_pipeline.report.analysis_metrics import analyze as analyze  # noqa: F401, F811
    from kernel_pipeline.report.analysis_metrics import metrics_text as metrics_text  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
