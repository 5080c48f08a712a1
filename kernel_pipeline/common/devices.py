"""Device profiles from assets_config, and how a name or an arch leads to one."""

import re
from difflib import get_close_matches
from typing import Any, ClassVar, Self

import yaml
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, RootModel, model_validator

from kernel_pipeline.common.config import Strict, checked, load, overlay, read_mapping
from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.hardware import (
    GPU_ARCH,
    HOST_PREFIX,
    arch_defaults,
    bare_arch,
    host_device_name,
    is_rdna,
)
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import DeviceProperties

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
_DETECTED = "detected_devices"
_MAKER = re.compile(r"(?i)(amd|instinct|radeon|nvidia|geforce|tesla)[ _]")
_PARTITION = re.compile(r"(?P<part>.+)-(?P<cus>[1-9][0-9]{0,3})cu")
_BY_ARCH = re.compile(rf"([a-z0-9]+-)?(?P<arch>{GPU_ARCH})-(?P<cus>[1-9][0-9]{{0,3}})cu")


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
    assumed_last: bool = False
    is_users: bool = False
    memory_gb: PositiveInt | None = None
    chip_ids: tuple[PositiveInt, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _fill_in_from_arch(cls, entry: Any) -> Any:
        if not isinstance(entry, dict) or not isinstance(arch := entry.get("arch"), str):
            return entry
        defaults = arch_defaults(bare_arch(arch))
        cus = entry.get("num_cus")
        if is_rdna(bare_arch(arch)) and isinstance(cus, int) and cus > 0 and cus % 2 == 0:
            defaults["num_wgps"] = cus // 2
        return defaults | entry | {"arch": bare_arch(arch)}

    @property
    def is_host(self) -> bool:
        return self.name.startswith(HOST_PREFIX)

    def fits(self, arch: str | None, cus: int | None = None) -> bool:
        """Returns whether a report of this arch and CU count can come from this part."""
        same_arch = arch is None or bare_arch(arch) in (self.arch, *self.other_arch_names)
        return same_arch and (cus is None or cus in (self.num_cus, self.num_wgps))

    def is_twin_of(self, other: "Device") -> bool:
        """Returns whether both would report the same arch and count."""
        return any(self.fits(other.arch, cus) for cus in (other.num_cus, other.num_wgps) if cus)

    def peak(self, dtype: str | None) -> float | None:
        if dtype == "tf32" and dtype not in self.peak_tflops:
            # No part does TF32, or three bf16 products in its place, at over half its bf16 rate.
            return max(self.peak_tflops.get("bf16", 0) / 2, self.peak("fp32") or 0) or None
        return self.peak_tflops.get("fp8" if dtype in ("bf8", "fp8_bf8", "bf8_fp8") else str(dtype))

    def properties(self, dtype: str | None) -> DeviceProperties:
        """Returns what a model of this dtype keeps of the profile."""
        return DeviceProperties(
            name=self.name,
            arch=self.arch,
            is_host=self.is_host,
            num_cus=self.num_cus,
            wavefront_size=self.wavefront_size,
            lds_capacity=self.lds_capacity,
            max_waves_per_cu=self.max_waves_per_cu,
            memory_gb_s=self.memory_gb_s,
            peak_tflops=self.peak(dtype),
        )

    def columns(self) -> dict[str, int | None]:
        return {f"hw_{name}": getattr(self, name) for name in _HW_FIELDS}

    def figures(self) -> dict[str, Any]:
        """Returns the profile, less the fields that only help to recognise a GPU."""
        return self.model_dump(exclude={"assumed_last", "is_users", "memory_gb", "chip_ids"})

    def partition(self, cus: int | None) -> "Device | None":
        """Returns the profile of an equal share of its XCDs, if one has this many CUs."""
        if not cus or cus >= self.num_cus or self.num_cus % cus:
            return None
        ways = self.num_cus // cus
        if self.num_xcd % ways:
            return None
        # The L3 and the memory's bandwidth serve all partitions, so their figures stay.
        share = {
            "name": f"{self.name}-{cus}cu",
            "num_cus": cus,
            "num_xcd": self.num_xcd // ways,
            "shader_engines": self.shader_engines and self.shader_engines // ways,
            "l2_cache_kb": self.l2_cache_kb and self.l2_cache_kb // ways,
            "peak_tflops": {dtype: peak / ways for dtype, peak in self.peak_tflops.items()},
            "memory_gb": self.memory_gb and self.memory_gb // ways,
            "assumed_last": True,
        }
        return self.model_copy(update=share)

    def as_reported(self, arch: str | None, cus: int | None) -> "Device | None":
        """Returns the part, or that partition of it, that reports this arch and CU count."""
        if self.fits(arch, cus):
            return self
        return self.partition(cus) if self.fits(arch) else None


def likeliest(parts: list[Device]) -> Device:
    """Chooses among parts that share an arch and a CU count."""
    return max(parts, key=lambda part: (not part.assumed_last, part.commoner))


def record_detected(settings: Settings, device: Device) -> None:
    """Stores a profile that was made from a driver's report, for hosts that lack the GPU."""
    if settings.overrides and device.name not in Catalog.load(settings).root:
        entry = device.model_dump(mode="json", exclude={"name"}, exclude_defaults=True)
        path = settings.overrides / _DETECTED / f"{device.name}.yaml"
        write_text(path, yaml.safe_dump(entry, sort_keys=False))


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _with_users_entries(listed: dict[str, Any], entries: dict[Any, Any]) -> dict[str, Any]:
    """Lays a user's devices.yaml over the shipped one.

    A complete profile replaces a rarer part of its name, which may have been listed after the
    profile was written.
    """
    complete = {
        _plain(str(name))
        for name, entry in entries.items()
        if isinstance(entry, dict) and {"arch", "num_cus"} <= entry.keys()
    }
    retained = {
        name: entry
        for name, entry in listed.items()
        if not (_plain(str(name)) in complete and entry.get("assumed_last"))
    }
    user_entries = {
        name: {**entry, "is_users": True}
        if isinstance(entry, dict) and name not in retained
        else entry
        for name, entry in entries.items()
    }
    return overlay(retained, user_entries)


class Catalog(RootModel[dict[str, Device]]):
    needs_no_clue: ClassVar[bool] = False
    """Whether `assume` accepts a call with neither an arch nor a CU count."""

    @model_validator(mode="before")
    @classmethod
    def _name_entries(cls, entries: dict[Any, Any]) -> dict[str, Any]:
        return {
            str(name): {**entry, "name": str(name).lower()} if isinstance(entry, dict) else entry
            for name, entry in entries.items()
        }

    @classmethod
    def load(cls, settings: Settings) -> Self:
        catalog = load(cls, "devices", settings.overrides, _with_users_entries)
        detected = (settings.overrides / _DETECTED).glob("[!.]*.yaml") if settings.overrides else []
        for path in sorted(detected):
            device = checked(Device, read_mapping(path) | {"name": path.stem}, path)
            catalog.root.setdefault(device.name, device)
        return catalog

    def without_rarer_parts(self) -> "Catalog":
        usual = {name: part for name, part in self.root.items() if not part.assumed_last}
        return Catalog.model_construct(usual)

    def with_users_twins(self, parts: list[Device]) -> list[Device]:
        """Adds the user's own profiles that may stand for any of these parts."""
        profiles = [
            profile for profile in self.root.values() if profile.is_users and profile not in parts
        ]
        return [*parts, *(profile for profile in profiles if any(map(profile.is_twin_of, parts)))]

    def find(self, name: str) -> Device | None:
        name = name.lower()
        listed = next((d for d in self.root.values() if _plain(d.name) == _plain(name)), None)
        if listed is None and name == "cpu":
            return self.find(host_device_name())
        if listed is None and re.fullmatch(HOST_PREFIX + r"[a-z0-9-]+", name):
            # The cpu family runs on one thread, so any processor is one compute unit.
            return Device(name=name, arch="cpu", num_cus=1, simds_per_cu=1, wavefront_size=1)
        return listed or self._described_by(name)

    def meant_by(self, name: str) -> Device | None:
        """Finds a device by our name, or by its maker's, such as "AMD Instinct MI300X"."""
        parts = self.in_product(name) if _MAKER.match(name) else []
        return self.find(name) or (likeliest(parts) if parts else None)

    def named(self, name: str) -> Device:
        if device := self.meant_by(name):
            return device
        if parts := self.with_arch(name):
            names = ", ".join(part.name for part in parts)
            raise PipelineError(f"{name} is an arch, not a device: use --arch, or one of {names}")
        plain = _plain(name)
        near = [known for known in self.root if len(plain) > 3 and plain in _plain(known)]
        near = near or get_close_matches(plain, list(self.root), cutoff=0.8)
        hint = f"Did you mean {' or '.join(near[:3])}?" if near else ""
        raise self._unknown(f"device {name!r}", plain, hint=hint)

    def with_arch(self, arch: str | None, cus: int | None = None) -> list[Device]:
        return [device for device in self.root.values() if device.fits(arch, cus)]

    def assume(self, arch: str | None, cus: int | None, warn: Warn) -> Device:
        """Returns the part that an arch, a CU count or both point to."""
        if arch:
            arch = bare_arch(arch)
        parts = self.with_arch(arch, cus)
        clues = " with ".join(filter(None, [arch, f"{cus} CUs" if cus else None]))
        if not parts:
            raise self._unknown(f"device ({clues})", "my_gpu", arch, cus)
        first = [part for part in parts if not part.assumed_last] or parts
        if len({part.arch for part in first}) > 1:
            names = ", ".join(part.name for part in parts)
            raise PipelineError(f"{clues} fits several devices ({names}): name one with --device")
        chosen = likeliest(first) if cus else max(first, key=lambda part: part.default_for_arch)
        if len(parts) > 1 or cus is None:
            others = ", ".join(part.name for part in parts if part is not chosen)
            warn(
                f"assuming {chosen.name} ({chosen.num_cus} CUs) for {clues}; "
                f"name the part with --device{f' if it is another ({others})' if others else ''}"
            )
        return chosen

    def in_product(self, product: str) -> list[Device]:
        """Returns the parts that a name such as "AMD Instinct MI250X / MI250" holds."""
        if exact := self.find(product):
            return [exact]
        parts = []
        for alternative in product.lower().split("/"):
            words = re.findall(r"[a-z0-9]+", alternative)
            runs = {"".join(words[i : i + n]) for n in (1, 2, 3) for i in range(len(words))}
            held = [
                part
                for part in self.root.values()
                if _plain(part.name) in runs or runs.issuperset(part.name.split("-"))
            ]
            parts += sorted(held, key=lambda part: -len(part.name))[:1]
        return parts

    def _described_by(self, name: str) -> Device | None:
        """Returns the profile that a name such as mi300x-38cu or gfx1100-84cu spells out."""
        if match := _BY_ARCH.fullmatch(name):
            return Device(name=name, arch=match["arch"], num_cus=int(match["cus"]))
        if (match := _PARTITION.fullmatch(name)) and (device := self.find(match["part"])):
            return device.partition(int(match["cus"]))
        return None

    def _unknown(
        self, what: str, name: str, arch: str | None = None, cus: int | None = None, hint: str = ""
    ) -> PipelineError:
        partitions = [
            partition.name for part in self.with_arch(arch) if (partition := part.partition(cus))
        ]
        count = str(cus or "COUNT")
        remark = ""
        if arch and cus and is_rdna(arch):
            count = str(2 * cus)
            remark = f" (if {cus} counts WGPs, as HIP and MIOpen do)"
        if arch and partitions:
            remark = f", or for a partition one of {', '.join(partitions)}"
        hint = hint or f"Known: {', '.join(sorted(self.root))}."
        return PipelineError(
            f"unknown {what}. {hint} Any other goes by its arch and"
            f" CU count: --device {arch or 'ARCH'}-{count}cu{remark}. To give it a name and more"
            " figures, put a line like this in the workspace's assets_config/devices.yaml:\n"
            f"  {name or 'my_gpu'}: {{arch: {arch or 'ARCH'}, num_cus: {count}}}"
        )
