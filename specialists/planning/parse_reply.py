"""A planner's reply as a `Proposal`, and its steps one by one while it is still being written.

Both the plan format and the flat form of `reply_schemas.py` are read. What a step means is left to the validator.
"""

import ast
import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

from planray.contracts.planning import Proposal
from planray.contracts.values import from_json, jsonable
from planray.specialists.models.messages import CUT_OFF, JSON_START, ModelReply, json_in

UNREADABLE = "The reply could not be read"
_STRUCTURED = frozenset({"returns", "retry", "fallback", "undo", "estimate", "budget", "inputs", "steps"})
"""Fields that are never text, so text in one of them is JSON."""
_NEVER_BLOCKS = ("tool", "task", "goal", "ask", "sleep", "wait_for", "steps")
_MOST_PARSED = 10_000_000
"""Characters parsed in search of one step's end. A block is parsed again at each `}` in it, which is quadratic, so
past this limit streaming stops. The remaining steps then start when the whole reply has been read."""


def read_proposal(reply: ModelReply, replanning: bool) -> Proposal:
    try:
        if reply.cut:
            raise ValueError(CUT_OFF)
        return _proposal(json_in(reply.text), replanning)
    except json.JSONDecodeError as error:
        problem = f"it is not complete, valid JSON ({error})"
    except ValueError as error:
        problem = str(error)
    return Proposal(kind="unreadable", body=reply.text, reason=f"{UNREADABLE}: {problem}")


def _proposal(reply: Any, replanning: bool) -> Proposal:
    if not isinstance(reply, list | dict):
        raise ValueError("expected a JSON object with `steps`")
    fields = _flattened({"steps": reply} if isinstance(reply, list) else reply)
    kind = fields.pop("kind", "patch" if "drop" in fields else "plan")
    text = str(fields.pop("text", "") or fields.pop("reason", "") or "")
    if kind == "question" and text:
        choices = fields.get("choices")
        listed = [str(choice) for choice in choices] if isinstance(choices, list) else []
        return Proposal(kind="question", body={"text": text, "choices": listed})
    if kind == "search" and text:
        return Proposal(kind="search", reason=text[:500])
    if kind == "impossible" or (kind == "carry_on" and replanning):
        return Proposal(kind=kind, reason=text)
    if kind not in ("plan", "patch"):
        raise ValueError(
            f"a {kind} needs `text`" if kind in ("question", "search") else f"`kind` cannot be {kind!r} here"
        )
    patch = kind == "patch" and replanning
    steps = fields.get("steps", [] if patch else None)
    if not isinstance(steps, list):
        raise ValueError("expected a list in `steps`")
    body: dict[str, Any] = {name: value for name, value in fields.items() if value not in ("", None, [])}
    body["steps"] = []
    for step in steps:
        _place(_step(step), body["steps"])
    if patch:
        return Proposal(kind="patch", body=body | {"reason": text}, reason=text)
    return Proposal(kind="plan", body=body, reason=text)


def _flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """`fields` with the pairs in `more` among them."""
    if "more" not in fields:
        return dict(fields)
    flat = {name: value for name, value in fields.items() if name != "more" and value not in ("", None)}
    if "output" in flat:
        flat["output"] = _literal(flat["output"])
    for name, value in _pairs(fields["more"] or []).items():
        flat[name] = value
        if name in _STRUCTURED and isinstance(value, str):
            try:
                flat[name] = json_in(value)
            except ValueError as error:
                raise ValueError(f"`{name}` must hold an object ({error})") from None
    return flat


def _step(written: Any) -> Any:
    if not isinstance(written, dict):
        return written
    step = _flattened(written)
    if isinstance(step.get("args"), list):
        step["args"] = _pairs(step["args"])
        if not step["args"]:
            del step["args"]
    return step


def _pairs(pairs: Any) -> dict[str, Any]:
    if isinstance(pairs, dict):
        return pairs
    if not isinstance(pairs, list) or not all(isinstance(pair, dict) and "name" in pair for pair in pairs):
        raise ValueError('expected pairs such as [{"name": "city", "value": "Oslo"}] in `args` and `more`')
    return {str(pair["name"]): _literal(pair.get("value")) for pair in pairs}


def _literal(value: Any) -> Any:
    """A constant object or list that was written as an expression, as itself: now the validator can check it."""
    if isinstance(value, str) and value.startswith("${") and value.endswith("}"):
        source = value[2:-1].strip()
        for parse in (from_json, ast.literal_eval) if source.startswith(("{", "[")) else ():
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return jsonable(parse(source))
    return value


def _place(step: Any, steps: list[Any]) -> None:
    """Add `step` to `steps` or, if its id is `block.name`, to that block among them."""
    if isinstance(step, dict) and "." in str(step.get("id")):
        parent, _, name = str(step["id"]).partition(".")
        block = next((block for block in steps if isinstance(block, dict) and block.get("id") == parent), None)
        if block is not None and isinstance(block.setdefault("steps", []), list):
            return _place(step | {"id": name}, block["steps"])
    return steps.append(step)


class StepStream:
    """Takes a reply piece by piece, and passes on each top-level step as soon as it is complete.

    At each `}` it closes the brackets that would be open if a step had just ended, and parses the result. That succeeds
    only if a valid step did end there. A parser for partial JSON would not do: it also accepts a malformed step. The
    text of a finished step is dropped, so the time grows in proportion to the number of steps.
    """

    def __init__(self, on_step: Callable[[dict[str, Any]], None]) -> None:
        self._on_step = on_step
        self._text = ""
        """The reply so far or, once a step has ended, what came after the latest one."""
        self._after_step = False
        self._parsed = 0
        self._held: list[Any] = []
        """A step that may be a block, whose inner steps would follow it."""

    def feed(self, piece: str) -> None:
        for part in re.split(r"(?<=\})", piece):
            if self._parsed > _MOST_PARSED:
                return
            self._text += part
            if self._after_step and self._text.lstrip().startswith("]"):
                self._release(len(self._held))
            elif part.endswith("}") and (written := self._ended_step()) is not None:
                self._text, self._after_step, self._parsed = "", True, 0
                self._add(written)

    def _ended_step(self) -> dict[str, Any] | None:
        """The step whose closing brace is the last character of the text, if there is one."""
        self._parsed += len(self._text)
        with contextlib.suppress(ValueError, RecursionError):
            if self._after_step:
                # The text starts with the comma after the previous step, for which `null` stands in.
                steps = from_json(f"[null{self._text}]", strict=False)
            elif start := JSON_START.search(self._text):
                text = self._text[start.start() :]
                reply = from_json(text + ("]" if text[0] == "[" else "]}"), strict=False)
                steps = reply if isinstance(reply, list) else reply.get("steps")
            else:
                return None
            match steps:
                case [*_, dict() as step]:
                    return step
        return None

    def _add(self, written: dict[str, Any]) -> None:
        try:
            step = _step(written)
        except ValueError:
            return  # `read_proposal` will meet the same fault in the whole reply, and report it.
        _place(step, self._held)
        complete = self._held[-1] is step and any(field in step for field in _NEVER_BLOCKS)
        self._release(len(self._held) - (not complete))

    def _release(self, count: int) -> None:
        for _ in range(count):
            self._on_step(self._held.pop(0))
