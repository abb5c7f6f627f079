"""The tools that come with Planray. A family is off until it is configured, and writes are off until asked for."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.settings import Settings
from planray.specialists.tool import Tool

_EXTRAS = {"sql": "sqlalchemy", "python": "pydantic_monty"}


def configured(settings: Settings) -> list[Tool[..., Any]]:
    found = []
    for family, options in settings.builtin:
        if options is None:
            continue
        if family in _EXTRAS and not find_spec(_EXTRAS[family]):
            raise PlanrayError("missing_extra", f"[builtin.{family}] needs an extra: pip install 'planray[{family}]'")
        found += import_module(f"{__name__}.{family}").tools(options)
    return found
