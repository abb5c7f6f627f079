"""The interface for a planner written in Python. Whatever it answers is only a proposal, validated like any other."""

from typing import Any, Protocol

from planray.contracts.plan import Patch, Plan
from planray.contracts.planning import Impossible, PlanRequest, Proposal, Question
from planray.contracts.records import Model
from planray.contracts.values import plain

Answer = Plan | dict[str, Any] | list[Any] | Patch | Question | Impossible | None


class Planner(Protocol):
    """A planner written in Python, used in place of a model. Its plans are validated like a model's."""

    async def plan(self, request: PlanRequest) -> Answer:
        """The first plan for `request.goal`: a `Plan`, the same as a dict, or a list of steps."""

    async def replan(self, request: PlanRequest) -> Answer:
        """A `Patch` to `request.plan`, a whole new plan, or None to carry on."""


def as_proposal(answer: object) -> Proposal:
    match answer:
        case None:
            return Proposal(kind="carry_on")
        case Patch():
            return Proposal(kind="patch", body=_written(answer), reason=answer.reason)
        case Question():
            return Proposal(kind="question", body=answer.model_dump())
        case Impossible():
            return Proposal(kind="impossible", reason=answer.reason)
        case Plan() | dict():
            return Proposal(kind="plan", body=_written(answer))
        case list() | tuple():
            return Proposal(kind="plan", body={"steps": _written(answer)})
    raise TypeError(
        f"the planner returned a value of type {type(answer).__name__}; "
        "expected a Plan, a dict, a list of steps, a Patch, a Question, Impossible or None"
    )


def _written(value: Any) -> Any:
    """As plain data. Steps and plans keep only the fields that were written, as if they came from a file."""
    if isinstance(value, Model):
        return {name: _written(field) for name, field in value if name in value.model_fields_set}
    if isinstance(value, dict):
        return {key: _written(member) for key, member in value.items()}
    return [_written(member) for member in value] if isinstance(value, list | tuple) else plain(value, "the plan")
