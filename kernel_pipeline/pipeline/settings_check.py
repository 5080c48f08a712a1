"""Finds the mistakes in all of a workspace's settings files."""

from collections.abc import Callable
from functools import partial

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure.families.own.file import family_paths, read_family
from kernel_pipeline.runtime.errors import PipelineError


def settings_mistakes(settings: Settings) -> list[str]:
    """Reads every file, and gives a message for each that is wrong."""
    readings: list[Callable[[], object]] = [partial(Catalog.load, settings)]
    readings += [partial(getattr, settings, name) for name in settings.names()]
    readings += [partial(read_family, path) for path in family_paths(settings).values()]
    found = []
    for read in readings:
        try:
            read()
        except PipelineError as error:
            found.append(str(error))
    return found
