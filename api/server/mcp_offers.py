"""What an MCP client is offered: the caller's tools, the named plans, and running any plan. Nothing here approves."""

import logging
import re
from typing import Any

from mcp_types import Tool, ToolAnnotations

from planray.contracts.errors import PlanrayError
from planray.contracts.tools import ToolSpec
from planray.contracts.values import jsonable
from planray.runtime.language.templates import templated
from planray.server.service import Service
from planray.server.tokens import Caller

log = logging.getLogger("planray.server")

RUN_PLAN = Tool(
    name="planray_run_plan",
    description="""\
Run several of this server's tools as one plan, in parallel where they do not depend on each other. For example:
{"steps": [{"id": "found", "tool": "TOOL", "args": {"NAME": "VALUE"}},
 {"id": "sent", "for_each": "${found}", "when": "item.total > 5", "tool": "OTHER", "args": {"to": "${item.email}"}}],
 "output": "${len(sent)}"}
`when` and ${...} hold Python expressions, in which a step's id is its result.""",
    input_schema={
        "type": "object",
        "properties": {
            "plan": {"type": ["object", "string"], "description": "The plan, its YAML, or a named plan's name."},
            "inputs": {"type": "object", "description": "What the plan reads as inputs.NAME."},
            "id": {"type": "string", "description": "A name for the run. One name is one run; a new name, a new run."},
        },
        "required": ["plan"],
        "additionalProperties": False,
    },
)
RUN_STATUS = Tool(
    name="planray_run_status",
    description="Where a run stands, with its result if it has ended. It changes nothing.",
    input_schema={
        "type": "object",
        "properties": {"run": {"type": "string"}},
        "required": ["run"],
        "additionalProperties": False,
    },
    annotations=ToolAnnotations(read_only_hint=True),
)

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def offers(service: Service, caller: Caller) -> dict[str, Tool]:
    """By name. Raises `forbidden` for a token that may not even read."""
    caller.require("read")
    if "submit" not in caller.may:
        return {RUN_STATUS.name: RUN_STATUS}
    found = [_of_tool(spec) for spec in service.tools(caller)]
    return {offer.name: offer for offer in (*found, *named_plans(service), RUN_PLAN, RUN_STATUS)}


def named_plans(service: Service) -> list[Tool]:
    """Each with its objective and a schema of its inputs."""
    found = []
    for name in service.control.settings.plans:
        try:
            found.append(_of_plan(name, service.control.admission.named_plan(name).data))
        except PlanrayError as error:
            log.warning("The plan %s is not offered: %s", name, error)
    return found


def _of_tool(spec: ToolSpec) -> Tool:
    hints = ToolAnnotations(read_only_hint=spec.effect == "read", open_world_hint=spec.untrusted)
    schema = jsonable(spec.parameters) | {"type": "object"}
    return Tool(name=spec.name, description=spec.description, input_schema=schema, annotations=hints)


def _of_plan(name: str, data: Any) -> Tool:
    """A plan's parameters are its inputs. Those that it reads and has no default for are required."""
    fields = jsonable(data) if isinstance(data, dict) else {}
    defaults = fields["inputs"] if isinstance(fields.get("inputs"), dict) else {}
    properties = {
        key: {"default": value} | ({"type": _TYPES[type(value)]} if value is not None else {})
        for key, value in defaults.items()
    }
    expressions = " ".join(text for _, text in templated(data))
    required = sorted(set(re.findall(r"(?<![\w.])inputs\.(\w+)\b(?!\()", expressions)) - defaults.keys())
    schema = {"type": "object", "properties": properties | {key: {} for key in required}, "required": required}
    return Tool(name=name, description=str(fields.get("objective") or f"Run the plan {name}."), input_schema=schema)
