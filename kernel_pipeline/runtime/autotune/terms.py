# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'NOT_LAUNCHED': ('kernel_pipeline.runtime.autotune.triton_config', 'NOT_LAUNCHED'), 'dtypes_of': ('kernel_pipeline.runtime.autotune.triton_config', 'dtypes_of'), 'is_unnamed_key': ('kernel_pipeline.runtime.autotune.triton_config', 'is_unnamed_key'), 'main_dtype': ('kernel_pipeline.runtime.autotune.triton_config', 'main_dtype'), 'parameters_of': ('kernel_pipeline.runtime.autotune.triton_config', 'parameters_of'), 'problem_of': ('kernel_pipeline.runtime.autotune.triton_config', 'problem_of'), 'unnamed_key': ('kernel_pipeline.runtime.autotune.triton_config', 'unnamed_key')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.autotune.triton_config import NOT_LAUNCHED as NOT_LAUNCHED  # noqa: F401, F811
    from kernel_pipeline.runtime.autotune.triton_config import dtypes_of as dtypes_of  # noqa: F401, F811
    from kernel_pipeline.runtime.autotune.triton_config import is_unnamed_key as is_unnamed_key  # noqa: F401, F811
    from kernel_pipeline.runtime.autotune.triton_config import main_dtype as main_dtype  # noqa: F401, F811
    from kernel_pipeline.runtime.autotune.triton_config import parameters_of as parameters_of  # noqa: F401, F811
    from kernel_pipeline.runtime.autotune.triton_config import problem_of as problem_of  # noqa: F401, F811
    from kernel_pipeline.runtime.autotune.triton_config import unnamed_key as unnamed_key  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
