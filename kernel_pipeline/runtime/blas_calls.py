# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'BINDING': ('kernel_pipeline.runtime.names.hipblaslt', 'BINDING_FIELDS'), 'FIELDS': ('kernel_pipeline.runtime.names.hipblaslt', 'CALL_FIELDS'), 'call_fields': ('kernel_pipeline.runtime.names.hipblaslt', 'call_fields'), 'dense_leading': ('kernel_pipeline.runtime.names.hipblaslt', 'dense_leading'), 'is_blas': ('kernel_pipeline.runtime.names.hipblaslt', 'is_hipblaslt'), 'is_call_column': ('kernel_pipeline.runtime.names.hipblaslt', 'is_call_column'), 'operand_types': ('kernel_pipeline.runtime.names.hipblaslt', 'operand_types'), 'paddings': ('kernel_pipeline.runtime.names.hipblaslt', 'paddings'), 'timed_fields': ('kernel_pipeline.runtime.names.hipblaslt', 'timed_fields'), 'usual_values': ('kernel_pipeline.runtime.names.hipblaslt', 'default_values')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.runtime.names.hipblaslt import BINDING_FIELDS as BINDING  # noqa: F401, F811
    from kernel_pipeline.runtime.names.hipblaslt import CALL_FIELDS as FIELDS  # noqa: F401, F811
    from kernel_pipeline.runtime.names.hipblaslt import call_fields as call_fields  # noqa: F401, F811
    from kernel_pipeline.runtime.names.hipblaslt import dense_leading as dense_leading  # noqa: F401, F811
    from kernel_pipeline.runtime.names.hipblaslt import is_hipblaslt as is_blas  # noqa: F401, F811
    from kernel_pipeline.runtime.names.hipblaslt import is_call_column as is_call_column  # noqa: F401, F811
    from kernel_pipeline.runtime.names.hipblaslt import operand_types as operand_types  # noqa: F401, F811
    from kernel_pipeline.runtime.names.hipblaslt import paddings as paddings  # noqa: F401, F811
    from kernel_pipeline.runtime.names.hipblaslt import timed_fields as timed_fields  # noqa: F401, F811
    from kernel_pipeline.runtime.names.hipblaslt import default_values as usual_values  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
