"""The shape of each settings file. The values, and what they mean, are in assets_config.

The export settings name formats, and so are in `workspace.exports`.
"""

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    HttpUrl,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from kernel_pipeline.common.config import Schema, Strict, load

Share = Annotated[float, Field(gt=0, le=1)]
AUTOMATIC = "auto"


class IngestSettings(Strict):
    mem_pad_fixup: bool
    peak_margin: float = Field(ge=1)
    settle_seconds: NonNegativeFloat
    batch_wait_seconds: NonNegativeFloat


class TrainingSettings(Strict):
    folds: int = Field(ge=2)
    min_candidates: PositiveInt
    trees: PositiveInt
    max_depth: PositiveInt
    learning_rate: Share
    row_share: Share
    column_share: Share
    networks: PositiveInt
    network_steps: PositiveInt
    max_pairs: PositiveInt
    seed: NonNegativeInt
    start_from: str | None = AUTOMATIC

    @field_validator("start_from", mode="before")
    @classmethod
    def _on_or_off(cls, value: object) -> object:
        """Reads `on` and `off`, which YAML may have made booleans of, and their like."""
        word = str(value).strip().lower()
        if word in ("none", "off", "no", "false", ""):
            return None
        return AUTOMATIC if word in (AUTOMATIC, "on", "true") else value


class PromotionSettings(Strict):
    least_loss: NonNegativeFloat
    standard_errors: NonNegativeFloat
    most_loss: PositiveFloat
    unexplained_loss: PositiveFloat
    lone_jump: float = Field(gt=1)
    require_validation: bool


class TimingSettings(Strict):
    budget_ms: PositiveFloat
    min_repeats: PositiveInt
    max_repeats: PositiveInt


class ValidationSettings(Strict):
    problems: PositiveInt
    most_problems: PositiveInt
    sample: Literal["held_out", "training"]
    excellent: Share
    good: Share
    timing: TimingSettings
    sweep_timing: TimingSettings
    extra_passes: NonNegativeInt
    drift: PositiveFloat
    drift_least_ms: NonNegativeFloat
    drift_wait_seconds: NonNegativeFloat
    build_seconds: PositiveFloat
    run_seconds: PositiveFloat


class WorkloadSettings(Strict):
    files: list[str]
    baseline: list[str]

    @field_validator("files", "baseline", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: object) -> object:
        if value is None:
            return []
        return value if isinstance(value, list) else [value]


class CkSettings(Strict):
    checkout: str | None
    python: str | None
    hipcc: str
    build_seconds: PositiveFloat
    allow_groups: bool
    tolerance: dict[str, PositiveFloat]


Event = Literal["run_failed", "drop_refused", "promotion_refused", "validation_failed", "slowdown"]


class UpkeepSettings(Strict):
    webhook_url: HttpUrl | None
    webhook_events: list[Event]
    slowdown_limit: NonNegativeFloat = Field(lt=1)
    keep_versions: PositiveInt
    keep_builds_days: PositiveFloat


class ClusterSettings(Strict):
    enabled: bool
    broker_url: str = Field(pattern="^rediss?://")
    database_url: str = Field(pattern="^postgresql")
    max_runs: PositiveInt
    worker_wait_seconds: PositiveFloat

    @field_validator("enabled")
    @classmethod
    def _is_installed(cls, enabled: bool) -> bool:
        if enabled and not all(map(find_spec, ("dagster_celery", "dagster_postgres", "redis"))):
            raise ValueError("it needs Celery: install kernel-pipeline with its extra [cluster]")
        return enabled


class ScheduleSettings(Strict):
    nightly_cron: str
    timezone: str
    sensor_seconds: PositiveInt
    train_only_at_night: bool
    revalidate_after_days: PositiveFloat | None
    attempts: PositiveInt
    retry_wait_seconds: NonNegativeFloat


def _read_once(model: type[Schema], name: str) -> cached_property[Schema]:
    return cached_property(lambda settings: load(model, name, settings.overrides))


@dataclass(frozen=True)
class Settings:
    """Each file is read when first needed, so a mistake in one does not stop unrelated work."""

    overrides: Path | None = None

    ingest = _read_once(IngestSettings, "ingest")
    training = _read_once(TrainingSettings, "training")
    promotion = _read_once(PromotionSettings, "promotion")
    validation = _read_once(ValidationSettings, "validation")
    workload = _read_once(WorkloadSettings, "workload")
    ck = _read_once(CkSettings, "ck")
    upkeep = _read_once(UpkeepSettings, "upkeep")
    cluster = _read_once(ClusterSettings, "cluster")
    schedule = _read_once(ScheduleSettings, "schedule")

    @classmethod
    def names(cls) -> list[str]:
        """Lists the attributes that each read a file."""
        return [name for name, member in vars(cls).items() if isinstance(member, cached_property)]

    def check(self) -> None:
        """Reads every file now."""
        for name in self.names():
            getattr(self, name)
