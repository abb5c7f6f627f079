"""What programs are written against. To see it all: python tests/release/test_surface.py"""

import dataclasses
import inspect
from pathlib import Path
from typing import get_overloads

from pydantic import BaseModel
from typer.main import get_command

import planray
from planray.cli import application
from planray.contracts.fleet import BudgetUse, Fleet, ServerSummary, Spend, StrandedRun, UsageReport
from planray.contracts.results import Failure, RunSummary, StepReport, Wait
from planray.contracts.schedules import Schedule
from planray.contracts.settings.core import Settings
from planray.contracts.threads import ThreadSummary
from planray.contracts.usage import Usage
from planray.control.plan_memory import Memory
from planray.server.app import create_app
from planray.specialists.tools.tool import Options

REPORTS = [BudgetUse, Fleet, ServerSummary, Spend, StrandedRun, UsageReport]
REACHABLE = [Failure, Memory, RunSummary, Schedule, Settings, StepReport, ThreadSummary, Usage, Wait, *REPORTS]
"""Not exported, but users read their fields, write them in files or call their methods."""

BETWEEN_PACKAGES = {
    "Context": {"link", "notes", "reply", "resources"},
    "Memory": {"close", "expect", "learn", "recall"},
    "Tool": {"convert", "declared", "from_spec", "hidden", "invoke", "writes"},
}
"""Members that Planray's own packages share, and that the manual does not offer."""


def called(name, function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    kind = "async " * inspect.iscoroutinefunction(function)
    return f"{kind}{name}{inspect.Signature(bare)}"


def members(cls):
    if issubclass(cls, BaseModel):
        yield from (f"{cls.__name__}.{field}" for field in cls.model_fields)
        return
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    if cls in (planray.Runtime, planray.Home, planray.Client) or issubclass(cls, Exception):
        yield called(cls.__name__, cls.__init__)
    own = [base for base in cls.__mro__ if base.__module__.startswith("planray")]
    names = {*fields, *(name for base in own for name in (*vars(base), *inspect.get_annotations(base)))}
    for name in sorted(names - BETWEEN_PACKAGES.get(cls.__name__, set())):
        if not name.startswith("_"):
            member, full = getattr(cls, name, None), f"{cls.__name__}.{name}"
            if inspect.isfunction(member):
                yield from (called(full, form) for form in (member, *get_overloads(member)))
            else:
                yield full


def commands(words, command):
    options = [each for each in command.params if each.param_type_name == "option"]
    yield from (f"{words} {flag}" for each in options for flag in (*each.opts, *each.secondary_opts))
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield " ".join([words, *(each.name.upper() if each.required else f"[{each.name.upper()}]" for each in arguments)])
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{words} {name}", inner)


def surface():
    for name in planray.__all__:
        value = getattr(planray, name)
        yield called(name, value) if inspect.isfunction(value) else name
        yield from members(value) if inspect.isclass(value) else ()
        for member in getattr(value, "__all__", ()):
            inner = getattr(value, member)
            yield called(f"{name}.{member}", inner) if inspect.isfunction(inner) else f"{name}.{member}"
    for cls in REACHABLE:
        yield from members(cls)
    yield from (f"@tool {option}" for option in Options.__annotations__)
    yield from sorted(commands("planray", get_command(application())))
    for path, methods in create_app(None).openapi()["paths"].items():
        for method, route in methods.items():
            query = [f"?{each['name']}" for each in route.get("parameters", []) if each["in"] == "query"]
            yield " ".join([method.upper(), path, *query])


def extends(new, old):
    """Whether the signature `new` is `old` with more parameters at its end, all of them optional."""
    added = new.removeprefix(old.removesuffix(")") + ", ").removesuffix(")").split(", ")
    return new.startswith(old.removesuffix(")") + ", ") and all("=" in each or each == "*" for each in added)


def test_the_public_names_flags_and_routes_are_those_that_were_promised():
    promised = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
    offered = set(surface())
    gone = [line for line in promised - offered if not any(extends(new, line) for new in offered)]
    assert sorted(gone) == [], "programs may depend on these"
    assert sorted(offered - promised) == [], "add these to surface.txt, or make them private"


if __name__ == "__main__":
    print(*surface(), sep="\n")
