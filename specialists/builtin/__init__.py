"""The tools that come with Planray. A family is off until it is configured, and writes are off until asked for."""

from importlib import import_module
from typing import Any

from planray.contracts.settings.core import Settings
from planray.specialists.extras import require_extra
from planray.specialists.tools.tool import Tool


def configured(settings: Settings) -> list[Tool[..., Any]]:
    found = []
    for family, options in settings.builtin:
        if options is None:
            continue
        require_extra(family, f"[builtin.{family}]")
        found += import_module(f"{__name__}.{family}").tools(options)
    return found
