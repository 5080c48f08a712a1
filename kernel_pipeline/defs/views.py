# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'DATA_VERSION': ('kernel_pipeline.defs.metadata', 'DATA_VERSION'), 'UNFED': ('kernel_pipeline.defs.metadata', 'UNFED'), 'UNSERVED': ('kernel_pipeline.defs.metadata', 'UNSERVED'), 'inbox_metadata': ('kernel_pipeline.defs.metadata', 'inbox_metadata'), 'nothing': ('kernel_pipeline.defs.metadata', 'empty_view'), 'of_exports': ('kernel_pipeline.defs.metadata', 'of_exports'), 'of_kernel_sets': ('kernel_pipeline.defs.metadata', 'of_kernel_sets'), 'of_model': ('kernel_pipeline.defs.metadata', 'of_model'), 'of_training_set': ('kernel_pipeline.defs.metadata', 'training_set_view'), 'of_validation': ('kernel_pipeline.defs.metadata', 'of_validation')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.defs.metadata import DATA_VERSION as DATA_VERSION  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import UNFED as UNFED  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import UNSERVED as UNSERVED  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import inbox_metadata as inbox_metadata  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import empty_view as nothing  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import of_exports as of_exports  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import of_kernel_sets as of_kernel_sets  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import of_model as of_model  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import training_set_view as of_training_set  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import of_validation as of_validation  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
