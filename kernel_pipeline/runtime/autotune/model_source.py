"""Where an autotuned kernel's models come from, and where its journal lies.

A program under `exec` has only numpy, and cannot read a workspace's records. So the pipeline lists
what is served, as `ServedModels`, and the files of the models are read only as they are needed.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from ..cache import cached_property
from ..code_hash import AUTOTUNE_FAMILY, KernelOrigin, NameClaim, claimed_name
from ..errors import PipelineError, some_of
from ..model_file import SUFFIX, Bars, ModelFile, from_json
from ..model_key import DeviceProperties, ModelKey
from ..selector import Selector
from .journal import Journal
from .kernel_call import Gpu, KernelTarget
from .options import Options


class NoModel(PipelineError):
    """Nothing was trained for this kernel as it is now, which is the usual start."""


@dataclass(frozen=True)
class ServedModel:
    path: str = ""
    bars: Bars = field(default_factory=Bars)
    fault: str | None = None
    """Why it cannot be used."""

    def load(self) -> Selector:
        if self.fault:
            raise PipelineError(self.fault)
        return Selector(ModelFile.read(self.path).under(self.bars))


@dataclass(frozen=True)
class ServedModels:
    """A workspace's models of autotuned kernels. Both mappings go by model key."""

    models: dict[str, ServedModel] = field(default_factory=dict)
    claims: dict[str, list[NameClaim]] = field(default_factory=dict)
    devices: list[DeviceProperties] = field(default_factory=list)


class ModelSource:
    """The models that the caller passed. With no workspace, nothing is stored."""

    expects_model = True
    """Whether it is worth a warning that there is none."""

    def __init__(self, model: Any = None) -> None:
        self.choices = list(model) if isinstance(model, list | tuple) else [model]

    @property
    def always_times(self) -> bool:
        return self.choices == [False]

    @property
    def journal(self) -> Journal | None:
        return None

    @property
    def cores(self) -> int | None:
        """The most cores to compile on, where more is known than the process's affinity."""
        return Options.of_process().cores

    def before_writing(self) -> None:
        """Is called before each addition to the journal."""

    def served(self, name: str) -> ServedModels:
        """Lists the served models, at least those of kernels with this name."""
        return ServedModels()

    def named(self, words: str, target: KernelTarget) -> Iterator[Selector]:
        raise PipelineError(f"there is no model file {words}")

    def fits(self, gpu: Gpu, device: DeviceProperties) -> bool:
        return gpu.may_be(device)

    def models(
        self, model: Any, target: KernelTarget, origin: Callable[[], KernelOrigin]
    ) -> Iterator[Selector]:
        """Yields the selectors for one of `choices`, likeliest first. Raises if unreadable."""
        if model is None:
            if not (served := self._served_for(target, origin)):
                others = some_of(self.served(target.name).models)
                raise NoModel(
                    f"the workspace has no model of it for {target.dtype} on {target.gpu}"
                    f" yet{others and f', only {others}'}. `kernel-pipeline run` or the sensor"
                    " trains one on the saved timings"
                )
            yield from (entry.load() for entry in served)
        elif isinstance(model, ModuleType):
            yield model.selector
        elif hasattr(model, "rank"):  # it may be of an exported package's own class
            yield model
        elif _is_file(model):
            yield Selector.from_file(model)
        else:
            yield from self.named(model, target)

    def may_bar(self, target: KernelTarget, origin: Callable[[], KernelOrigin]) -> bool:
        """Returns whether a model must be loaded to know which configurations are allowed."""
        if self.choices != [None]:
            return not self.always_times
        return any(entry.bars for entry in self._served_for(target, origin))

    def _served_for(
        self, target: KernelTarget, origin: Callable[[], KernelOrigin]
    ) -> Sequence[ServedModel]:
        """Finds the models that this kernel's timings train, one for each part that it may be."""
        served = self.served(target.name)
        keys = []
        for device in (d.name for d in served.devices if self.fits(target.gpu, d)):
            claims = served.claims.get(str(model_key(target, device)), [])
            name = target.name
            if claims and not target.is_named:
                is_taken = any(claim.op_type == name for claim in claims)
                name = claimed_name(origin(), claims) or ("" if is_taken else name)
            keys.append(str(model_key(target, device, name)) if name else "")
        return [served.models[key] for key in keys if key in served.models]


class InheritedSource(ModelSource):
    """The workspace that `exec` or `patch_triton` named, as it was then."""

    expects_model = False

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options

    @property
    def journal(self) -> Journal | None:
        return Journal(Path(self._options.workspace)) if self._options.workspace else None

    def served(self, name: str) -> ServedModels:
        return self._served

    @cached_property
    def _served(self) -> ServedModels:
        if not (path := self._options.served):
            return ServedModels()
        served: ServedModels = from_json(ServedModels, json.loads(Path(path).read_bytes()))
        return served


def model_key(target: KernelTarget, device: str, op_type: str | None = None) -> ModelKey:
    return ModelKey(
        op_type=op_type or target.name, dtype=target.dtype, device=device, family=AUTOTUNE_FAMILY
    )


def _is_file(model: object) -> bool:
    """Returns whether `model` is a path, and not words of a model key."""
    is_text = isinstance(model, str) and (model.endswith(SUFFIX) or os.sep in model)
    return is_text or isinstance(model, os.PathLike)
