"""What becomes of a run that makes Planray raise. It is quarantined: marked in the journal, with the reason, and left
alone until someone resumes or cancels it. Otherwise each owner in turn would load it and meet the same fault.
"""

from collections.abc import Callable

from planray.contracts.errors import PlanrayError
from planray.contracts.results import Failure

DAMAGED = ("journal_damaged", "value_missing")
UNREADABLE = (*DAMAGED, "journal_failed")
"""The codes with which reading a value can fail."""


class Unreadable(Exception):
    """A stored value cannot be read. This is no `PlanrayError`, since the engine would take that for a failed step."""

    def __init__(self, cause: PlanrayError) -> None:
        super().__init__(cause.message)
        self.cause = cause


def read_value(load: Callable[[str], bytes], digest: str) -> bytes:
    try:
        return load(digest)
    except PlanrayError as error:
        raise Unreadable(error) from error


def diagnose(run: str, error: Exception) -> tuple[Failure, str | None]:
    """What to tell whoever waits for the run, and the reason to quarantine it, unless the journal is only down."""
    cause = error.cause if isinstance(error, Unreadable) else error
    if isinstance(cause, PlanrayError) and cause.code in ("journal_failed", "closed"):
        return Failure(code=cause.code, message=cause.message), None
    reason = (cause.message if isinstance(cause, PlanrayError) else f"a fault in Planray: {cause!r}")[:1000]
    return quarantined(run, reason), reason


def quarantined(run: str, reason: str) -> Failure:
    message = f"run {run} is quarantined ({reason}); resume it when the cause is mended, or cancel it"
    return Failure(code="run_quarantined", message=message)
