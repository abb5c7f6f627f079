"""Pydantic's findings about the shape of a plan or a patch, in the words of a plan."""

from typing import Any

from pydantic import BaseModel, ValidationError

from planray.contracts.plan import Call, Estimate, Plan, Retry, Step
from planray.contracts.usage import Budget
from planray.runtime.language.problems import Problems
from planray.runtime.language.spelling import listing, nearest, quoted
from planray.runtime.language.templates import Path

_PARTS: dict[str, type[BaseModel]] = {"retry": Retry, "estimate": Estimate, "budget": Budget}
_PARTS |= {"fallback": Call, "undo": Call}
_OTHER_WORDS = {"needs": "depends_on", "if": "when", "condition": "when", "name": "id", "retries": "retry"}
_OTHER_WORDS |= dict.fromkeys(("arguments", "params", "parameters", "with", "input", "inputs"), "args")
_OTHER_WORDS |= {"deps": "depends_on", "dependencies": "depends_on", "goal": "objective", "tasks": "steps"}
_EXPECTED = {
    "model_type": "expected a mapping",
    "dict_type": "expected a mapping",
    "list_type": "expected a list",
    "string_type": "expected text",
}


def add_shape_problems(error: ValidationError, data: Any, problems: Problems, top: type[BaseModel] = Plan) -> None:
    reported = set()
    for fault in error.errors(include_url=False):
        path = _within(data, fault["loc"])
        last = str(fault["loc"][-1]) if fault["loc"] else ""
        if fault["type"] == "missing":
            problems.add("missing_field", f"`{last}` is missing", path, f"add `{last}`")
        elif fault["type"] in ("extra_forbidden", "invalid_key"):
            known = (_PARTS.get(path[-2], Step) if len(path) > 1 else top).model_fields
            meant = _OTHER_WORDS.get(last)
            cure = f"did you mean {meant!r}?" if meant in known else nearest(last, known)
            cure = cure or f"the fields are {listing(known, 30)}"
            problems.add("unknown_field", f"there is no field {quoted(last)}", path, cure)
        elif path not in reported:  # A union fails once for each of its members.
            reported.add(path)
            words = fault["msg"].replace("Input should be", "expected").removeprefix("Value error, ")
            words = _EXPECTED.get(fault["type"], words.split(", unable")[0])
            message = words if ", not " in words else f"{words}, not {quoted(fault['input'])}"
            problems.add("invalid_field", message, path, _shape_cure(path, fault["input"]))


def _shape_cure(path: Path, value: Any) -> str | None:
    name = path[-1] if path else None
    if name in _PARTS:
        return f"its fields are {listing(_PARTS[name].model_fields)}"
    if name == "after":
        return "to run after a step, use depends_on"
    if name == "steps" or path[-2:-1] == ("steps",):
        return "start each step with `- id: NAME`"
    if isinstance(value, str) and "${" in value:
        return "this field takes no template" if name != "args" else "give each argument its own template"
    return 'text that holds ": " needs quotes' if isinstance(value, dict) else None


def _within(data: Any, location: Path) -> Path:
    """As much of pydantic's location as is a path in `data`; it goes on to name the member of a union."""
    for depth, key in enumerate(location):
        if not (key in data if isinstance(data, dict) else isinstance(data, list) and isinstance(key, int)):
            return location[:depth]
        data = data[key]
    return location
