"""Passes a model's reply on to the stream's sender as it is written, without any secret that is in it."""

from planray.actors.execution.call_link import WorkerSide
from planray.contracts.protocol import Attempt
from planray.contracts.stream import StepText


class TextLink:
    """`add` and `close` are called on any thread. All else runs on the worker's event loop."""

    def __init__(self, attempt: Attempt, worker: WorkerSide) -> None:
        self._attempt, self._worker = attempt, worker
        self._held = ""
        """What has been written and not sent."""
        self._sent = 0

    def add(self, text: str) -> None:
        self._worker.call_soon(self._add, text)

    def close(self) -> None:
        """What is still held is not sent. A stream takes the end of the text from the stored reply."""
        self._worker.call_soon(self._worker.stream.end, self._attempt, list)

    def _add(self, text: str) -> None:
        # The stored reply has no space at either end, and the pieces must add up to it.
        self._held = self._held + text if self._sent else (self._held + text).lstrip()
        self._worker.stream.offer(self._attempt, self._take, at_once=not self._sent)

    def _take(self) -> list[StepText]:
        redactor = self._worker.redactor
        end = redactor.safe_length(self._held.rstrip())
        text, self._held = redactor.text(self._held[:end]), self._held[end:]
        start, self._sent = self._sent, self._sent + len(text)
        attempt = self._attempt
        return [StepText(step=attempt.step, attempt=attempt.number, text=text, start=start)] if text else []
