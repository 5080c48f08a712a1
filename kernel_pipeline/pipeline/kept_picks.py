"""Makes a model's files of picks from the workspace's settings, for exports/."""

from dataclasses import replace

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import ExportSettings, KeptFormat
from kernel_pipeline.export import FORMATS
from kernel_pipeline.export.exporter import Export, Exporter, export_together, kernels_lacked
from kernel_pipeline.pipeline.own_workload import own_workload
from kernel_pipeline.pipeline.questions import own_part
from kernel_pipeline.problems.files import read_problems
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.comparisons import setting_path
from kernel_pipeline.workspace.exports import exports_folder


def kept_picks(
    exporter: Exporter, settings: ExportSettings, form: KeptFormat, warn: Warn
) -> Export | None:
    """Gives None if the model is of another library, or none of the problems is its own."""
    workspace, selector = exporter.workspace, exporter.selector
    if kernels_lacked(form, selector):
        return None
    named = settings.problems and setting_path(workspace, settings.problems)
    given = read_problems(named, selector.reader.words) if named else own_workload(workspace)
    if given is None:
        raise PipelineError(f"{form} needs problems: set `problems`, or the files of workload.yaml")
    origin = f"{settings.problems or 'workload.yaml'}: "
    if (asked := own_part(selector.reader, given, origin, lambda _: None)) is None:
        return None
    like = settings.like_for(form) if "like" in FORMATS[form].takes else None
    likes = [setting_path(workspace, like)] if like else []
    options = replace(exporter.options, problems=asked.fields, listed=asked.given, likes=likes)
    if "." not in FORMATS[form].kept_as:  # the library may have tuned into it since
        options = replace(
            options, folder=exports_folder(workspace, selector.key) / FORMATS[form].kept_as
        )
    made = export_together(form, [replace(exporter, options=options)])
    for warning in [*(origin + each for each in given.broken), *asked.errors, *made.warnings][:20]:
        warn(f"{selector.key}, {form}: {warning}")
    if isinstance(made.content, str) and "." not in FORMATS[form].kept_as:
        made.content = {"unnamed.txt": made.content}  # a warning has said what to call it
    if isinstance(made.content, dict):
        made.content |= made.beside
    return made
