"""How a test names a step: in full, as `bills[2].boxes`, or for every item and round, as `bills.boxes` or `boxes`."""

import re
from collections.abc import Container

from planray.contracts.events import step_name


def key_for(step: str, keys: Container[str]) -> str | None:
    """The most exact of `keys` that names `step`."""
    full = step_name(step)
    path = re.sub(r"\[\d+\]|/\d+", "", full)
    return next((name for name in (full, path, path.rpartition(".")[2]) if name in keys), None)
