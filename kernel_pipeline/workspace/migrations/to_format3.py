"""Converts the files of workspace formats 1 and 2. A workspace of format 2 may hold both kinds.

Each record is converted as plain JSON, and only if it is still of the old kind, so the migration
can run again when a file is restored from a backup.

Old records name the rules of their day:

1. A held-out pick was chosen only among the kernels timed on its problem, a timing outranked a
   newer failure, each drop kept its own fields, and a validation averaged wrong results.
2. A wrong result barred only its own pair, the faster of two nights' timings counted, and only a
   fresh sample timed rivals.
3. Today's.
"""

import csv
import io
import json
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import RootModel

from kernel_pipeline.common.config import override_files, read_mapping, set_keys, shipped
from kernel_pipeline.common.files import checksums, checksums_of, file_hash, first_damaged
from kernel_pipeline.common.intervals import interval_of_mean
from kernel_pipeline.common.streams import content_hash
from kernel_pipeline.common.text import from_spreadsheet
from kernel_pipeline.measure.results import met_rivals
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_file import ModelFile
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.cache import Manifest, manifest_name
from kernel_pipeline.workspace.records import read_if_intact, write_record
from kernel_pipeline.workspace.validation_record import Validation, fatal_reason
from kernel_pipeline.workspace.version import Version

Json = dict[str, Any]

_RECORD = RootModel[Json]
# With no checksum, a damaged record may still be JSON.
_WRONG_SHAPE = (LookupError, ValueError, TypeError, AttributeError)
_UNCHANGED_RECORDS = ("summaries/*.json", "notices/queue/[!.]*")
_OUTDATED_CACHES = (
    "batches",
    f"training_sets/*/{'[0-9a-f]' * 16}",
    "analysis/*/.fingerprint",
    "cache/workload.json",
    "cache/comparisons/*.json",
    "cache/comparisons/*.png",
    "cache/plots/*/v*-*",
    "logs/export-*.json",
)
_STATE_KEYS = {"served", "pinned", "quarantined", "released", "kept", "decisions"}
_SHARED_NAMESPACE = "kernel_selector"
_EXPORT_DEFAULTS = {"namespace": _SHARED_NAMESPACE, "within": 0.95}
_FEEDBACK_PREFIX = "validation_failures_"
_SWEEP_NAME = re.compile(r"sweep_.+_[0-9]{8}_[0-9]{6}\.csv")
_BARRED_FROM_ALL = "(the kernel failed on several problems, and is barred from all)"
_NOTHING_VALID = "no valid timing is left"


