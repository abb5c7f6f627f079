"""Pydantic AI's tools and toolsets, called outside any agent. A toolset is opened once for each executor."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_ai import (
    AbstractToolset,
    Agent,
    ApprovalRequired,
    CombinedToolset,
    FunctionToolset,
    ModelRetry,
    RunContext,
    RunUsage,
    Tool,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
)
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.test import TestModel

from planray.contracts.errors import ToolError
from planray.specialists.tools.foreign_calls import Call, Declare, did_nothing, invalid_arguments
from planray.specialists.tools.resources import Resource, resource
from planray.specialists.tools.tool import Context

Source = Tool[Any] | AbstractToolset[Any] | Agent[Any, Any]


async def listed(source: Source, deps: Any) -> list[dict[str, Any]]:
    """The `ToolSpec` fields of each tool."""
    async with _opened(source, deps) as toolset:
        tools = (await toolset.get_tools(bare_context(deps))).values()
        return [spec_fields(tool.tool_def) | {"untrusted": _of_an_mcp_server(toolset, tool)} for tool in tools]


def _of_an_mcp_server(toolset: AbstractToolset[Any], tool: Any) -> bool:
    leaves: list[AbstractToolset[Any]] = []
    toolset.apply(leaves.append)
    while hasattr(tool, "source_tool"):  # A tool of a `CombinedToolset` wraps that of its member.
        tool = tool.source_tool
    return not hasattr(tool, "call_func") and any(isinstance(leaf, MCPToolset) for leaf in leaves)


def toolset_tools(
    source: Source, listing: Coroutine[Any, Any, list[dict[str, Any]]], declare: Declare, deps: Any
) -> Iterator[tuple[dict[str, Any], Call]]:
    """The fields of each tool that `listing` finds, with the user's options, and the function that calls it."""

    @resource
    async def opened() -> AsyncIterator[AbstractToolset[Any]]:
        async with _opened(source, deps) as toolset:
            yield toolset

    # On a thread, because the caller is not async, and may be inside an event loop.
    with ThreadPoolExecutor(1) as thread:
        definitions = thread.submit(asyncio.run, listing).result()
    for definition in definitions:
        fields = definition | declare(definition["name"])
        yield fields, _caller(source, opened, definition["name"], fields, deps)


def spec_fields(definition: ToolDefinition) -> dict[str, Any]:
    """What a tool's definition says, as fields of a `ToolSpec`."""
    return {
        "name": definition.name,
        "description": definition.description or "",
        "parameters": definition.parameters_json_schema,
        "returns": definition.return_schema or None,
        "effect": "write",
        "risk": "high" if definition.kind == "unapproved" else "low",
    }


def deps_for(source: Source, data: Any) -> Any:
    """A run's deps in the type that `source` declares, which only an agent does."""
    if not isinstance(source, Agent) or source.deps_type in (object, type(None)):
        return data
    try:
        return TypeAdapter(source.deps_type).validate_python(data)
    except (ValidationError, PydanticUserError) as error:
        # Pydantic's own message would quote the deps, which are never shown to a model.
        why = invalid_arguments(error) if isinstance(error, ValidationError) else "it is not plain data"
        cure = "submit them as `deps`, or give the agent as (agent, make_deps)"
        raise ToolError(f"the deps do not fit the agent's deps_type: {why}; {cure}", code="invalid_deps") from None


@asynccontextmanager
async def threads_awaited() -> AsyncIterator[None]:
    """Do not end, even when cancelled, until the sync tools that Pydantic AI started on threads in here have.

    Otherwise a write that timed out would be reported as over while its thread still ran.
    """
    threads = ThreadPoolExecutor(64)
    try:
        with Agent.using_thread_executor(threads):
            yield
    finally:
        await asyncio.to_thread(threads.shutdown)


@asynccontextmanager
async def _opened(source: Source, deps: Any) -> AsyncIterator[AbstractToolset[Any]]:
    toolset: AbstractToolset[Any]
    if isinstance(source, Agent):
        toolset = CombinedToolset(source.toolsets)
    else:
        toolset = FunctionToolset([source]) if isinstance(source, Tool) else source
    async with await toolset.for_run(bare_context(deps)) as entered:
        yield await entered.for_run_step(bare_context(deps))


def bare_context(deps: Any, **fields: Any) -> RunContext[Any]:
    # A `RunContext` must have a model. No request is made to this one.
    return RunContext(deps=deps, model=TestModel(), usage=RunUsage(), **fields)


def _caller(
    source: Source, opened: Resource[AbstractToolset[Any]], name: str, fields: dict[str, Any], deps: Any
) -> Call:
    async def call(args: dict[str, Any], ctx: Context) -> Any:
        toolset = await ctx.use(opened)
        given = deps_for(source, ctx.deps) if deps is None else deps
        # Policy has ruled on the call, and has asked a person unless the operator chose otherwise, if its risk is high.
        context = bare_context(given, tool_name=name, tool_call_id=ctx.key, tool_call_approved=fields["risk"] == "high")
        tool = (await toolset.get_tools(context)).get(name)
        if tool is None:
            raise ToolError(f"the toolset no longer offers {name}", code="tool_unavailable")
        try:
            converted = tool.args_validator.validate_python(args)
        except ValidationError as error:
            raise invalid_arguments(error) from None
        try:
            async with threads_awaited():
                if tool.args_validator_func and inspect.isawaitable(
                    checking := tool.args_validator_func(context, **converted)
                ):
                    await checking
                result = await toolset.call_tool(name, converted, context, tool)
        except ApprovalRequired:
            raise ToolError(f'{name} asks for approval; give it risk="high"', code="approval_required") from None
        except (ModelRetry, ToolFailed) as error:
            # Pydantic AI also raises these for an MCP server's error, which does not say how much was done first.
            reported = fields["effect"] != "read" and _of_an_mcp_server(toolset, tool)
            if did_nothing(error, fields["effect"]) and not reported:
                raise ToolError(str(error)) from None
            raise
        return result.return_value if isinstance(result, ToolReturn) else result

    return call
