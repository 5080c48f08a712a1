"""What `--help` says beyond each command's own words: the jobs, and an example of each."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

# By job: each command, and its examples. The tests run them all through the parser.
JOBS = {
    "Get started": {
        "demo": ["demo"],
        "examples": ["examples"],
        "doctor": ["doctor"],
    },
    "Train a model": {
        "run": ["run timings.csv --device mi300x", "run timings.csv --device mi355x --replace"],
        "status": ["status", "status --json"],
        "ui": ["ui --port 3000"],
    },
    "Ask it, and ship it": {
        "select": [
            "select --problem 512x4096x4096 --top 3",
            "select --model mi300x --problems layers.csv --output picks.csv",
        ],
        "export": [
            "export --format cpp --output selector.hpp",
            "export --format hipblaslt --problems app.log --output out.txt",
        ],
        "workload": ["workload trace.json.gz --output workload.csv"],
    },
    "Judge it": {
        "evaluate": ["evaluate test.csv --baseline todays_picks.csv"],
        "validate": ["validate --model mi300x --fresh 50"],
        "report": ["report --output report.html"],
    },
    "Measure kernels": {
        "sweep": [
            "sweep --family triton --op gemm_universal",
            "sweep --shortlist --problems trace.json.gz",
        ],
        "kernels": ["kernels --config set.json --validate --arch gfx950"],
        "worker": ["worker --devices-only"],
    },
    "Overrule the gate": {
        "promote": ['promote --model mi300x --version 4 --reason "checked by hand"'],
        "rollback": ["rollback --model mi300x --pin"],
        "release": ['release night.csv --reason "the speed-up is real"'],
    },
    "Look into a file": {
        "convert": ["convert --input sweep.json --output rows.parquet"],
        "analyze": ["analyze timings.csv --device mi300x --o plots"],
    },
}


class ByJob(TyperGroup):
    """Lists the commands by job, each with its whole first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, self.commands))
        for job, names in JOBS.items():
            lines = ((name, self.commands[name].help or "") for name in names)
            with formatter.section(job):
                formatter.write_dl([(n.ljust(widest), text.split("\n")[0]) for n, text in lines])


class Plain(TyperCommand):
    """Names arguments and values in a user's words, where Typer would show Python's types."""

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