@dataclass
class Migration:
    root: Path
    draft: Path
    unconverted: list[str] = field(default_factory=list)

    def run(self) -> list[str]:
        """Fills the draft. Returns the files that were damaged or missing, and so are left."""
        for pattern in _UNCHANGED_RECORDS:
            for path in self.root.glob(pattern):
                if (record := _read(path)) and not read_if_intact(_RECORD, path):
                    self._write(path, record)
        for folder in self.root.glob("drops/[!.]*/"):
            self._convert(folder / "drop.json", self._drop)
        if ledger := _read(self.root / "ledger.json"):
            with suppress(*_WRONG_SHAPE):  # `run` rebuilds a damaged one
                self._ledger(ledger)
        for path in self.root.glob("inbox/*/*.csv"):
            self._sidecar(path)
        for folder in self.root.glob("models/[!.]*/"):
            self._model(folder)
        for path in self.root.glob("exports/*/exports.json"):
            self._convert(path, _exports)
        for path in self.root.glob("autotune/*.json"):
            self._convert(path, _name_claims)
        for path in self.root.glob("validations/*/v*/[!.]*"):
            self._convert(path, _validation)
        for path in self.root.glob("training_sets/*/[!.]*/about.json"):
            if about := _read(path):  # the checks show it until the next training
                self._write(path.parent.with_name(path.name), about)
        self._dagster_log_level()
        return self.unconverted

    def _convert(self, path: Path, convert: Callable[[Path, Json], object]) -> Json | None:
        """Lets `convert` change a record in place, and stages it unless it stays the same."""
        with suppress(*_WRONG_SHAPE):
            if record := _read(path):
                convert(path, record)
                if record != _read(path) or not read_if_intact(_RECORD, path):
                    self._write(path, record)
                return record
        self.unconverted.append(self._name(path))
        return None

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _write(self, path: Path, record: Json) -> None:
        write_record(self.draft / self._name(path), _RECORD(record))

    def _set_keys(self, path: Path, values: Json) -> None:
        """Stages a YAML or JSON file with these keys set."""
        staged = self.draft / self._name(path)
        staged.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            shutil.copyfile(path, staged)
        set_keys(staged, values)

    def _drop(self, path: Path, drop: Json) -> None:
        if "source" in drop:
            drop["sidecar"] = drop.pop("source")
            drop["sidecar"] |= _writer_keys(drop["name"], path.with_name("content"))

    def _sidecar(self, path: Path) -> None:
        sidecar = path.with_name(f"{path.name}.source.yaml")
        with suppress(PipelineError, OSError):  # a person has broken or removed it
            if (keys := _writer_keys(path.name, path)) and "written_by" not in read_mapping(
                sidecar
            ):
                self._set_keys(sidecar, keys)

    def _ledger(self, ledger: Json) -> None:
        if "received" in ledger:
            return
        for file in [*ledger["files"].values(), *ledger.get("unread", {}).values()]:
            file["stat_key"] = file.pop("mark")
        for drop_id, result in ledger["drops"].items():
            self._manifest(drop_id, result)
            # With no settings digest, the next `run` reads every drop again.
            for name in ("recipe", "hashes", "stored_mark"):
                result.pop(name, None)
            result["tables_digest"] = result.pop("content")
            result |= _writer_keys(result["name"], self.root / "drops" / drop_id / "content")
            if not result.get("file_hash"):
                with suppress(PipelineError, OSError):  # it is set when the file is next read
                    result["file_hash"] = content_hash(self.root / "drops" / drop_id / "content")
        self._write(self.root / "ledger.json", ledger | {"keys": ledger["keys"], "received": []})

    def _manifest(self, drop_id: str, result: Json) -> None:
        """Lists a drop's intact tables in the cache. Format 1 had one digest for them all."""
        keys = result.get("hashes") or result["valid_rows"]
        names = {key: f"normalized/{key}/{drop_id}.parquet" for key in keys}
        hashes = {
            key: file_hash(self.root / name)
            for key, name in names.items()
            if os.access(self.root / name, os.R_OK)
        }
        are_all_intact = digest(list(hashes.values())) == result["content"]
        expected = result.get("hashes") or (hashes if are_all_intact else {})
        intact = [names[key] for key in hashes if hashes[key] == expected.get(key)]
        manifest = Manifest(inputs_digest="", files=checksums_of(self.root, intact))
        write_record(self.draft / manifest_name(f"drops/{drop_id}"), manifest)

    def _model(self, folder: Path) -> None:
        old_versions = {}
        for version_folder in folder.glob("v[0-9]*/"):
            path = version_folder / "version.json"
            is_intact = self._convert(path, self._version)
            old_versions[version_folder.name] = _read(path) if is_intact else None

        def convert_state(path: Path, state: Json) -> None:
            if not state.keys() >= _STATE_KEYS:  # with no checksum, only this shows a changed key
                raise ValueError(path)
            if "needs_retraining" not in state:
                self._state(state, old_versions)

        record, copy = folder / "service.json", folder / "service.copy.json"
        state = self._convert(record, convert_state)
        if copy.exists():
            self._convert(copy, convert_state)
        elif state:
            self._write(copy, state)

    def _state(self, state: Json, versions: dict[str, Json | None]) -> None:
        served = versions.get(f"v{state['served'][-1]}") if state["served"] else None
        waiting = versions.get(f"v{state.get('awaiting_validation')}")
        moves = [
            move for move in state["decisions"] if move["action"] in ("promoted", "rolled back")
        ]
        # An upgrade must not undo a rollback, or a person's choice.
        is_chosen = bool(moves) and (
            moves[-1]["action"] != "promoted" or moves[-1]["by"] == "person"
        )
        was_retrained = served and state.get("retrained_instead_of") == served["number"]
        state["needs_retraining"] = not (is_chosen or was_retrained) and any(
            self._is_outdated(version) for version in (served, waiting) if version
        )
        for decision in state["decisions"]:
            if decision["reason"].startswith(_NOTHING_VALID):
                decision["rule"] = "nothing_valid"
        has_own_namespace = state.pop("has_own_namespace", False) or any(
            version.get("has_own_namespace") for version in versions.values() if version
        )
        options = state.pop("export_options", None)
        with suppress(PipelineError):  # a broken settings file stops the export, and says so
            self._export_settings(state["key"], options, bool(versions) and not has_own_namespace)

    def _is_outdated(self, version: Json) -> bool:
        """Whether today's rules would give another model from the same drops."""
        if "is_comparable" in version:
            return False
        if version.get("rules", 1) > 1:
            return bool(version["rules"] == 2)
        later = (_read(self.root / "summaries" / f"{d['id']}.json") for d in version["drops"][1:])
        return (
            _is_sparse(version)
            or len({drop["toolchain"] for drop in version["drops"]}) > 1
            or any(summary and summary["valid_rows"] < summary["rows"] for summary in later)
        )

    def _export_settings(self, key: str, options: Json | None, shares_namespace: bool) -> None:
        """Writes the launchpad's saved options, and the header's namespace, to the model's file."""
        config = self.root / "assets_config"
        exported = _read(self.root / "exports" / key / "exports.json") or {}
        if not options and exported.get("formats") is None:
            options = exported.get("options")
        chosen = {n: v for n, v in (options or {}).items() if v and v != _EXPORT_DEFAULTS.get(n)}
        candidates = Path(chosen.get("candidates", ""))
        if candidates.is_file() and not (config / candidates).exists():
            chosen["candidates"] = str(candidates.resolve())
        shared = [read_mapping(path) for path in override_files("exports", config)]
        if shares_namespace and not any(settings.get("namespace") for settings in shared):
            chosen.setdefault("namespace", _SHARED_NAMESPACE)
        paths = override_files(f"exports/{key}", config)
        present = {name for path in paths for name, value in read_mapping(path).items() if value}
        if missing := {name: value for name, value in chosen.items() if name not in present}:
            self._set_keys(paths[-1] if paths else config / "exports" / f"{key}.yaml", missing)

    def _version(self, path: Path, version: Json) -> None:
        if "is_comparable" not in version:
            _update_version(version)
            Version.model_validate(version)
            for drop in version["drops"]:
                keys = _writer_keys(drop["name"], self.root / "drops" / drop["id"] / "content")
                if keys.get("written_by") == "validation" and not drop["valid_rows"]:
                    drop |= {"is_feedback": True, "barred_kernels": keys.get("barred_kernels", [])}
        folder = path.parent
        if not version.get("model_key"):
            version["model_key"] = _model_key(folder / "model")
        quality = folder / "quality.json"
        is_format1 = "model/model.kpmodel" not in version["files"]
        if not is_format1 and not version["model_key"] and (folder / "model").exists():
            self.unconverted.append(self._name(folder / "model" / "model.kpmodel"))
        if not is_format1 and first_damaged(folder, {quality.name: version["files"][quality.name]}):
            self.unconverted.append(self._name(quality))
        elif self._convert(quality, lambda *_: None) and not is_format1:
            version["files"] |= checksums(self.draft / self._name(folder))
        if is_format1 and (folder / "model").exists():
            self._format1_model(folder, version)
        elif is_format1:  # it was pruned, or is lost
            version["files"] = {"model": ""}
            self.unconverted.append(self._name(folder / "model"))

    def _format1_model(self, folder: Path, version: Json) -> None:
        """Writes the version's many files as one model file, and gives them all checksums."""
        from kernel_pipeline.workspace.migrations import format1_model  # it needs pandas

        if damaged := format1_model.unreadable_files(folder, version):
            version["files"] = dict.fromkeys(damaged, "")  # so that `status` names them
            self.unconverted += [self._name(folder / name) for name in damaged]
            return
        staged = self.draft / self._name(folder)
        (staged / "model").mkdir(parents=True)
        model = format1_model.read_model(folder / "model")
        model_file = ModelFile(model, Version.model_validate(version | {"files": {}}).info())
        (staged / "model" / "model.kpmodel").write_bytes(model_file.to_bytes())
        version["files"] = checksums(folder) | checksums(staged)
        del version["files"]["version.json"]

    def _dagster_log_level(self) -> None:
        path = self.root / "dagster" / "dagster.yaml"
        with suppress(PipelineError):  # there is none, or Dagster will name its mistake
            if "python_logs" not in read_mapping(path):
                self._set_keys(
                    path, {"python_logs": read_mapping(shipped("dagster.yaml"))["python_logs"]}
                )


