"""Text, tables and pictures as the Dagster UI shows them."""

import re
from collections.abc import Iterable, Mapping, Sequence

import dagster as dg

MAX_ROWS = 200
_INLINE_MARKDOWN = 1000  # Dagster draws a shorter text in place
_MARKDOWN = re.compile(r"[\\\[\]<*~&|]|(?<!\w)_|_(?!\w)")


def table(rows: Iterable[Mapping[str, object]], most: int | None = MAX_ROWS) -> dg.MetadataValue:
    listed = [
        {name: "–" if cell is None else plain(str(cell)) for name, cell in row.items()}
        for row in rows
    ]
    if not listed:
        return dg.MetadataValue.text("none")
    if most and len(listed) > most:
        more = dict.fromkeys(listed[0], "")
        more[next(iter(more))] = f"and {len(listed) - most:,} more"
        listed[most:] = [more]
    return dg.MetadataValue.table(
        [dg.TableRecord(row) for row in listed],
        schema=dg.TableSchema([dg.TableColumn(name) for name in listed[0]]),
    )


def wide_table(rows: Sequence[Mapping[str, str]]) -> dg.MetadataValue:
    """Shows a table of Markdown cells behind a link. In place, it would push text out of view."""
    if not rows:
        return dg.MetadataValue.text("none")
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return dg.MetadataValue.md(text.ljust(_INLINE_MARKDOWN, "\n"))


def bullets(heading: str, lines: Iterable[str]) -> dg.MetadataValue:
    """Shows lines as text or a table. Markdown would be hidden behind a link."""
    listed = list(lines)
    if len(listed) == 1:
        return dg.MetadataValue.text(plain(listed[0]))
    return table({heading: line} for line in listed)


def plain(message: str) -> str:
    """Turns the backticks around a command into quotation marks, where no Markdown is drawn."""
    return re.sub("`([^`]+)`", r"“\1”", message)


def as_markdown(message: str) -> str:
    """Escapes a message, so that a file's name in it makes no link, image or emphasis."""
    return _MARKDOWN.sub(r"\\\g<0>", plain(message).replace("`", "'").replace("\n", " "))


def images(title: str, pictures: Mapping[str, bytes | None]) -> dict[str, dg.MetadataValue]:
    """Shows pictures inside Markdown, since Dagster has no image type."""
    from kernel_pipeline.report.analysis.drawing import data_url

    parts = [f"![{name}]({data_url(image)})" for name, image in pictures.items() if image]
    return {title: dg.MetadataValue.md("\n\n".join(parts))} if parts else {}
