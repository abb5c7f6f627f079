"""The tools worth showing to a planner when there are too many: those in use, then the best matches for the goal."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from planray.contracts.plan import Step
from planray.contracts.planning import PlanRequest
from planray.contracts.tools import ToolSpec

_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ENDING = re.compile(r"(?<=\w{3})(ies|ing|ed|es|e|s|y)$")


def select_tools(request: PlanRequest, size: int) -> list[ToolSpec]:
    """At most `size` tools, in the catalogue's order. The current plan's tools are kept even past that."""
    tools = request.tools
    if len(tools) <= size:
        return tools
    in_use = set(_named(request.plan.steps if request.plan else []))
    remembered = {name for plan in request.advice.examples for name in _named(plan.steps)}
    goal = request.goal
    query = [goal.objective, *goal.constraints, *goal.success, *request.inputs, request.reason]
    query += [answer for _, answer in request.answers]
    query += [problem for rejection in request.rejections for problem in rejection.problems]
    scores = _relevance(tools, set(_words(" ".join(query))))
    ranked = sorted(scores, key=lambda name: (name not in in_use, name not in remembered, -scores[name]))
    kept = in_use.union(ranked[:size])
    return [tool for tool in tools if tool.name in kept]


def _named(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        yield from (call.tool for call in (step, step.fallback, step.undo) if call and call.tool)
        yield from step.tools or ()
        yield from _named(step.steps or ())


def _words(text: str) -> list[str]:
    return [_ENDING.sub("", word) for word in _WORD.findall(_HUMP.sub(" ", text).casefold())]


def _relevance(tools: list[ToolSpec], query: set[str]) -> dict[str, float]:
    """BM25, with a tool's name counted twice."""
    texts = {
        tool.name: Counter(
            _words(" ".join([tool.name, tool.name, tool.description, *tool.parameters.get("properties", {})]))
        )
        for tool in tools
    }
    spread = Counter(word for text in texts.values() for word in text)
    usual = sum(text.total() for text in texts.values()) / len(texts) or 1

    def weight(word: str, text: Counter[str]) -> float:
        rarity = math.log(1 + (len(texts) - spread[word] + 0.5) / (spread[word] + 0.5))
        return rarity * text[word] / (text[word] + 0.3 + 0.9 * text.total() / usual)

    return {name: sum(weight(word, text) for word in text if word in query) for name, text in texts.items()}