def remove_outdated_caches(root: Path) -> None:
    for path in [path for pattern in _OUTDATED_CACHES for path in root.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def _read(path: Path) -> Json | None:
    """Reads a record that may have no checksum. Returns None if it cannot be read."""
    with suppress(OSError, ValueError):
        record = json.loads(path.read_bytes())
        if isinstance(record, dict) and (
            record.pop("checksum", None) is None or read_if_intact(_RECORD, path)
        ):
            return record
    return None


def _update_version(version: Json) -> None:
    is_rules1 = version.pop("rules", 1) == 1
    if is_rules1:
        version["partial"] = _is_sparse(version)
        version["winners_only"] = version["kernels"] > 1 and (
            version["pairs"] < 1.1 * version["problems"]
        )
        version["picks_timed"] = 1.0 if version["figures"] and not version["partial"] else None
        if version["figures"] and version["partial"]:
            version["figures"]["shortlist"] = None
    version["is_comparable"] = not (is_rules1 and version["partial"])
    version["settles_roles"] = version["follows_drops"] = not is_rules1
    if not version.get("predictor"):
        version["predictor"] = "fixed" if version["serves_fixed_ranking"] else "model"
    if not version.get("note_ids"):
        version["note_ids"] = [
            "too_little_data" if text.startswith("too little data") else ""
            for text in version["notes"]
        ]
    version["settings"].setdefault("start_from", "auto")
    version["inputs_digest"] = version.pop("fingerprint")
    version.setdefault("files", {})
    version.pop("has_own_namespace", None)


def _model_key(folder: Path) -> Json | None:
    """Reads the key from a version's model, unless that is pruned or damaged."""
    with suppress(OSError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
        if (folder / "features.json").exists():
            return dict(json.loads((folder / "features.json").read_bytes())["key"])
        with zipfile.ZipFile(folder / "model.kpmodel") as archive:
            return dict(json.loads(archive.read("model.json"))["model"]["features"]["key"])
    return None


def _is_sparse(version: Json) -> bool:
    return bool(version["pairs"] < 0.99 * version["problems"] * version["kernels"])


def _validation(path: Path, record: Json) -> None:
    if "needs_repeating" in record:
        return
    validation = Validation.model_validate(record)
    rules = record.pop("rules", 1)
    graded = [result for result in validation.results if result.efficiency is not None]
    if rules == 1 and graded:
        record["interval"] = interval_of_mean(np.array([result.efficiency for result in graded]))
        record["spot_check"] = len(graded) < 10
        if reason := fatal_reason(validation.results):
            record |= {"status": "failed", "grade": "failed", "reason": reason}
    record["needs_repeating"] = rules < 3
    if rules < 3:
        record["timed_rivals"] = validation.sample == "fresh"
    else:
        record["timed_rivals"] = met_rivals(validation.results)


def _exports(path: Path, record: Json) -> None:
    """With no checksums, an export may have been edited. An empty one has it set aside."""
    record.setdefault("checksums", dict.fromkeys(record.get("files", ()), ""))


def _name_claims(path: Path, record: Json) -> None:
    for origin in (claim["origin"] for claim in record["claims"]):
        if "stamp" in origin:
            origin["code_hash"] = origin.pop("stamp")


def _writer_keys(inbox_name: str, content: Path) -> Json:
    """Returns the sidecar keys for what one of our drops used to say by its name and wording."""
    name = inbox_name.rpartition("/")[2]
    if _SWEEP_NAME.fullmatch(name):
        return {"written_by": "sweep"}
    if not name.startswith(_FEEDBACK_PREFIX):
        return {}
    text = content.read_text("utf-8-sig", "replace") if content.is_file() else ""
    barred = {
        from_spreadsheet(row.get("kernel") or "")
        for row in csv.DictReader(io.StringIO(text))
        if (row.get("error") or "").endswith(_BARRED_FROM_ALL)
    }
    return {"written_by": "validation"} | ({"barred_kernels": sorted(barred)} if barred else {})
