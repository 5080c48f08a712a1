"""Finds the validations that did not run, and could now."""

from datetime import UTC, datetime, timedelta
from functools import cache

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.measure.local_devices import find_gpus, find_host
from kernel_pipeline.pipeline.targets import target_of
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.store.drop_index import read_drop_index
from kernel_pipeline.store.leases import is_served
from kernel_pipeline.store.validations import not_run, read_validations
from kernel_pipeline.store.workspace import Workspace

_LONGEST_WAIT = timedelta(days=1)


def can_run_now(workspace: Workspace, *, back_off: bool) -> dict[str, int]:
    """Finds, by key, each version whose validation did not run, and now could.

    With `back_off`, one that keeps not running waits twice as long each time.
    """
    settings = workspace.settings
    keys = read_drop_index(workspace).keys

    @cache
    def attached(on_host: bool) -> set[str]:
        catalog = Catalog.load(settings)
        cards = [find_host(catalog)] if on_host else find_gpus(catalog).usable
        return {name for card in cards for name in card.names}

    def is_ready(key: ModelKey) -> bool:
        try:
            target = target_of(workspace, key)
            if settings.cluster.enabled:
                return is_served(workspace, key.device)
            target.check_ready()
        except PipelineError:
            return False
        return key.device in attached(target.family.on_host)

    return {
        key: number
        for key, number in not_run(workspace).items()
        if key in keys
        and not (back_off and _must_wait(workspace, key, number))
        and is_ready(keys[key])
    }


def _must_wait(workspace: Workspace, key: str, number: int) -> bool:
    validations, _ = read_validations(workspace, key, number)
    tries = [each for each in validations if each.status == "not_run"]
    if len(tries) < 2:
        return False
    seconds = workspace.settings.schedule.retry_wait_seconds * 2 ** min(len(tries), 20)
    return datetime.now(UTC) - tries[-1].time < min(timedelta(seconds=seconds), _LONGEST_WAIT)
