# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'BYTES': ('kernel_pipeline.runtime.dtypes', 'BYTES'), 'blas_dtype': ('kernel_pipeline.runtime.dtypes', 'blas_dtype'), 'canonical_dtype': ('kernel_pipeline.runtime.dtypes', 'canonical_dtype'), 'element_bytes': ('kernel_pipeline.runtime.dtypes', 'element_bytes'), 'output_dtype': ('kernel_pipeline.runtime.dtypes', 'output_dtype'), 'pair_type': ('kernel_pipeline.runtime.dtypes', 'pair_type'), 'usual_dtypes': ('kernel_pipeline.runtime.dtypes', 'usual_dtypes')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.dtypes import BYTES as BYTES  # noqa: F401, F811
    from kernel_pipeline.runtime.dtypes import blas_dtype as blas_dtype  # noqa: F401, F811
    from kernel_pipeline.runtime.dtypes import canonical_dtype as canonical_dtype  # noqa: F401, F811
    from kernel_pipeline.runtime.dtypes import element_bytes as element_bytes  # noqa: F401, F811
    from kernel_pipeline.runtime.dtypes import output_dtype as output_dtype  # noqa: F401, F811
    from kernel_pipeline.runtime.dtypes import pair_type as pair_type  # noqa: F401, F811
    from kernel_pipeline.runtime.dtypes import usual_dtypes as usual_dtypes  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
