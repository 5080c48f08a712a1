"""A trained model as it lies in its version's folder."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from kernel_pipeline.common.records import read_record, write_record
from kernel_pipeline.data.versions import Version
from kernel_pipeline.runtime.domain import Domain
from kernel_pipeline.runtime.model import Policy
from kernel_pipeline.runtime.probe import Probe
from kernel_pipeline.store.damage import reading
from kernel_pipeline.store.versions import damaged
from kernel_pipeline.store.workspace import Workspace


class Scope(BaseModel):
    domain: Domain
    kernel_patterns: list[str]
    counts_flops: bool
    probe: Probe | None = None


@dataclass(frozen=True)
class Model:
    policy: Policy
    scope: Scope
    kernels: pd.DataFrame
    exceptions: pd.DataFrame
    """`problem_id`, `kernel` and `works`, for pairs whose measurement overrules the policy.

    `absent` marks those that are known not to work only because a complete table lacks them."""

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.policy.save(folder)
        write_record(folder / "scope.json", self.scope)
        self.kernels.to_parquet(folder / "kernels.parquet")
        self.exceptions.to_parquet(folder / "exceptions.parquet")

    @classmethod
    def load(cls, workspace: Workspace, version: Version) -> "Model":
        with reading(workspace, version) as folder:
            model = cls(
                Policy.load(folder),
                read_record(Scope, folder / "scope.json"),
                pd.read_parquet(folder / "kernels.parquet"),
                pd.read_parquet(folder / "exceptions.parquet"),
            )
        probe = model.scope.probe
        if probe and (fault := probe.mismatch(model.policy.ranker.features, model.kernels)):
            raise damaged(version.key, version.number, fault)
        return model


@dataclass(frozen=True)
class OutOfFold:
    """A version's out-of-fold picks, and the problems that they were made for."""

    picks: pd.DataFrame
    problems: pd.DataFrame
    """Every training problem's fields, judged or not, indexed by id."""
    newest: pd.Index
    """The ids of the problems that this version's new drops added."""

    def save(self, folder: Path) -> None:
        self.picks.to_parquet(folder / "held_out.parquet")
        self.problems.to_parquet(folder / "problems.parquet")
        pd.DataFrame({"problem_id": self.newest}).to_parquet(folder / "newest.parquet")

    @classmethod
    def load(cls, workspace: Workspace, version: Version) -> "OutOfFold":
        with reading(workspace, version) as folder:
            picks, problems, newest = (
                pd.read_parquet(folder / f"{name}.parquet")
                for name in ("held_out", "problems", "newest")
            )
        return cls(picks, problems, pd.Index(newest["problem_id"]))
