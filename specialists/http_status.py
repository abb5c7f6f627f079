"""What an HTTP status says of a call: that it did nothing, that it may work later, or nothing at all."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from planray.contracts.errors import ToolError, TransientError


class ServerError(Exception):
    """An answer that does not say whether the request was carried out."""

    def __init__(self, message: str, status: int = 500) -> None:
        super().__init__(message)
        self.status = status


def status_error(status: int, headers: Mapping[str, str], message: str, *, reading: bool) -> Exception:
    """The error for a status of 400 or more. `reading` is whether the request could change nothing."""
    pause = _retry_after(headers.get("Retry-After", ""))
    if status in (408, 425, 429) or (status >= 500 and reading) or (status == 503 and pause is not None):
        return TransientError(message, pause, code="http_error")
    return ServerError(message, status) if status >= 500 else ToolError(message, code="http_error")


def _retry_after(header: str) -> float | None:
    with suppress(ValueError):
        seconds = int(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
        return max(0, seconds)
    return None
