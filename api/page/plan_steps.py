"""A plan as a list of steps that a reviewer can read, with those that can change the world first."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from planray.contracts.plan import Plan, Step
from planray.page.text import named_values
from planray.runtime.state.run_state import tools_of

_IN_THE_HEADING = ("id", "tool", "description", "args", "steps")


def plan_steps(plan: Plan, writes: Callable[[str], bool], length: int, most: int | None = None) -> dict[str, Any]:
    """`writes` says whether a tool does. Past `most` steps the rest are only counted."""
    found = [(number, name, step) for number, (name, step) in enumerate(_nested(plan.steps, ""), 1)]
    found.sort(key=lambda entry: not _may_write(entry[2], writes))
    settings = plan.model_dump(exclude_unset=True, exclude={"steps"}, warnings=False)
    return {
        "steps": [_step(number, name, step, writes, length) for number, name, step in found[:most]],
        "more": len(found) - len(found[:most]),
        "settings": named_values(settings, length),
    }


def _nested(steps: Sequence[Step], prefix: str) -> Iterator[tuple[str, Step]]:
    for step in steps:
        yield prefix + step.id, step
        yield from _nested(step.steps or (), f"{prefix}{step.id}{'' if step.for_each is None else '[each]'}.")


def _may_write(step: Step, writes: Callable[[str], bool]) -> bool:
    # A sub-plan, or an agent with no list of tools, chooses its calls later.
    unforeseen = step.kind == "goal" or (step.kind == "task" and step.tools is None)
    return unforeseen or any(map(writes, tools_of(step)))


def _step(number: int, name: str, step: Step, writes: Callable[[str], bool], length: int) -> dict[str, Any]:
    settings = step.model_dump(exclude_unset=True, exclude=set(_IN_THE_HEADING), warnings=False)
    certain = step.tool is not None and writes(step.tool)
    return {
        "number": number,
        "name": name,
        "does": step.tool or step.kind,
        "about": step.description,
        "effect": "writes" if certain else "may write" if _may_write(step, writes) else None,
        "args": named_values(step.args, length),
        "settings": named_values(settings, length),
    }
