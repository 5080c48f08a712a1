# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Watched': ('kernel_pipeline.defs.cluster.executor', 'RetriedTask'), 'cancel_mark': ('kernel_pipeline.defs.cluster.executor', 'cancellation_path'), 'celery_settings': ('kernel_pipeline.defs.cluster.executor', 'celery_settings')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.defs.cluster.executor import RetriedTask as Watched  # noqa: F401, F811
    from kernel_pipeline.defs.cluster.executor import cancellation_path as cancel_mark  # noqa: F401, F811
    from kernel_pipeline.defs.cluster.executor import celery_settings as celery_settings  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
