# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'own_baseline': ('kernel_pipeline.pipeline.workload', 'workspace_baseline'), 'own_calls': ('kernel_pipeline.pipeline.workload', 'workload_for'), 'own_workload': ('kernel_pipeline.pipeline.workload', 'workspace_workload')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.workload import workspace_baseline as own_baseline  # noqa: F401, F811
    from kernel_pipeline.pipeline.workload import workload_for as own_calls  # noqa: F401, F811
    from kernel_pipeline.pipeline.workload import workspace_workload as own_workload  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
