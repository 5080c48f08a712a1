"""Figures, tables and checks as the Dagster UI shows them."""

from collections.abc import Iterable, Mapping

import dagster as dg

MAX_ROWS = 200


def table(rows: Iterable[Mapping[str, object]]) -> dg.MetadataValue:
    listed = [
        {name: "–" if cell is None else str(cell) for name, cell in row.items()} for row in rows
    ]
    if not listed:
        return dg.MetadataValue.text("none")
    if len(listed) > MAX_ROWS:
        more = dict.fromkeys(listed[0], "")
        more[next(iter(more))] = f"and {len(listed) - MAX_ROWS:,} more"
        listed[MAX_ROWS:] = [more]
    return dg.MetadataValue.table(
        [dg.TableRecord(row) for row in listed],
        schema=dg.TableSchema([dg.TableColumn(name) for name in listed[0]]),
    )


def bullets(lines: Iterable[str]) -> dg.MetadataValue:
    """Shows lines as text or a table. Markdown would be hidden behind a link."""
    listed = list(lines)
    if len(listed) == 1:
        return dg.MetadataValue.text(listed[0])
    return table({"each": line} for line in listed)


def images(title: str, pictures: Mapping[str, bytes | None]) -> dict[str, dg.MetadataValue]:
    """Shows pictures inside Markdown, since Dagster has no image type."""
    from kernel_pipeline.report.analysis.drawing import data_url

    parts = [f"![{name}]({data_url(image)})" for name, image in pictures.items() if image]
    return {title: dg.MetadataValue.md("\n\n".join(parts))} if parts else {}


def check(
    name: str,
    faults: list[str],
    all_well: str,
    *,
    severe: bool = False,
    details: Mapping[str, dg.MetadataValue] | None = None,
) -> dg.AssetCheckResult:
    more = f" (and {len(faults) - 3} more)" if len(faults) > 3 else ""
    return dg.AssetCheckResult(
        check_name=name,
        passed=not faults,
        severity=dg.AssetCheckSeverity.ERROR if severe else dg.AssetCheckSeverity.WARN,
        description="; ".join(faults[:3]) + more if faults else all_well,
        metadata={"why": bullets(faults[:MAX_ROWS] or [all_well]), **(details or {})},
    )
