"""The command line. Each module of commands lists its own; this one puts them together and turns errors into exits."""

import asyncio
import functools
import io
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

import planray
from planray.cli.commands import chat, check, decide, evaluate, fleet, inspect, run, schedules, serve, upkeep
from planray.cli.exits import BAD_INPUT
from planray.cli.options import Command
from planray.cli.remote import with_database, with_server
from planray.cli.terminal import out, say
from planray.contracts.errors import InvalidPlan, PlanrayError

_LOCAL_ONLY = ("serve", "mcp", "schema", "eval", "verify", "migrate", "backup", "restore")
_WITHOUT_RUNS = ("schema", "eval")


def main(arguments: Sequence[str] | None = None) -> None:
    # Results are UTF-8, as the files that they came from are, whatever the locale says.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    application()(args=arguments, prog_name="planray")


def application() -> typer.Typer:
    app = typer.Typer(
        help="Runs plans for agents: checked first, stored, run in parallel, and resumed after any crash.",
        epilog="Exit codes: 0 succeeded, 1 failed or partial, 2 bad input, 3 waiting or paused, 4 cancelled, "
        "130 interrupted. Runs are kept in PLANRAY_HOME.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for module in (run, chat, serve, check, inspect, decide, schedules, fleet, upkeep, evaluate):
        for command in module.COMMANDS:
            name = command.__name__
            flagged = command if name in _LOCAL_ONLY else with_server(command)
            _register(app, name, flagged if name in _WITHOUT_RUNS else with_database(flagged))
    memory = typer.Typer(help="See and change what the planner remembers.", no_args_is_help=True)
    for name, command in check.MEMORY_COMMANDS.items():
        _register(memory, name, with_database(command))
    app.add_typer(memory, name="memory")
    return app


def _register(app: typer.Typer, name: str, command: Command) -> None:
    summary = (command.__doc__ or "").split(".")[0]
    app.command(name, short_help=f"{summary}.")(_blocking(command))


def _print_version(asked: bool) -> None:
    if asked:
        out(f"planray {planray.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _blocking(command: Command) -> Callable[..., None]:
    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        try:
            code = asyncio.run(command(**arguments))
        except InvalidPlan as error:
            say("The plan is not valid:", *(f"  {problem}" for problem in error.problems))
            code = BAD_INPUT
        except PlanrayError as error:
            say(f"planray: {error}")
            code = BAD_INPUT
        # The reader of a pipe may have gone, as with `| head`. If the flush fails here typer exits quietly, whereas at
        # the interpreter's exit Python would print an error.
        sys.stdout.flush()
        raise typer.Exit(code or 0)

    return call
