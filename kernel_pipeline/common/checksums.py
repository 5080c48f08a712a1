# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'checksums': ('kernel_pipeline.common.files', 'checksums'), 'first_fault': ('kernel_pipeline.common.files', 'first_damaged')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.common.files import checksums as checksums  # noqa: F401, F811
    from kernel_pipeline.common.files import first_damaged as first_fault  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
