# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'BUDGET': ('kernel_pipeline.runtime.names.ck.tile', 'BUDGET'), 'FULL_BUDGET': ('kernel_pipeline.runtime.names.ck.tile', 'FULL_BUDGET'), 'dispatcher_name': ('kernel_pipeline.runtime.names.ck.tile', 'dispatcher_name'), 'parse_gemm': ('kernel_pipeline.runtime.names.ck.tile', 'parse_gemm'), 'split_budget': ('kernel_pipeline.runtime.names.ck.tile', 'split_budget')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.names.ck.tile import BUDGET as BUDGET  # noqa: F401, F811
    from kernel_pipeline.runtime.names.ck.tile import FULL_BUDGET as FULL_BUDGET  # noqa: F401, F811
    from kernel_pipeline.runtime.names.ck.tile import dispatcher_name as dispatcher_name  # noqa: F401, F811
    from kernel_pipeline.runtime.names.ck.tile import parse_gemm as parse_gemm  # noqa: F401, F811
    from kernel_pipeline.runtime.names.ck.tile import split_budget as split_budget  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
