"""Device profiles from assets_config, and how a name or an arch leads to one."""

import re
from collections.abc import Callable
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, RootModel, model_validator

from kernel_pipeline.config import Strict, load
from kernel_pipeline.errors import PipelineError
from kernel_pipeline.hardware.host import HOST_PREFIX, host_device_name
from kernel_pipeline.settings import Settings

Warn = Callable[[str], None]
_HW_FIELDS = (
    "num_cus",
    "simds_per_cu",
    "shader_engines",
    "max_clock_mhz",
    "max_waves_per_cu",
    "wavefront_size",
    "lds_capacity",
    "l1_cache_kb",
    "l2_cache_kb",
    "l3_cache_kb",
    "num_xcd",
    "memory_gb_s",
)


class Device(Strict):
    name: str
    arch: str
    num_cus: PositiveInt
    num_wgps: PositiveInt | None = None
    simds_per_cu: PositiveInt = 4
    shader_engines: PositiveInt | None = None
    max_clock_mhz: PositiveInt | None = None
    max_waves_per_cu: PositiveInt | None = None
    wavefront_size: PositiveInt = 64
    lds_capacity: PositiveInt | None = None
    l1_cache_kb: NonNegativeInt | None = None
    l2_cache_kb: NonNegativeInt | None = None
    l3_cache_kb: NonNegativeInt | None = None
    num_xcd: PositiveInt = 1
    memory_gb_s: PositiveInt | None = None
    peak_tflops: dict[str, PositiveFloat] = {}  # noqa: RUF012 - pydantic copies defaults
    other_arch_names: tuple[str, ...] = ()
    default_for_arch: bool = False
    commoner: bool = False

    @property
    def is_host(self) -> bool:
        return self.name.startswith(HOST_PREFIX)

    def fits(self, arch: str | None, cus: int | None = None) -> bool:
        """Whether a report of this arch and CU count can come from this part."""
        same_arch = arch is None or bare_arch(arch) in (self.arch, *self.other_arch_names)
        return same_arch and (cus is None or cus in (self.num_cus, self.num_wgps))

    def peak(self, dtype: str | None) -> float | None:
        return self.peak_tflops.get("fp8" if dtype in ("bf8", "fp8_bf8", "bf8_fp8") else str(dtype))

    def columns(self) -> dict[str, int | None]:
        return {f"hw_{name}": getattr(self, name) for name in _HW_FIELDS}


def bare_arch(arch: str) -> str:
    """gfx942:sramecc+:xnack- is gfx942."""
    return arch.split(":")[0].strip().lower()


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


class Catalog(RootModel[dict[str, Device]]):
    @model_validator(mode="before")
    @classmethod
    def _name_entries(cls, entries: dict[Any, Any]) -> dict[str, Any]:
        return {
            str(name): {**entry, "name": str(name).lower()} if isinstance(entry, dict) else entry
            for name, entry in entries.items()
        }

    @classmethod
    def load(cls, settings: Settings) -> Self:
        return load(cls, "devices", settings.overrides)

    def find(self, name: str) -> Device | None:
        listed = next((d for d in self.root.values() if _plain(d.name) == _plain(name)), None)
        if listed is None and name.lower() == "cpu":
            return self.find(host_device_name())
        if listed is None and re.fullmatch(HOST_PREFIX + r"[a-z0-9-]+", name.lower()):
            # The cpu family runs on one thread, so any processor is one compute unit.
            return Device(
                name=name.lower(), arch="cpu", num_cus=1, simds_per_cu=1, wavefront_size=1
            )
        return listed

    def named(self, name: str) -> Device:
        if device := self.find(name):
            return device
        if parts := self.with_arch(name):
            names = ", ".join(part.name for part in parts)
            raise PipelineError(f"{name} is an arch, not a device: use --arch, or one of {names}")
        raise self.unknown(f"device {name!r}", _plain(name))

    def with_arch(self, arch: str | None, cus: int | None = None) -> list[Device]:
        return [device for device in self.root.values() if device.fits(arch, cus)]

    def assume(self, arch: str | None, cus: int | None, warn: Warn) -> Device:
        """The part that an arch, a CU count or both point to."""
        parts = self.with_arch(arch, cus)
        given = " with ".join(
            filter(None, [arch and bare_arch(arch), f"{cus} CUs" if cus else None])
        )
        if not parts:
            raise self.unknown(f"device ({given})", "my_gpu", arch, cus)
        if len({part.arch for part in parts}) > 1:
            names = ", ".join(part.name for part in parts)
            raise PipelineError(f"{given} fits several devices ({names}): name one with --device")
        chosen = max(parts, key=lambda part: part.commoner if cus else part.default_for_arch)
        if len(parts) > 1 or cus is None:
            others = ", ".join(part.name for part in parts if part is not chosen)
            warn(
                f"assuming {chosen.name} ({chosen.num_cus} CUs) for {given}; "
                f"name the part with --device{f' if it is another ({others})' if others else ''}"
            )
        return chosen

    def by_product(self, product: str) -> Device | None:
        """The part that a product name such as "AMD Instinct MI300X" holds."""
        words = re.findall(r"[a-z0-9]+", product.lower())
        runs = ("".join(words[i : i + n]) for n in (3, 2, 1) for i in range(len(words)))
        return self.find(product) or next(
            filter(None, (self.find(r) for r in runs if r != "cpu")), None
        )

    def identify(self, product: str, arch: str, cus: int) -> Device:
        """The profile of an attached card, by what its driver reports."""
        part = self.by_product(product)
        return part if part and part.fits(arch, cus) else self.assume(arch, cus, lambda _: None)

    def unknown(
        self, what: str, name: str, arch: str | None = None, cus: int | None = None
    ) -> PipelineError:
        return PipelineError(
            f"unknown {what}. Known: {', '.join(sorted(self.root))}. To add one, put a line like "
            f"this in the workspace's assets_config/devices.yaml:\n  {name or 'my_gpu'}: "
            f"{{arch: {bare_arch(arch or 'gfx942')}, num_cus: {cus or 304}}}"
        )
