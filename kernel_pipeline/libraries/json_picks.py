"""The picks as JSON, for a user's own program."""

import json
from collections.abc import Sequence

from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.results import Export
from kernel_pipeline.libraries.picks import Tally, wanted_of
from kernel_pipeline.runtime.values import digest


def write(exporters: Sequence[Exporter]) -> Export:
    """Lists each distinct problem with its pick, or with `top`, once for each of its first few."""
    tally = Tally()
    entries: dict[str, list[dict[str, object]]] = {}
    for wanted in wanted_of(exporters, tally, None, exporters[0].options.top or 1):
        model = wanted.exporter.selector.key
        if (identity := digest(model, wanted.fields)) in entries:
            continue
        tally.written.append(wanted)
        kind = {part: word for part, word in wanted.kind._asdict().items() if word}
        for rank, pick in enumerate(wanted.ranked, 1):
            answer = {
                "rank": rank,
                "kernel": pick.kernel,
                "parameters": pick.parameters,
                "predicted_ms": float(f"{pick.ms:.6g}"),
                "in_range": wanted.in_range,
                "model": model,
            }
            fields = {f"given_{n}" if n in answer else n: v for n, v in wanted.fields.items()}
            entries.setdefault(identity, []).append(kind | fields | answer)
    document = {
        "made_by": "kernel-pipeline",
        "versions": {each.selector.key: each.selector.version for each in exporters},
        "problems": [entry for own in entries.values() for entry in own],
    }
    return tally.export(json.dumps(document, indent=1) + "\n")
