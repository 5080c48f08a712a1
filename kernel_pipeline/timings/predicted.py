# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'MARK': ('kernel_pipeline.timings.predicted_time_marker', 'MARK'), 'are_predicted': ('kernel_pipeline.timings.predicted_time_marker', 'are_predicted'), 'predicted_size': ('kernel_pipeline.timings.predicted_time_marker', 'predicted_size'), 'predicted_text': ('kernel_pipeline.timings.predicted_time_marker', 'predicted_text')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.timings.predicted_time_marker import MARK as MARK  # noqa: F401, F811
    from kernel_pipeline.timings.predicted_time_marker import are_predicted as are_predicted  # noqa: F401, F811
    from kernel_pipeline.timings.predicted_time_marker import predicted_size as predicted_size  # noqa: F401, F811
    from kernel_pipeline.timings.predicted_time_marker import predicted_text as predicted_text  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
