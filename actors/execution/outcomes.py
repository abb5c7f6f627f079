"""What a function's return or exception means. Nothing leaves here unredacted, and nothing here raises."""

import contextlib
import math
import traceback
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from planray.contracts.errors import NOT_APPLIED, InputNeeded, PlanrayError, ToolError, TransientError
from planray.contracts.events import Outcome, step_name
from planray.contracts.protocol import Attempt
from planray.contracts.results import Failure
from planray.contracts.values import plain, preview, stow
from planray.specialists.secrets import Redactor
from planray.specialists.tools.loading import is_installed

LONGEST_MESSAGE = 2000
LONGEST_TRACEBACK = 8000


@dataclass(slots=True)
class AttemptResult:
    """How an attempt ended. The worker adds the times, the cost and the notes, and sends it as a `Finished`."""

    outcome: Outcome
    output: Any = None
    blobs: dict[str, bytes] = field(default_factory=dict)
    """The large values that `output` refers to, by digest."""
    error: Failure | None = None
    traceback: str | None = None
    retry_after: float | None = None
    over: bool = True
    """False if the function was told to stop and is still running."""
    preview: str | None = None
    """A short form of the output, if the Replanner wants to observe this attempt."""


class ResultBuilder:
    """Turns a return value, an exception or a timeout into an `AttemptResult`, with secrets redacted."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    def returned(self, attempt: Attempt, value: Any) -> AttemptResult:
        if value is NOT_APPLIED and attempt.kind == "reconcile":
            return AttemptResult("not_applied")
        blobs: dict[str, bytes] = {}
        try:
            output = self._redactor.output(plain(value, "output"))
            result = AttemptResult("returned", stow(output, blobs, "output"), blobs)
        except Exception as error:
            code, cause = "unstorable_value", f"output cannot be stored: {error!r}"
            if isinstance(error, PlanrayError):
                code, cause = error.code, error.message
            return self.failed(attempt, "unstorable", code, f"{step_name(attempt.step)} returned, but its {cause}")
        if attempt.observed:
            result.preview = preview(output)
        return result

    def raised(self, attempt: Attempt, error: BaseException) -> AttemptResult:
        if isinstance(error, InputNeeded):
            result = self.returned(attempt, error.question)
            result.outcome = "asked" if result.outcome == "returned" else "raised"
            return result
        # These two errors promise that the tool did nothing. Inside an exception group they do not count, because a
        # sibling task may have done something.
        if isinstance(error, ToolError):
            return self.failed(attempt, "refused", error.code, str(error) or "the tool refused")
        if isinstance(error, TransientError):
            result = self.failed(attempt, "transient", error.code, str(error) or "the tool asked to be tried again")
            result.retry_after = _seconds(error.retry_after)
            return result
        code = "planner_raised" if attempt.kind == "plan" else "raised"
        result = self.failed(attempt, "raised", code, _describe(error))
        result.traceback = self._traceback(error)
        return result

    def _traceback(self, error: BaseException) -> str:
        """From the tool's own frame on. A long one loses its middle, since the cause and the end say most."""
        frame = error.__traceback__
        while frame and frame.tb_frame.f_globals.get("__name__", "").startswith("planray."):
            frame = frame.tb_next
        text = self._redactor.text("".join(traceback.format_exception(type(error), error, frame)))
        text, half = text.encode(errors="backslashreplace").decode(), LONGEST_TRACEBACK // 2
        return text if len(text) <= LONGEST_TRACEBACK else f"{text[:half]}\n…\n{text[-half:]}"

    def unprepared(self, attempt: Attempt, error: BaseException) -> AttemptResult:
        """The function was never called, so nothing was done."""
        if isinstance(error, ToolError | PlanrayError):
            return self.failed(attempt, "refused", error.code, str(error))
        code = "invalid_arguments" if attempt.kind in ("call", "reconcile") else "model_unavailable"
        return self.failed(attempt, "refused", code, _describe(error))

    def timed_out(self, attempt: Attempt, silent_for: float | None = None) -> AttemptResult:
        why = f"after {attempt.timeout:g} s" if silent_for is None else f"with no progress for {silent_for:g} s"
        return self.failed(attempt, "timeout", "timeout", f"timed out {why}")

    def failed(self, attempt: Attempt, outcome: Outcome, code: str, message: str) -> AttemptResult:
        phase: Literal["planning", "execution"] = "planning" if attempt.kind == "plan" else "execution"
        return AttemptResult(outcome, error=Failure(code=str(code), phase=phase, message=self.text(message)))

    def text(self, text: str) -> str:
        # Cut only after redacting: half a secret would not be recognised.
        text = self._redactor.text(text).encode(errors="backslashreplace").decode()
        return text if len(text) <= LONGEST_MESSAGE else f"{text[:LONGEST_MESSAGE]}…"


def _describe(error: BaseException) -> str:
    """The exception, and the last line of the user's own code that it passed through."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    text = type(error).__name__
    with contextlib.suppress(Exception):
        text = f"{text}: {error}".removesuffix(": ")
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        ours = frame.f_globals.get("__name__", "").startswith("planray.")
        if not (ours or is_installed(frame.f_code.co_filename)):
            return f"{text} ({Path(frame.f_code.co_filename).name}:{line})"
    return text


def _seconds(delay: Any) -> float | None:
    """A tool's `retry_after` in seconds. It may be any `Retry-After` header; None means use the normal backoff."""
    try:
        seconds = delay.total_seconds() if isinstance(delay, timedelta) else float(delay)
    except (TypeError, ValueError):
        return None
    return seconds if 0 < seconds < math.inf else None
