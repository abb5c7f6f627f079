"""`${NAME}` in the configuration. It is read from the environment at the moment of use, so no value is ever stored."""

import os
import re
from collections.abc import Iterable

from planray.contracts.errors import ToolError

_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}")
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH", re.IGNORECASE)


def expanded(text: str, owner: str) -> str:
    """`text` with each `${NAME}`, `${env:NAME}` and `${NAME:-default}` filled in."""

    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1]) or match[2]
        if found is None:
            raise ToolError(f"{owner} needs the environment variable {match[1]}; set it", code="missing_variable")
        return found

    return _VARIABLE.sub(value, text)


def secrets_in(texts: Iterable[str]) -> list[str]:
    """The variables in `texts` whose names say that they are secret."""
    return [match[1] for text in texts for match in _VARIABLE.finditer(text) if _SECRET.search(match[1])]
