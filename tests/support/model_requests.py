"""Requests for a planner, and one call to the scripted model with them."""

from planray.contracts.planning import Goal, PlanRequest, Rejection
from planray.contracts.settings.core import Settings
from planray.contracts.tools import ToolSpec
from planray.specialists.planning.model_planner import prepare_plan
from planray.specialists.planning.parse_reply import UNREADABLE
from support.model_server import MODEL

WEATHER = ToolSpec(
    name="weather",
    description="The weather in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    effect="read",
)
STEP = {"id": "oslo", "tool": "weather", "args": {"city": "Oslo"}}
PLAN = {"steps": [STEP]}
GARBLED = Rejection(proposal='{"steps": [', problems=[UNREADABLE])
"""After this, a reply is held to a schema."""


def plan_request(objective="What is the weather in Oslo?", **fields):
    return PlanRequest(
        **{"run": "r1", "goal": Goal(objective=objective), "tools": [WEATHER], "max_steps": 200} | fields
    )


def planner_call(server, request=None, *, model=MODEL, on_step=None, options=None, **sections):
    settings = Settings.model_validate(server.config(options, models={"planner": model}, **sections))
    return prepare_plan(model, request or plan_request(), settings, on_step)
