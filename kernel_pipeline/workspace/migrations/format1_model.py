"""Reads a model of workspace format 1: a folder of JSON, numpy and parquet files.

Such a model names neither its features nor its constants, so they are written down here. Nothing
in this file may follow today's training.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.common.devices import Device
from kernel_pipeline.runtime.columns import Columns, Encoding
from kernel_pipeline.runtime.constraints import Constraints, Restriction
from kernel_pipeline.runtime.features import FeatureNames, Features
from kernel_pipeline.runtime.geometry import CostModel
from kernel_pipeline.runtime.kernels import KernelTable
from kernel_pipeline.runtime.model import FeatureProbe, MeasuredPairs, Model
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.predictors import Ensemble, FixedRanking
from kernel_pipeline.runtime.predictors.ensemble import Blend, Forest
from kernel_pipeline.runtime.predictors.mlp import Network
from kernel_pipeline.runtime.problems import Domain
from kernel_pipeline.timings.frames import columns_of, kernel_table

_BLEND = Blend(
    power=4, contender=0.1, tree_share=0.35, far_behind=0.2, few_kernels=12, least_discounted=0.1
)
_OF_PROBLEM = (
    "size flops bytes intensity outputs aspect gemm_m gemm_n gemm_k alignment_a alignment_b"
    " alignment_c taps group_channels pixels"
)
_OF_KERNEL = "tile_area tile_aspect tile_intensity shared_memory outputs_a_thread loads_a_thread"
_OF_PAIR = (
    "tiles_m tiles_n k_steps workgroups_a_cu resident useful_m useful_n useful_k useful"
    " last_round_fill resident_round_fill rounds waves_a_cu steps_a_stage fill_if_2_resident"
    " fill_if_3_resident fill_if_4_resident useful_channels channel_steps compute_cost"
    " compute_cost_over_least load_cost load_cost_over_least traffic_cost traffic_cost_over_least"
    " latency_cost latency_cost_over_least bound_cost bound_cost_over_least total_cost"
    " total_cost_over_least"
)
_ALWAYS_STORED = (
    *(f"{name}.json" for name in ("features", "terms", "scope")),
    *(f"{name}.npy" for name in ("anchors", "reliable", "timed")),
    *(f"{name}.parquet" for name in ("kernels", "exceptions", "held_out", "problems", "newest")),
)
_PARSERS: dict[str, Callable[[Path], object]] = {
    ".json": lambda path: json.loads(path.read_bytes()),
    ".npy": np.load,
    ".npz": lambda path: dict(np.load(path)),
    ".parquet": pd.read_parquet,
}
# A waiver is stored under its rule's message.
_RULE_IDS = {
    r"a 2-D kernel .*": "ndim",
    r"its tiles do not fit .*": "shared_memory",
    r"it is built for another (\w+)": r"ck_for_\1",
    r"(\w+) is more than it is built for": r"ck_max_\1",
    r".* built without pad_(\w)": r"ck_pad_\1",
    r".* split_k": "ck_split_k",
    r".* vector width for (\w)": r"ck_vector_\1",
}


def unreadable_files(folder: Path, version: dict[str, Any]) -> list[str]:
    """Names a version's files that are missing or cut short. With no checksums, each is parsed."""
    has_one_network = version["problems"] >= 2500 and version["kernels"] <= 24
    networks = range(1 if has_one_network else version["settings"]["networks"])
    expected = [*_ALWAYS_STORED, *(f"network_{number}.npz" for number in networks)]
    if version["figures"]:
        expected.append("trees.json")
    present = (path.name for path in (folder / "model").iterdir() if path.suffix in _PARSERS)
    unreadable = []
    for name in sorted({"quality.json", *(f"model/{name}" for name in (*expected, *present))}):
        try:
            _PARSERS[Path(name).suffix](folder / name)
        except Exception:  # each library has its own way to say "damaged"
            unreadable.append(name)
    return unreadable


