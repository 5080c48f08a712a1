"""TEMPORARY: use the views of defs/metadata.py."""

from kernel_pipeline.defs import metadata
from kernel_pipeline.defs.project import Project
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.workspace import Workspace


def of_model(project: Project, key: str) -> metadata.View | None:
    return metadata.model_view(project, read_snapshot(project.workspace).model(key))


def of_validation(project: Project, validation: Validation) -> metadata.View:
    model = read_snapshot(project.workspace).model(validation.key)
    return metadata.validation_view(model, validation)


def of_exports(project: Project, key: str) -> metadata.View | None:
    return metadata.exports_view(read_snapshot(project.workspace).model(key))


def of_kernel_sets(workspace: Workspace) -> metadata.View:
    return metadata.kernel_sets_view(read_snapshot(workspace))


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'Metadata': ('kernel_pipeline.defs.metadata', 'Metadata'), 'DATA_VERSION': ('kernel_pipeline.defs.metadata', 'DATA_VERSION'), 'UNFED': ('kernel_pipeline.defs.metadata', 'UNFED'), 'UNSERVED': ('kernel_pipeline.defs.metadata', 'UNSERVED'), 'inbox_metadata': ('kernel_pipeline.defs.metadata', 'inbox_metadata'), 'nothing': ('kernel_pipeline.defs.metadata', 'empty_view'), 'of_training_set': ('kernel_pipeline.defs.metadata', 'training_set_view'), }
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.defs.metadata import Metadata as Metadata  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import DATA_VERSION as DATA_VERSION  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import UNFED as UNFED  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import UNSERVED as UNSERVED  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import inbox_metadata as inbox_metadata  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import empty_view as nothing  # noqa: F401, F811
    from kernel_pipeline.defs.metadata import training_set_view as of_training_set  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
