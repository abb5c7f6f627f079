"""What passes between a running tool and its worker: progress, saves, and the word to stop.

The tool calls `progress`, `save` and `cancelled` on any thread. All else runs on the worker's event loop.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from planray.actors.execution.stream_sender import StreamSender
from planray.contracts.errors import PlanrayError
from planray.contracts.protocol import Attempt, Message, Save, Saved
from planray.contracts.stream import StepProgress
from planray.contracts.values import plain, stow
from planray.runtime import clock
from planray.specialists.secrets import Redactor

LONGEST_MESSAGE = 200


@dataclass(frozen=True, slots=True)
class WorkerSide:
    """What the links of one worker share."""

    call_soon: Callable[..., None]
    """Calls a function on the worker's loop, from any thread."""
    send: Callable[[Message], None]
    """To the Orchestrator."""
    stream: StreamSender
    redactor: Redactor


class CallLink:
    """The `link` of one attempt's context."""

    def __init__(self, attempt: Attempt, worker: WorkerSide) -> None:
        self._attempt, self._worker = attempt, worker
        self._created = clock.now()
        self._heard_at = 0.0
        """When the tool last reported progress or saved, by the monotonic clock."""
        self.should_stop = False
        self.saw_stop = False
        """Whether the tool has been told, by `cancelled`, that it should stop."""
        self._latest: tuple[float, float | None, str] | None = None
        self._offered = False
        """Whether the stream's sender knows that `_latest` is new."""
        self._closed = False
        self._lock = threading.Lock()
        """Guards `_closed` and `_saves`, so that no save is left waiting on a worker that has stopped."""
        self._saves: list[tuple[Save, Future[None]]] = []
        """Those that have had no answer, oldest first."""
        self._save_count = 0

    def silent_since(self) -> float:
        """A tool that waits for the journal to store its state is not silent."""
        return clock.monotonic() if self._saves else self._heard_at

    def cancelled(self) -> bool:
        if self.should_stop:
            self.saw_stop = True
        return self.saw_stop

    def progress(self, done: float, total: float | None, message: str) -> None:
        self._heard_at, self._latest = clock.monotonic(), (done, total, str(message))
        if not self._offered:
            self._offered = True
            self._worker.call_soon(self._offer)

    def _offer(self) -> None:
        if not self._closed:
            self._worker.stream.offer(self._attempt, self._take_progress)

    def _take_progress(self) -> list[StepProgress]:
        self._offered = False
        assert self._latest
        done, total, message = self._latest
        progress = StepProgress(
            step=self._attempt.step,
            attempt=self._attempt.number,
            done=done,
            total=total,
            message=self._worker.redactor.text(message)[:LONGEST_MESSAGE].encode(errors="backslashreplace").decode(),
        )
        return [progress]

    def save(self, state: Any) -> Future[None]:
        self._heard_at = clock.monotonic()
        blobs: dict[str, bytes] = {}
        stowed = stow(self._worker.redactor.output(plain(state, "the state")), blobs, "the state")
        answer: Future[None] = Future()
        answer.set_running_or_notify_cancel()  # A caller that is cancelled must not cancel it under `on_saved`.
        with self._lock:
            if self._closed:
                raise _over()
            self._save_count += 1
            save = Save(self._attempt.ticket, self._save_count, self._created, stowed, blobs)
            self._saves.append((save, answer))
            self._worker.call_soon(self._worker.send, save)
        return answer

    def on_saved(self, saved: Saved) -> None:
        self._heard_at = clock.monotonic()
        with self._lock:
            answered = [answer for save, answer in self._saves if save.number <= saved.number]
            del self._saves[: len(answered)]
        for answer in answered:
            if saved.stored:
                answer.set_result(None)
            else:
                answer.set_exception(_over())

    def resend(self) -> None:
        """A new generation has begun, so saves or their answers may have been dropped. The latest stands for all."""
        for save, _ in self._saves[-1:]:
            self._worker.call_soon(self._worker.send, save)

    def close(self) -> None:
        """The attempt has ended, or its worker has stopped."""
        with self._lock:
            was_open, self._closed = not self._closed, True
        self.on_saved(Saved(self._attempt.ticket, self._save_count, stored=False))
        if was_open and self._latest:
            self._worker.stream.end(self._attempt, self._take_progress if self._offered else list)


def _over() -> PlanrayError:
    return PlanrayError("attempt_over", "this attempt is over, so its state was not saved")
