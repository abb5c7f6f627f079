"""A planner's reply as a `Proposal`, and its steps one by one while it is still being written.

Both the plan format and the flat form of `schemas.py` are read. What a step means is left to the validator.
"""

import ast
import contextlib
import json
from collections.abc import Callable
from typing import Any

from planray.contracts.planning import Proposal
from planray.contracts.values import jsonable
from planray.specialists.models.messages import ModelReply, json_in

_STRUCTURED = frozenset({"returns", "retry", "fallback", "undo", "estimate", "budget", "inputs", "steps"})
"""Fields that are never text, so text in one of them is JSON."""
_NEVER_BLOCKS = ("tool", "task", "goal", "ask", "steps")


def read_proposal(reply: ModelReply, replanning: bool) -> Proposal:
    try:
        if reply.cut:
            raise ValueError("it was cut off at the limit on tokens; write a shorter one")
        return _proposal(json_in(reply.text), replanning)
    except json.JSONDecodeError as error:
        problem = f"it is not complete, valid JSON ({error})"
    except ValueError as error:
        problem = str(error)
    return Proposal(kind="unreadable", body=reply.text, reason=f"The reply could not be read: {problem}")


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
    if kind == "impossible" or (kind == "carry_on" and replanning):
        return Proposal(kind=kind, reason=text)
    if kind not in ("plan", "patch"):
        raise ValueError("a question needs `text`" if kind == "question" else f"`kind` cannot be {kind!r} here")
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
        for parse in (json.loads, ast.literal_eval) if source.startswith(("{", "[")) else ():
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
    """Takes a reply piece by piece, and passes on each top-level step as soon as it is whole."""

    def __init__(self, on_step: Callable[[dict[str, Any]], None]) -> None:
        self._on_step = on_step
        self._text: list[str] = []
        self._open: list[int] = []
        """Where each unclosed bracket stands."""
        self._string: int | None = None
        self._escaped = False
        self._last_string = ""
        self._steps_depth: int | None = None
        self._held: list[Any] = []
        """A step that may be a block, whose inner steps would follow it."""

    def feed(self, piece: str) -> None:
        for character in piece:
            self._text.append(character)
            if self._string is not None:
                self._in_string(character, self._string)
            elif character == '"' and self._open:
                self._string = len(self._text)
            elif character in "{[":
                named = len(self._open) == 1 and self._last_string == "steps" and self._steps_depth is None
                self._open.append(len(self._text) - 1)
                if character == "[" and (named or len(self._open) == 1):
                    self._steps_depth = len(self._open)
            elif character in "}]" and self._open:
                self._close()

    def _in_string(self, character: str, start: int) -> None:
        if character == '"' and not self._escaped:
            self._last_string, self._string = "".join(self._text[start:-1]), None
        self._escaped = character == "\\" and not self._escaped

    def _close(self) -> None:
        if len(self._open) == self._steps_depth:
            self._steps_depth = None
            self._release(len(self._held))
        start = self._open.pop()
        if len(self._open) != self._steps_depth:
            return
        try:
            step = _step(json_in("".join(self._text[start:])))
        except ValueError:
            return  # The whole reply will be unreadable too, and that is where it is reported.
        if isinstance(step, dict):
            _place(step, self._held)
            whole = self._held[-1] is step and any(field in step for field in _NEVER_BLOCKS)
            self._release(len(self._held) - (not whole))

    def _release(self, count: int) -> None:
        for _ in range(count):
            self._on_step(self._held.pop(0))
