"""The model planner: one request in, one proposal out. Validation, repair and limits are the Orchestrator's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from planray.contracts.planning import PlanRequest, Proposal
from planray.contracts.settings.core import Settings
from planray.specialists.models.calls import ModelCall
from planray.specialists.models.functions import decoded
from planray.specialists.models.messages import CUT_OFF, ChatMessage, ModelReply, Prompt, redacted
from planray.specialists.models.model_name import ModelName
from planray.specialists.planning.parse_reply import UNREADABLE, StepStream, read_proposal
from planray.specialists.planning.prompt import EXAMPLES, system_text, user_text
from planray.specialists.planning.reply_schemas import exact_schema, flat_schema
from planray.specialists.planning.simple_plans import SimplePlans, suits
from planray.specialists.planning.tool_search import select_tools

LONGEST_LOCAL_PLAN = 1024
"""Tokens, unless `max_tokens` is set. A local model writes a few a second, and a small one may never stop."""


def prepare_plan(
    model: str, request: PlanRequest, settings: Settings, on_step: Callable[[dict[str, Any]], None] | None = None
) -> ModelCall[Proposal]:
    """With `on_step` the reply is streamed, and each top-level step is passed on, in plan format, once it is whole."""
    name = ModelName.read(model, settings)
    request = redacted(request, settings)
    tools = select_tools(request, settings.planning.shortlist)
    if len(tools) == len(request.tools):
        request.searches_left = 0
    if name.local and not name.options.max_tokens:
        name = replace(name, options=name.options.model_copy(update={"max_tokens": LONGEST_LOCAL_PLAN}))
    if suits(name):
        simple = SimplePlans(request, tools)
        return ModelCall(name, simple.prompt(), simple.read)
    messages = [*(EXAMPLES if name.local else ()), ChatMessage("user", user_text(request))]
    structured = None
    if _needs_schema(name, request):
        schema = exact_schema(request, tools) if name.local else flat_schema(request)
        structured = Prompt(system_text(request, tools, flat=not name.local), messages, schema=schema)
    return ModelCall(
        name,
        Prompt(system_text(request, tools, flat=False), messages),
        lambda reply: _read(reply, request),
        structured=structured,
        on_text=StepStream(on_step).feed if on_step else None,
        after_cut=any(CUT_OFF in problem for rejection in request.rejections[-1:] for problem in rejection.problems),
    )


def _needs_schema(model: ModelName, request: PlanRequest) -> bool:
    """The flat schema and its pairs add about 400 tokens to a call, and ensure only that the reply can be read.

    So a model gets it once it has shown the need. One on the user's own machine, whose tokens are free, always does.
    """
    problems = (problem for rejection in request.rejections for problem in rejection.problems)
    return model.provider in ("local", "ollama") or any(UNREADABLE in each and CUT_OFF not in each for each in problems)


def _read(reply: ModelReply, request: PlanRequest) -> Proposal:
    proposal = read_proposal(reply, replanning=request.plan is not None)
    parameters = {tool.name: tool.parameters for tool in request.tools}
    pending = [proposal.body]
    while pending:
        if isinstance(part := pending.pop(), dict):
            if "args" in part and (schema := parameters.get(str(part.get("tool")))):
                part["args"] = decoded(part["args"], schema)
            pending += part["steps"] if isinstance(part.get("steps"), list) else []
    return proposal
