"""All the tools of a runtime: their specifications for planning and scheduling, and their code for executors."""

import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog, ToolSpec, names_a_module
from planray.specialists.extras import require_extra
from planray.specialists.secrets import Redactor
from planray.specialists.tools import loading
from planray.specialists.tools.foreign import ToolList
from planray.specialists.tools.tool import Tool

if TYPE_CHECKING:
    from planray.specialists.agents.hosted.attempts import HostedAgent

AnyTool = Tool[..., Any]


@dataclass(frozen=True)
class PoolTools:
    """The code of one pool's tools, by name."""

    tools: dict[str, AnyTool]
    agent: "HostedAgent | None" = None
    """If the pool's specialist is an agent with its own loop. Its tools are in `tools`, whatever pool they name."""


class Toolbox:
    """A runtime's tools. `catalog` has their specifications, and `pool_tools` gives the code for one pool."""

    def __init__(self, tools: Iterable[AnyTool], settings: Settings) -> None:
        self._tools: dict[str, AnyTool] = {}
        self._agents: dict[str, tuple[HostedAgent, list[str]]] = {}
        self._of_plans: dict[str, AnyTool] = {}
        for tool in tools:
            self._add(tool)
        self._redactor = Redactor(settings)
        self._specs = {name: _redacted(tool.spec, self._redactor) for name, tool in self._tools.items()}
        self.catalog: Catalog = self._specs

    @classmethod
    async def load(cls, tools: Sequence[AnyTool | ModuleType | str | Path], settings: Settings) -> "Toolbox":
        """`tools` are tools, Python files and modules. The configured ones are added, with MCP and built-in tools."""
        given = [_as_file(each) or each for each in (*tools, *settings.tools)]
        files = [each for each in given if isinstance(each, Path)]
        if files:
            loading.forget_stale(files)
        found = [tool for each in given for tool in _tools_of(each, settings)]
        if len(files) > 1:
            loading.refuse_name_clashes(files)
        if any(family for _, family in settings.builtin):
            from planray.specialists.builtin import configured

            found += configured(settings)
        if settings.openapi:
            require_extra("openapi", "[openapi]")
            from planray.specialists import openapi

            found += [tool for name, api in settings.openapi.items() for tool in openapi.tools(name, api)]
        if settings.mcp or settings.mcp_file:
            from planray.specialists.mcp.tools import discover

            found += await discover(settings)
        return cls(found, settings)

    def lacking(self, of_plans: Iterable[AnyTool]) -> list[AnyTool]:
        """Those of the tools that plans bring whose names are free. One plan's tool cannot stand for another's."""
        missing = []
        for tool in of_plans:
            if tool.name not in self._tools:
                missing.append(tool)
            elif tool.name not in self._of_plans:
                continue
            other = self._of_plans.setdefault(tool.name, tool)
            if not _same(other, tool):
                raise _duplicate(other, tool)
        return missing

    def supplement(self, tools: Iterable[AnyTool]) -> None:
        """Add those of `tools` whose names are free. `catalog` changes in place."""
        for tool in tools:
            if tool.name not in self._tools:
                self._specs |= {each.name: _redacted(each.spec, self._redactor) for each in (tool, tool.undo) if each}
                self._add(tool)

    def add_agent(self, pool: str, agent: "HostedAgent", tools: list[str]) -> None:
        self._agents[pool] = agent, tools

    def pool_tools(self, pool: str) -> PoolTools:
        agent, its_tools = self._agents.get(pool, (None, []))
        names = [name for name, spec in self.catalog.items() if spec.specialist == pool or name in its_tools]
        return PoolTools({name: self._tools[name] for name in names}, agent)

    def _add(self, tool: AnyTool) -> None:
        other = self._tools.setdefault(tool.name, tool)
        if other is not tool:
            raise _duplicate(other, tool)
        if tool.undo:
            self._add(tool.undo)


def _same(first: AnyTool, second: AnyTool) -> bool:
    one, other = first.function, second.function
    if first is second or (one.place, first.spec) != (other.place, second.spec):
        return first is second
    # A file that is loaded twice gives two objects for one tool, each with code of its own.
    reloaded = getattr(one.inner, "__code__", None) is not getattr(other.inner, "__code__", None)
    return reloaded or (one.inner, one.bound) == (other.inner, other.bound)


def _duplicate(first: AnyTool, second: AnyTool) -> PlanrayError:
    return PlanrayError(
        "duplicate_tool",
        f"two tools are called {second.name}, at {first.function.place} and {second.function.place}; "
        "give one another name with @tool(name=...)",
    )


def _redacted(spec: ToolSpec, redactor: Redactor) -> ToolSpec:
    """`spec` without secrets, which a parameter's default may hold if it was read from the environment."""
    return spec.model_copy(update={"parameters": redactor.value(spec.parameters)})


def _as_file(given: object) -> Path | None:
    if names_a_module(given) or not isinstance(given, str | Path):
        return None
    path = Path(given).expanduser().resolve()
    if path.is_dir():
        path /= "__init__.py"
    if not path.is_file():
        raise PlanrayError("invalid_tools", f"the tools file {path} does not exist")
    return path


def _tools_of(given: object, settings: Settings) -> list[AnyTool]:
    if isinstance(given, Tool):
        return [given]
    if isinstance(given, ToolList):
        return given
    if not isinstance(given, ModuleType | str | Path):
        cure = "decorate it with @planray.tool" if callable(given) else "give a tool, a Python file or a module"
        cure += ", or pass it through planray.tools_from"
        raise PlanrayError("invalid_tools", f"{getattr(given, '__name__', type(given).__name__)} is not a tool; {cure}")
    module = given if isinstance(given, ModuleType) else _imported(given, settings)
    tools = [each for each in vars(module).values() if isinstance(each, Tool) and not each.hidden]
    tools += [tool for each in vars(module).values() if isinstance(each, ToolList) for tool in each]
    if not tools:
        raise PlanrayError("invalid_tools", f"{given} has no tools; decorate its functions with @planray.tool")
    return tools


def import_source(source: str, settings: Settings) -> ModuleType:
    """A file or a module, imported as if it had been named as a source of tools."""
    if file := _as_file(source):
        loading.forget_stale([file])
    return _imported(file or source, settings)


def _imported(given: Path | str, settings: Settings) -> ModuleType:
    try:
        return loading.import_file(given) if isinstance(given, Path) else loading.import_named(given)
    except PlanrayError as error:
        if error.code in ("invalid_tool", "invalid_plan"):
            raise
        raise _import_failure(given, error, settings) from error
    except (Exception, SystemExit) as error:
        raise _import_failure(given, error, settings) from error


def _import_failure(given: object, error: BaseException, settings: Settings) -> PlanrayError:
    if isinstance(error, SyntaxError):
        place, reason = f"{error.filename or given}:{error.lineno or 1}: ", error.msg
    else:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        own = [frame for frame in frames if not loading.is_installed(frame.filename)] or frames
        place, reason = f"{own[-1].filename}:{own[-1].lineno}: " if own else "", str(error)
    message = f"cannot import the tools in {given}: {place}{type(error).__name__}: {reason}"
    return PlanrayError("invalid_tools", Redactor(settings).text(message))
