"""Turns mistakes in settings, arguments and request bodies into messages that name the key and suggest a spelling."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Settings

M = TypeVar("M", bound=BaseModel)

_REWORDED = {"model_type": "expected a table", "dict_type": "expected a table", "missing": "is required"}

Keys = tuple[str | int, ...]


def checked(model: type[M], value: Any, name: str) -> M:
    """The argument `name` as a `model`, or an error that says what is wrong with it."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        lines = [f"{name}: {complaint}" for _, complaint in complaints(model, error)]
        raise PlanrayError("invalid_argument", "\n".join(lines)) from None


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `name` is most likely a misspelling of, if one is close enough."""
    return next(iter(get_close_matches(name, list(known), n=1, cutoff=cutoff)), None)


def complaints(model: type[BaseModel], error: ValidationError) -> list[tuple[Keys, str]]:
    """A line for each mistake that pydantic found, with the key as the user wrote it."""
    found: dict[Keys, list[str]] = {}
    for mistake in error.errors():
        keys = _without_labels(model, mistake["loc"])
        text = _REWORDED.get(mistake["type"]) or mistake["msg"].removeprefix("Value error, ")
        if mistake["type"] == "extra_forbidden":
            fields = fields_at(model, keys)
            keys = (*keys, mistake["loc"][-1])
            meant = nearest(str(keys[-1]).lower(), fields)
            text = f"unknown key (did you mean {meant}?)" if meant else f"unknown key (known: {', '.join(fields)})"
        elif model is Settings and keys == ("model",):
            text += "; the planner's model is `planner` under [models]"
        found.setdefault(keys, []).append(text.replace("Input should be", "expected"))
    # When a value fits no member of a union, pydantic reports an error for each member. Keep the deepest errors: they
    # come from the member that matched furthest, which is most likely the one that the user meant.
    deepest = [keys for keys in found if not any(other[: len(keys)] == keys != other for other in found)]
    return [(keys, f"{_dotted(keys)}{', or '.join(dict.fromkeys(found[keys]))}") for keys in deepest]


def _dotted(keys: Keys) -> str:
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
    return f"{path}: " if path else ""


def _without_labels(model: type[BaseModel], location: Keys) -> Keys:
    """Pydantic puts the name of a union's member into a location. Only real keys are kept."""
    keys: Keys = ()
    for key in location:
        if _types(model, (*keys, key)):
            keys = (*keys, key)
    return keys


def fields_at(model: type[BaseModel], keys: Keys) -> list[str]:
    """The field names that are allowed in the table at `keys`."""
    return [field for kind in _types(model, keys) for field in getattr(kind, "model_fields", ())]


def _types(kind: Any, keys: Keys) -> list[Any]:
    """The types that the value at `keys` may have."""
    origin, members = get_origin(kind), get_args(kind)
    if origin not in (None, dict, list):
        return [found for member in members for found in _types(member, keys)]
    if not keys:
        return [kind]
    if origin:
        return _types(members[-1], keys[1:]) if origin is dict or isinstance(keys[0], int) else []
    field = getattr(kind, "model_fields", {}).get(keys[0]) if isinstance(kind, type) else None
    return _types(field.annotation, keys[1:]) if field else []
