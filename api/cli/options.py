"""The arguments and flags that several commands share, so that each is spelled and explained once."""

from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Command = Callable[..., Coroutine[Any, Any, int | None]]
"""A command returns its exit code, or nothing for 0."""

PLAN_HELP = "A YAML or JSON file, - for standard input, or FILE.py:NAME for a plan in Python."

RunId = Annotated[str, Argument(metavar="RUN", help="The run's id, as `planray runs` lists it.")]
WaitId = Annotated[str, Argument(metavar="WAIT", help="A wait's id, or the name of a step that has had only one.")]
PlanFile = Annotated[str | None, Argument(metavar="PLAN", help=PLAN_HELP)]

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Tools = Annotated[
    list[str] | None, Option("--tools", metavar="FILE_OR_MODULE", help="Where the tools are. Can be repeated.")
]
ModelName = Annotated[str | None, Option("--model", metavar="PROVIDER:NAME", help="The model that plans.")]
Config = Annotated[Path | None, Option("--config", metavar="FILE", help="Settings, in place of ./planray.toml.")]
InProcess = Annotated[bool, Option("--in-process", help="Run in this process, without Ray.")]
Address = Annotated[
    str | None, Option("--address", metavar="RAY_ADDRESS", help="Join this Ray cluster, and start none.")
]
MetricsPort = Annotated[
    int | None,
    Option("--metrics-port", metavar="N", min=0, max=65535, help="Serve Prometheus metrics; 0 takes a free port."),
]

Inputs = Annotated[
    list[str] | None,
    Option("--input", metavar="NAME=VALUE", help="Text, or the type of the plan's default; NAME:=VALUE is JSON."),
]
Deps = Annotated[
    list[str] | None,
    Option("--deps", metavar="NAME=VALUE", help="Data for the tools, as ctx.deps; NAME:=VALUE is JSON."),
]
Budgets = Annotated[
    list[str] | None,
    Option("--budget", metavar="NAME=VALUE", help="A limit on tool_calls, model_calls, tokens, cost or time."),
]
NoCache = Annotated[bool, Option("--no-cache", help="Make every read, and refresh the cache with the results.")]
Review = Annotated[bool, Option("--review", help="Hold each version of the plan until a person approves it.")]
NewId = Annotated[str | None, Option("--id", metavar="RUN", help="The run's id. One is made up if none is given.")]

GoalText = Annotated[str | None, Option("--goal", metavar="TEXT", help="What to achieve; a model writes the plan.")]
Constraints = Annotated[
    list[str] | None, Option("--constraint", metavar="TEXT", help="A rule for the goal's plans. Can be repeated.")
]
Successes = Annotated[
    list[str] | None, Option("--success", metavar="TEXT", help="What must be true at the end. Can be repeated.")
]
Priority = Annotated[int, Option("--priority", metavar="N", help="Runs with a higher number get slots first.")]
