"""What an agent is made of. Anything in it that would act without being a step is refused, by name."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    Agent,
    CombinedToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    WrapperToolset,
)
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.mcp import MCPToolset

from planray.contracts.errors import PlanrayError
from planray.specialists.tools.toolsets import bare_context, spec_fields

AnyAgent = Agent[Any, Any]
Rename = Callable[[str], str]
"""From a tool's name in its own toolset to the name that the model sees."""


def leaves(agent: AnyAgent) -> Iterator[tuple[AbstractToolset[Any], Rename]]:
    """The toolsets that hold the agent's tools. One that has no id is given one, as durable execution requires."""
    for number, (leaf, rename) in enumerate(_leaves(CombinedToolset(agent.toolsets), str)):
        if isinstance(leaf, MCPToolset):
            leaf.id = leaf.id or f"toolset{number}"
        elif isinstance(leaf, FunctionToolset) and leaf.id is None:
            leaf._id = f"toolset{number}"
        yield leaf, rename


def _leaves(toolset: AbstractToolset[Any], outer: Rename) -> Iterator[tuple[AbstractToolset[Any], Rename]]:
    if isinstance(toolset, CombinedToolset):
        for member in toolset.toolsets:
            yield from _leaves(member, outer)
    elif isinstance(toolset, PrefixedToolset):
        yield from _leaves(toolset.wrapped, lambda name: outer(f"{toolset.prefix}_{name}"))
    elif isinstance(toolset, RenamedToolset):
        new_names = {old: new for new, old in toolset.name_map.items()}
        yield from _leaves(toolset.wrapped, lambda name: outer(new_names.get(name, name)))
    elif isinstance(toolset, WrapperToolset):
        yield from _leaves(toolset.wrapped, outer)
    else:
        yield toolset, outer


def model_name(agent: AnyAgent) -> str:
    assert agent.model
    name = agent.model if isinstance(agent.model, str) else agent.model.model_id
    return name if ":" in name else f"{name}:{name}"


async def definitions(agent: AnyAgent) -> list[dict[str, Any]]:
    """The `ToolSpec` fields of every tool that the agent can have, whatever its `prepare` functions hide in one run."""
    found = []
    for leaf, rename in leaves(agent):
        if isinstance(leaf, FunctionToolset):
            listed = [tool.tool_def for tool in leaf.tools.values()]
        else:
            async with leaf:
                listed = [tool.tool_def for tool in (await leaf.get_tools(bare_context(None))).values()]
        untrusted = isinstance(leaf, MCPToolset)
        found += [spec_fields(each) | {"name": rename(each.name), "untrusted": untrusted} for each in listed]
    return found


def require_supported(agent: Any) -> None:
    if not isinstance(agent, Agent):
        raise _refused(f"give a Pydantic AI Agent, or a pair of one and a function for its deps, not {agent!r:.60}")
    if agent.model is None:
        raise _refused("it has no model; give it one")
    if engine := BaseDurabilityCapability.from_agent(agent):
        raise _refused(f"it has {type(engine).__name__}, and can run on only one durable engine")
    for native in agent.root_capability.get_native_tools():
        if type(native).__name__ != "ToolSearchTool":  # Every agent has this one, which only finds its own tools.
            raise _refused(f"the provider would run its native tool {type(native).__name__}, outside policy")
    for leaf, _ in leaves(agent):
        if not isinstance(leaf, FunctionToolset | MCPToolset):
            raise _refused(f"the tools of its {leaf.label} are not known ahead; use a FunctionToolset or an MCPToolset")
        for tool in leaf.tools.values() if isinstance(leaf, FunctionToolset) else ():
            if tool.durable is False:
                raise _refused(f"its tool {tool.name} has durable=False, so it would run outside policy")
    _require_no_tools_in_wrappers(CombinedToolset(agent.toolsets))
    for capability in agent.root_capability.capabilities:
        probe = FunctionToolset[Any]()
        added: list[AbstractToolset[Any]] = []
        wrapped = capability.get_wrapper_toolset(probe) or probe
        _require_no_tools_in_wrappers(wrapped)
        wrapped.apply(added.append)
        if any(each is not probe for each in added):
            raise _refused(f"{type(capability).__name__} adds tools by wrapping, and they would run outside policy")


def _require_no_tools_in_wrappers(toolset: AbstractToolset[Any]) -> None:
    """Only a call that reaches a wrapper's inner toolset is a step. One that it answers itself is in every replay."""
    if isinstance(toolset, CombinedToolset):
        for member in toolset.toolsets:
            _require_no_tools_in_wrappers(member)
    elif isinstance(toolset, WrapperToolset):
        kind = type(toolset)
        if not any(method.__module__.startswith("pydantic_ai.") for method in (kind.get_tools, kind.call_tool)):
            raise _refused(f"{kind.__name__} lists and calls tools itself, and they could run outside policy")
        _require_no_tools_in_wrappers(toolset.wrapped)


def _refused(reason: str) -> PlanrayError:
    return PlanrayError("invalid_agent", reason)
