"""Reads what a `sleep` step is given."""

from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.units import seconds
from planray.contracts.values import preview

LONGEST = 10 * 366 * 86400
"""Seconds. A larger number is more likely a time since 1970 than a duration."""


def end_of_sleep(given: Any, now: float) -> float:
    """When a sleep that begins `now` ends, in seconds since 1970. A time in the past ends it at once."""
    value = given.total_seconds() if isinstance(given, timedelta) else given
    if isinstance(value, str):
        try:
            value = seconds(value)
        except ValueError:
            with suppress(ValueError):
                value = datetime.fromisoformat(value.strip())
    if isinstance(value, datetime) and value.tzinfo:
        return value.timestamp()
    if isinstance(value, date):
        raise PlanrayError("invalid_sleep", f"{preview(given, 60)} has no time zone; add Z or an offset, as +01:00")
    # NaN is the one number that differs from itself.
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool) and value == value and value <= LONGEST:
        return now + float(max(value, 0))
    raise PlanrayError(
        "invalid_sleep",
        f"sleep needs a duration of up to ten years, such as 2d, or a time with a zone; got {preview(given, 60)}",
    )
