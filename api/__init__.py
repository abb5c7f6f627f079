"""Planray: a durable planner-executor runtime for AI agents.

The public API is what this module exports; its sub-packages are internal. Each name is imported at its first use, so
a program pays only for what it touches.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from planray import steps as steps
    from planray import testing as testing
    from planray.authoring.built import BuiltPlan as BuiltPlan
    from planray.authoring.plan_function import plan as plan
    from planray.blocking import run as run
    from planray.client import Client as Client
    from planray.contracts.errors import NOT_APPLIED as NOT_APPLIED
    from planray.contracts.errors import InvalidPlan as InvalidPlan
    from planray.contracts.errors import PlanrayError as PlanrayError
    from planray.contracts.errors import ToolError as ToolError
    from planray.contracts.errors import TransientError as TransientError
    from planray.contracts.events import Event as Event
    from planray.contracts.files import File as File
    from planray.contracts.plan import Patch as Patch
    from planray.contracts.plan import Plan as Plan
    from planray.contracts.plan import Step as Step
    from planray.contracts.planning import Goal as Goal
    from planray.contracts.planning import Impossible as Impossible
    from planray.contracts.planning import PlanRequest as PlanRequest
    from planray.contracts.planning import Question as Question
    from planray.contracts.results import Result as Result
    from planray.contracts.threads import Message as Message
    from planray.contracts.tools import Principal as Principal
    from planray.contracts.usage import Budget as Budget
    from planray.home import Home as Home
    from planray.run_handle import Run as Run
    from planray.runtime_api import Runtime as Runtime
    from planray.specialists.planning.interface import Planner as Planner
    from planray.specialists.tools.foreign import tools_from as tools_from
    from planray.specialists.tools.resources import resource as resource
    from planray.specialists.tools.tool import Context as Context
    from planray.specialists.tools.tool import Tool as Tool
    from planray.specialists.tools.tool import tool as tool
    from planray.thread_handle import Thread as Thread

__version__ = "0.2.0"

_EXPORTS = {
    "authoring.built": ["BuiltPlan"],
    "authoring.plan_function": ["plan"],
    "blocking": ["run"],
    "client": ["Client"],
    "contracts.errors": ["NOT_APPLIED", "InvalidPlan", "PlanrayError", "ToolError", "TransientError"],
    "contracts.events": ["Event"],
    "contracts.files": ["File"],
    "contracts.plan": ["Patch", "Plan", "Step"],
    "contracts.planning": ["Goal", "Impossible", "PlanRequest", "Question"],
    "contracts.results": ["Result"],
    "contracts.threads": ["Message"],
    "contracts.tools": ["Principal"],
    "contracts.usage": ["Budget"],
    "runtime_api": ["Runtime"],
    "run_handle": ["Run"],
    "thread_handle": ["Thread"],
    "home": ["Home"],
    "specialists.planning.interface": ["Planner"],
    "specialists.tools.foreign": ["tools_from"],
    "specialists.tools.resources": ["resource"],
    "specialists.tools.tool": ["Context", "Tool", "tool"],
}
_PUBLIC_MODULES = ["steps", "testing"]

# Type checkers must not see these: they would take a misspelt name for an export.
if not TYPE_CHECKING:
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted([*_MODULES, *_PUBLIC_MODULES])

    def __getattr__(name: str) -> object:
        if name in _PUBLIC_MODULES:
            return import_module(f"planray.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'planray' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"planray.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
