"""Takes the user's agents in, as specialists whose tools are in the catalog."""

import asyncio
import importlib
from collections.abc import Mapping
from typing import Any

from planray.contracts.errors import PlanrayError, ToolError
from planray.contracts.settings.core import Settings
from planray.contracts.tools import DEFAULT_POOL, ToolSpec
from planray.specialists.tools import loading
from planray.specialists.tools.foreign_calls import described
from planray.specialists.tools.registry import Toolbox, import_source

MAX_TURNS = 50
"""Pydantic AI's own limit on requests, which an agent keeps unless its specialist has `max_turns`."""


async def register_agents(given: Mapping[str, Any], settings: Settings, toolbox: Toolbox) -> Settings:
    """Add these agents and the configured ones to `toolbox`, and return the settings with a specialist for each."""
    sources = {name: each.agent for name, each in settings.specialists.items() if each.agent and name not in given}
    agents = {name: _imported(name, source, settings) for name, source in sources.items()} | dict(given)
    if not agents:
        return settings
    await asyncio.to_thread(importlib.import_module, f"{__package__}.attempts")
    specialists = dict(settings.specialists)
    for name, entry in agents.items():
        try:
            fields = await _register(name, entry, toolbox)
        except PlanrayError as error:
            raise PlanrayError(error.code, f"the agent {name}: {error}") from None
        configured = settings.specialist(name)
        if configured.model not in (None, fields["model"]):
            raise PlanrayError("invalid_config", f"specialists.{name}.model: the agent has its own, {fields['model']}")
        fields["description"] = fields["description"] or configured.description
        fields["max_turns"] = configured.max_turns if "max_turns" in configured.model_fields_set else MAX_TURNS
        specialists[name] = configured.model_copy(update=fields | {"agent": sources.get(name, name)})
    return settings.model_copy(update={"specialists": specialists})


def _imported(name: str, source: str, settings: Settings) -> Any:
    place, _, member = source.rpartition(":")
    found = getattr(import_source(place, settings), member, None) if place else None
    if found is None:
        raise PlanrayError("invalid_config", f"specialists.{name}.agent: there is no {source}; write FILE.py:NAME")
    return found


async def _register(name: str, entry: Any, toolbox: Toolbox) -> dict[str, Any]:
    """The fields of the agent's specialist."""
    from planray.specialists.agents.hosted.attempts import HostedAgent
    from planray.specialists.agents.hosted.survey import definitions, model_name, require_supported

    if name == DEFAULT_POOL:
        raise PlanrayError("invalid_agent", "that name is the pool of the tools that name no other; choose another")
    agent, make_deps = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, None)
    require_supported(agent)
    loading.ship_by_name(agent)
    tools = await definitions(agent)
    for fields in tools:
        known = toolbox.catalog.get(fields["name"])
        if known and _differs(known, fields):
            raise PlanrayError("duplicate_tool", f"another tool is called {known.name}; give one of them another name")
    # A tool that the runtime has already is how the user declares one of the agent's. The rest are for the agent alone.
    # One of those that requires approval needs no high risk, as the agent asks for that approval itself.
    toolbox.supplement(
        described(fields | {"specialist": name, "hidden": True, "risk": "low"}, _only_for_its_agent) for fields in tools
    )
    names = [fields["name"] for fields in tools]
    toolbox.add_agent(name, HostedAgent(agent, make_deps, model_name(agent)), names)
    return {"model": model_name(agent), "tools": names, "description": agent.description}


def _differs(known: ToolSpec, fields: dict[str, Any]) -> bool:
    """Whether `known` cannot stand for the agent's tool. A user can declare that one trusted; another agent cannot."""
    same_names = set(known.parameters.get("properties", ())) == set(fields["parameters"].get("properties", ()))
    return not same_names or (known.hidden and fields["untrusted"] and not known.untrusted)


async def _only_for_its_agent(args: dict[str, Any], ctx: Any) -> Any:
    """Such a tool's code is reached through its agent's loop. This is called if a run is resumed without that agent."""
    raise ToolError("this tool belongs to an agent, and only that agent can call it", code="tool_unavailable")
