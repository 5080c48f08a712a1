"""The entry point of `kernel-pipeline`: parsing, the layout of `--help`, and the exit status."""

import atexit
import gc
import io
import os
import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from kernel_pipeline.cli.commands import JOBS
from kernel_pipeline.cli.options import WorkspaceOption
from kernel_pipeline.cli.terminal import tell
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, cause_of


class CommandsByJob(TyperGroup):
    """Lists the commands by job, each with its first sentence in full."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, self.commands))
        for job, commands in JOBS.items():
            rows = []
            for name in (command.__name__ for command in commands):
                summary = (self.commands[name].help or "").split("\n")[0]
                rows.append((name.ljust(widest), summary))
            with formatter.section(job):
                formatter.write_dl(rows)


class StrictCommand(TyperCommand):
    """Refuses a repeated flag that takes one value, and shows no Python types in its help."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The parser would keep the last value of a repeated flag, and say nothing.
        options: list[Any] = self.make_parser(ctx).parse_args(args=list(args))[2]
        for option, count in Counter(options).items():
            if count > 1 and not (option.multiple or option.is_flag or ctx.resilient_parsing):
                raise WrongCall(f"{option.opts[0]} is given {count} times, but takes one value")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(argument.metavar for argument in self._params(ctx, "argument"))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = self._params(ctx, "option")
        for option in options:
            if not (option.metavar or option.is_flag):
                option.metavar = option.name.upper()
        sections = {
            "Arguments": [(param.metavar, param.help) for param in self._params(ctx, "argument")],
            "Options": [option.get_help_record(ctx) for option in options],
        }
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=22)

    def _params(self, ctx: Any, kind: str) -> list[Any]:
        return [param for param in self.get_params(ctx) if param.param_type_name == kind]


def _epilog(examples: list[str]) -> str:
    """Formats a command's examples. The backspace keeps the lines from being wrapped."""
    title = "Example" if len(examples) == 1 else "Examples"
    return "\n".join(["\b", f"{title}:", *(f"kernel-pipeline {line}" for line in examples)])


app = typer.Typer(
    name="kernel-pipeline",
    no_args_is_help=True,
    cls=CommandsByJob,
    epilog="New here? Try `kernel-pipeline demo`. `COMMAND --help` gives examples.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for commands in JOBS.values():
    for command, examples in commands.items():
        # As in CK's script, `--merge_with` is followed by any number of files.
        settings = {"allow_extra_args": command.__name__ == "convert"}
        # The flags after a program's name are that program's.
        settings["allow_interspersed_args"] = command.__name__ != "exec"
        app.command(cls=StrictCommand, epilog=_epilog(examples), context_settings=settings)(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("kernel-pipeline"))
        raise typer.Exit


@app.callback()
def common(
    workspace: WorkspaceOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the release.")
    ] = False,
) -> None:
    """Learn from benchmark timings which GPU kernel to run on each problem."""
    if workspace:
        os.environ["KERNEL_PIPELINE_WORKSPACE"] = str(workspace)


def main() -> None:
    # Arrow's own allocator hands pages back so eagerly that a large file spends longer in faults.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # The collector would otherwise walk every module that pandas loads, again and again.
    gc.set_threshold(100_000)
    gc.freeze()
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII locale has no × or –
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        app(prog_name="kernel-pipeline")
    except (PipelineError, OSError) as error:
        tell(f"error: {cause_of(error)}")
        sys.exit(2 if isinstance(error, WrongCall) else 1)
