"""Finds the validations that did not run, and could now."""

from datetime import UTC, datetime, timedelta
from functools import cache

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.measure.local_devices import find_gpus, find_host
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.store.drop_index import read_drop_index
from kernel_pipeline.store.validations import not_run, read_validations
from kernel_pipeline.store.workspace import Workspace

_LONGEST_WAIT = timedelta(days=1)


def can_run_now(workspace: Workspace, *, back_off: bool) -> dict[str, int]:
    """By key, the version whose validation did not run, if its device and builder are here now.

    With `back_off`, one that keeps not running waits twice as long each time.
    """
    settings, keys = workspace.settings, read_drop_index(workspace).keys

    @cache
    def attached(on_host: bool) -> set[str]:
        catalog = Catalog.load(settings)
        cards = [find_host(catalog)] if on_host else find_gpus(catalog).usable
        return {name for card in cards for name in card.names}

    def is_ready(key: ModelKey) -> bool:
        try:
            subject = BenchmarkTarget.choose(
                workspace, key.family, key.op_type, key.variant, key.dtype, key.layout
            )
            if settings.cluster.enabled:
                from kernel_pipeline.store.workers import is_served

                return is_served(workspace, key.device)
            subject.check_ready()
        except PipelineError:
            return False
        return key.device in attached(subject.family.on_host)

    return {
        key: number
        for key, number in not_run(workspace).items()
        if key in keys
        and not (back_off and _must_wait(workspace, key, number))
        and is_ready(keys[key])
    }


def _must_wait(workspace: Workspace, key: str, number: int) -> bool:
    tries = [
        each for each in read_validations(workspace, key, number)[0] if each.status == "not_run"
    ]
    if len(tries) < 2:
        return False
    wait = timedelta(
        seconds=workspace.settings.schedule.retry_wait_seconds * 2 ** min(len(tries), 20)
    )
    return datetime.now(UTC) - tries[-1].time < min(wait, _LONGEST_WAIT)