def read_model(folder: Path) -> Model:
    """Reads the folder as today's kind of model, with the same picks."""
    terms = json.loads((folder / "terms.json").read_bytes())
    scope = json.loads((folder / "scope.json").read_bytes())
    stored = json.loads((folder / "features.json").read_bytes())
    kernels = kernel_table(pd.read_parquet(folder / "kernels.parquet"))
    problem = pd.read_parquet(folder / "problems.parquet").head(1)
    fields = columns_of(problem, stored["text_columns"])
    features = _features(stored, fields, kernels)
    ensemble = _ensemble(folder)
    ranking = np.array(terms["mean_efficiency"])
    barriers = terms["barriers"]
    return Model(
        features=features,
        kernels=kernels,
        predictor=FixedRanking(ranking, ensemble) if terms["fixed"] else ensemble,
        constraints=Constraints(
            waived={_rule_id(message): kernels for message, kernels in barriers["waived"].items()},
            tried=barriers["tried"],
            most_shared_bytes=barriers["most_shared_bytes"],
            restrictions=[Restriction(**stored) for stored in terms.get("restrictions", [])],
            never_worked=terms.get("never_worked", []),
            lists_all_that_apply=terms["lists_all_that_apply"],
        ),
        domain=Domain(**scope["domain"]),
        kernel_patterns=scope["kernel_patterns"],
        counts_flops=scope["counts_flops"],
        proven=np.flatnonzero(ranking).tolist(),
        probe=FeatureProbe.of(features, fields, kernels),
        measured=_measured(pd.read_parquet(folder / "exceptions.parquet")),
    )


def _features(stored: dict[str, Any], fields: Columns, kernels: KernelTable) -> Features:
    key = ModelKey(**stored["key"])
    device = Device(**stored["device"]).properties(key.dtype)
    tflops = device.peak_tflops or (0.1 if device.is_host else 2.0 * device.num_cus)
    gb_s = device.memory_gb_s or (20 if device.is_host else 1000)
    features = Features(
        key=key,
        device=device,
        problem_columns=stored["problem_columns"],
        text_columns=stored["text_columns"],
        problem_encoding=Encoding(**stored["problem_encoding"]),
        kernel_columns=stored["kernel_columns"],
        kernel_text_columns=stored["kernel_text_columns"],
        kernel_encoding=Encoding(**stored["kernel_encoding"]),
        reads_names=stored["reads_names"],
        model_tiles=stored["own_tiles"],
        cost_model=CostModel(tflops * 1e6 / device.num_cus, gb_s * 1e3, 1e5, 2, 0.5, 2, 3),
        names=FeatureNames([], [], []),
    )
    today = features.available(fields, kernels.head(1))

    def then(encoded: list[str], formulas: str, available: list[str]) -> list[str]:
        return [name for name in dict.fromkeys([*encoded, *formulas.split()]) if name in available]

    names = FeatureNames(
        then(features.problem_encoding.names(), _OF_PROBLEM, today.problem),
        then(features.kernel_encoding.names(), _OF_KERNEL, today.kernel),
        then([], _OF_PAIR, today.pair),
    )
    return replace(features, names=names)


def _ensemble(folder: Path) -> Ensemble:
    def forest(name: str) -> Forest | None:
        path = folder / f"{name}.json"
        return Forest.from_xgboost(path.read_bytes()) if path.exists() else None

    def network(path: Path) -> Network:
        with np.load(path, allow_pickle=False) as arrays:
            return Network(dict(arrays))

    return Ensemble(
        networks=[network(path) for path in sorted(folder.glob("network_*.npz"))],
        trees=forest("trees"),
        failures=forest("failures"),
        anchors=np.load(folder / "anchors.npy", allow_pickle=False),
        reliable=np.load(folder / "reliable.npy", allow_pickle=False),
        timed=np.load(folder / "timed.npy", allow_pickle=False),
        blend=_BLEND,
    )


def _measured(table: pd.DataFrame) -> MeasuredPairs:
    table = table.reindex(columns=["problem_id", "kernel", "works", "absent"], fill_value=False)
    return MeasuredPairs.sorted(*(column.to_numpy() for _, column in table.items()))


def _rule_id(message: str) -> str:
    for pattern, rule in _RULE_IDS.items():
        if match := re.fullmatch(pattern, message):
            return match.expand(rule).lower()
    raise ValueError(f"it waives an unknown rule: {message}")
