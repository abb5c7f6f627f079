"""`tools_from`: the tools of other libraries, and the methods of an object, as tools. Each is a write by default."""

import inspect
import logging
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from types import ModuleType
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.runtime.language.spelling import choice
from planray.specialists.tools import loading
from planray.specialists.tools.foreign_calls import Declare, described, langchain_tool
from planray.specialists.tools.tool import Options, Tool, tool

log = logging.getLogger("planray")


class ToolList(list[Tool[..., Any]]):
    """What `tools_from` returns. Unlike a plain list, it is found at the top level of a tools file."""


def tools_from(thing: Any, /, *, deps: Any = None, **options: Any) -> list[Tool[..., Any]]:
    """The tools in a Pydantic AI tool, toolset or agent, a LangChain tool or toolkit, an object, or a list.

    `options` are those of `@tool`. Each is one value for all the tools, or a mapping from names or patterns to values,
    as in `effect={"get_*": "read"}`. Pydantic AI's tools find `deps` in their `RunContext`; by default, the run's.
    """
    declare = Declarations(options)
    found = ToolList(_tools(thing, declare, deps))
    declare.require_all_used()
    if not found:
        raise PlanrayError("invalid_tool", f"tools_from found no tool in {thing!r:.80}")
    return found


class Declarations:
    """Options of `@tool`, for all tools or by name. Calling it with a tool's name gives that tool's options."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        for option in options.keys() - Options.__annotations__.keys():
            cure = choice(option, Options.__annotations__, "options")
            raise PlanrayError("invalid_tool", f"a tool has no option `{option}` ({cure})")
        self._options = options
        self._names: list[str] = []

    def __call__(self, name: str) -> dict[str, Any]:
        self._names.append(name)
        chosen = {}
        for option, value in self._options.items():
            if not isinstance(value, Mapping):
                chosen[option] = value
            elif keys := [name] if name in value else [key for key in value if fnmatchcase(name, key)]:
                chosen[option] = value[keys[0]]
        return chosen

    def require_all_used(self) -> None:
        """Refuse a name that is no tool's, since a misspelt one would leave its tool without the risk meant for it."""
        for option, value in self._options.items():
            for key in value if isinstance(value, Mapping) else ():
                if not any(fnmatchcase(name, key) for name in self._names):
                    cure = choice(key, self._names, "tools")
                    raise PlanrayError("invalid_tool", f"`{option}` names {key}, and there is no such tool ({cure})")


def _tools(thing: Any, declare: Declare, deps: Any) -> Iterator[Tool[..., Any]]:
    if isinstance(thing, list | tuple):
        for member in thing:
            yield from _tools(member, declare, deps)
        return
    loading.ship_by_name(thing)
    # Classes are told apart by name, so that a library is imported only by the program that uses it.
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(thing).__mro__}
    if kinds & {"pydantic_ai.Tool", "pydantic_ai.AbstractToolset", "pydantic_ai.Agent"}:
        from planray.specialists.agents.hosted.survey import definitions
        from planray.specialists.tools.toolsets import listed, toolset_tools

        loading.ship_by_name(deps)
        listing = definitions(thing) if "pydantic_ai.Agent" in kinds else listed(thing, deps)
        for fields, call in toolset_tools(thing, listing, declare, deps):
            yield described(fields, call)
    elif "langchain_core.BaseTool" in kinds:
        yield langchain_tool(thing, declare)
    elif "langchain_core.BaseToolkit" in kinds:
        yield from _tools(thing.get_tools(), declare, deps)
    elif "pydantic_ai.AbstractAgent" in kinds:
        raise PlanrayError("invalid_tool", f"give the Agent that this {type(thing).__name__} wraps")
    elif inspect.isroutine(thing):
        yield tool(thing, **declare(thing.__name__))
    elif isinstance(thing, type | ModuleType | str | Mapping | Tool):
        cure = "make an instance of it" if isinstance(thing, type) else "it takes tools of other libraries, and objects"
        raise PlanrayError("invalid_tool", f"tools_from cannot use {thing!r:.80}; {cure}")
    else:
        yield from _methods(thing, declare)


def _methods(owner: object, declare: Declare) -> Iterator[Tool[..., Any]]:
    # Looked up statically, so that no property runs.
    for name, member in inspect.getmembers_static(type(owner)):
        if name.startswith("_") or not (inspect.isfunction(member) or isinstance(member, staticmethod | classmethod)):
            continue
        if member.__module__.partition(".")[0] == "pydantic":
            continue  # A model's own methods, such as `model_dump`.
        method = getattr(owner, name)
        try:
            _ = tool(method).spec
        except PlanrayError as error:
            log.warning("%s.%s is not a tool: %s", type(owner).__name__, name, error)
        else:
            options: dict[str, Any] = {"name": name} | declare(name)
            yield tool(method, **options)
