"""Results go to standard output. Progress and warnings go to standard error."""

import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.text import for_terminal, is_figure
from kernel_pipeline.runtime.errors import PipelineError

_LOG_SECONDS = 10


def show(text: str = "") -> None:
    print(for_terminal(text), flush=True)


def tell(text: str) -> None:
    print(for_terminal(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    tell(f"warning: {text}")


def deliver(text: str, output: Path | None) -> None:
    """Writes text to standard output, or to the named file, whole or not at all."""
    if output is None or str(output) == "-":
        sys.stdout.write(text)
    elif output.is_dir():
        raise PipelineError(f"{output} is a folder")
    elif output.exists() and not output.is_file():  # a pipe or a device
        output.write_text(text, encoding="utf-8")
    else:
        write_text(output.resolve(), text)


def show_table(rows: Sequence[Mapping[str, str]]) -> None:
    """Prints a table. Cells fold on a narrow terminal; into a pipe, each row is one line."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in rows[0] if rows else ():
        justify: Any = "right" if is_figure(row[name] for row in rows) else "left"
        table.add_column(Text(for_terminal(name)), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(for_terminal(cell)) for cell in row.values()))
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
    Console(width=width).print(table)


@contextmanager
def observing() -> Iterator[Observer]:
    """Shows progress: as bars on a terminal, and as a line now and then in a log."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    label = progress.TextColumn("{task.description}", markup=False)
    bars = progress.Progress(
        label,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        auto_refresh=False,
        disable=not console.is_terminal,
    )
    tasks: dict[str, progress.TaskID] = {}
    logged: dict[str, float] = {}

    def advance(what: str, done: int, total: int) -> None:
        if what not in tasks:
            tasks[what] = bars.add_task(what, total=total)
            logged[what] = time.monotonic()
            bars.start()
        bars.update(tasks[what], completed=done, total=total, refresh=True)
        is_due = done == total or time.monotonic() - logged[what] > _LOG_SECONDS
        if is_due and not console.is_terminal:
            left = next(task.time_remaining for task in bars.tasks if task.id == tasks[what])
            remaining = f", about {left:.0f} s remaining" if left else ""
            tell(f"{what}: {done:,} of {total:,}{remaining}")
            logged[what] = time.monotonic()
        if done == total:
            bars.remove_task(tasks.pop(what))
            if not tasks:
                bars.stop()

    try:
        yield Observer(warn, advance)
    finally:
        bars.stop()
