"""Finds the plan that `flows.py:refunds` or `package.flows:refunds` names."""

import os
import re
from pathlib import Path

from planray.authoring.built import BuiltPlan, PythonPlan
from planray.authoring.drafts import mistake, place_of
from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.settings.core import Settings


def split_name(text: object) -> tuple[str, str] | None:
    """The file or module, and the name in it, if `text` has that form and is not itself the name of a file."""
    found = re.fullmatch(r"(.+\.py|\w+(?:\.\w+)*):(\w+)", text) if isinstance(text, str) else None
    return (found[1], found[2]) if found and not os.path.exists(found[0]) else None


def load_plan(source: str, name: str, settings: Settings) -> BuiltPlan:
    """Import a file or a module, as is done for tools, and build its plan `name`."""
    from planray.runtime.language.spelling import choice
    from planray.specialists.secrets import Redactor
    from planray.specialists.tools.registry import import_source

    if source.endswith(".py") and not Path(source).expanduser().is_file():
        raise PlanrayError("unreadable_file", f"cannot read {source}: there is no such file")
    plans = {
        key: value for key, value in vars(import_source(source, settings)).items() if isinstance(value, PythonPlan)
    }
    if name not in plans:
        cure = choice(name, list(plans), "plans") if plans else "decorate a function with @planray.plan"
        raise PlanrayError("invalid_argument", f"{source} has no plan called {name} ({cure})")
    try:
        return plans[name]._built()
    except InvalidPlan:
        raise
    except Exception as error:
        if (place := place_of(error)) is None:
            raise
        reason = str(error) if isinstance(error, PlanrayError) else f"{type(error).__name__}: {error}"
        raise mistake(Redactor(settings).text(reason), place=place) from error
