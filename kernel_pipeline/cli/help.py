"""How the commands take their flags, and how `--help` lays them out."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperGroup

from kernel_pipeline.cli.commands import JOBS
from kernel_pipeline.runtime.errors import WrongCall


class ByJob(TyperGroup):
    """Lists the commands by job, each with its whole first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, self.commands))
        for job, commands in JOBS.items():
            names = (command.__name__ for command in commands)
            lines = ((name, self.commands[name].help or "") for name in names)
            with formatter.section(job):
                formatter.write_dl([(n.ljust(widest), text.split("\n")[0]) for n, text in lines])


class Plain(TyperCommand):
    """Names arguments and values in a user's words, and refuses a flag that it would drop."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The parser would keep the last value of a repeated flag, and say nothing.
        given: list[Any] = self.make_parser(ctx).parse_args(args=list(args))[2]
        for option, count in Counter(given).items():
            if count > 1 and not (option.multiple or option.is_flag or ctx.resilient_parsing):
                raise WrongCall(f"{option.opts[0]} is given {count} times, but takes one value")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options: list[Any] = [p for p in self.get_params(ctx) if p.param_type_name == "option"]
        for option in options:
            if not (option.metavar or option.is_flag):
                option.metavar = option.name.upper()
        records = [option.get_help_record(ctx) for option in options]
        for title, rows in (("Arguments", self._arguments()), ("Options", records)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=22)

    def _arguments(self) -> list[tuple[str, str]]:
        found: list[Any] = [each for each in self.params if each.param_type_name == "argument"]
        return [(each.metavar, each.help) for each in found]


def epilog(examples: list[str]) -> str:
    """Words a command's examples. The backspace keeps the lines from being wrapped."""
    title = "Example" if len(examples) == 1 else "Examples"
    return "\n".join(["\b", f"{title}:", *(f"kernel-pipeline {each}" for each in examples)])
