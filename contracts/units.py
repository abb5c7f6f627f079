"""Durations, rates and choices, read as people write them."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_NUMBER = r"\d+(?:\.\d+)?"


def seconds(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError('expected seconds, or a duration such as "30s" or "5m"')
    if not isinstance(value, str):
        return value
    match = re.fullmatch(rf"\s*({_NUMBER})\s*([a-z]*)\s*", value.lower())
    if not match or (match[2] or "s") not in _SECONDS:
        raise ValueError(f'expected seconds, or a duration such as "30s" or "5m", not {value!r}')
    return float(match[1]) * _SECONDS[match[2] or "s"]


def rate_interval(rate: str) -> float:
    """The seconds between two calls at a rate such as "20/s" or "100/5m"."""
    match = re.fullmatch(rf"\s*({_NUMBER})\s*/\s*({_NUMBER})?\s*([a-z]+)\s*", rate.lower())
    if not match or match[3] not in _SECONDS or not float(match[1]):
        raise ValueError(f'expected a rate such as "20/s" or "100/m", not {rate!r}')
    return float(match[2] or 1) * _SECONDS[match[3]] / float(match[1])


def _rate(rate: str) -> str:
    rate_interval(rate)
    return rate


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMany = BeforeValidator(
    lambda value: [] if value is None else value if isinstance(value, list | tuple) else [value]
)

Duration = Annotated[
    float,
    Field(ge=0, allow_inf_nan=False),
    BeforeValidator(seconds),
    WithJsonSchema({"type": ["number", "string"], "description": 'Seconds, or text such as "30s" or "5m".'}),
]
Rate = Annotated[str, AfterValidator(_rate)]
Texts = Annotated[list[str], OneOrMany]
Risk = Annotated[Literal["low", "medium", "high"], AnyCase]
EffectClass = Annotated[Literal["read", "idempotent", "write"], AnyCase]

RISKS: tuple[Risk, ...] = ("low", "medium", "high")


def higher(risk: Risk | None, other: Risk | None) -> Risk:
    return max(risk or "low", other or "low", key=RISKS.index)
