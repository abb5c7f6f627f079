"""A test's scripted model: it hands out the replies in order, and repeats one that a crash has lost."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import ModelSettings, Settings
from planray.contracts.usage import Usage
from planray.contracts.values import plain, to_json
from planray.specialists.models.messages import FunctionCall, ModelReply
from planray.testing.results import Call
from planray.testing.step_names import key_for

Replies = Sequence[Any] | Mapping[str, Sequence[Any]]

_MODEL = "test:scripted"


def with_a_model(settings: Settings, custom_planner: bool) -> Settings:
    """`settings` with a free model in each role that has none. Whatever a model is called, the script answers."""
    role = "executor" if custom_planner else "planner"
    models = settings.models.model_copy(update={role: getattr(settings.models, role) or _MODEL})
    free = ModelSettings(input_price=0, output_price=0)
    return settings.model_copy(update={"models": models, "model": settings.model | {_MODEL: free}})


class Script:
    """The replies that one run has left: one queue for all its steps, or one for each."""

    def __init__(self, replies: Replies) -> None:
        queues = replies if isinstance(replies, Mapping) else {"": replies}
        if not all(isinstance(queue, list | tuple) for queue in queues.values()):
            raise PlanrayError("invalid_argument", "replies is a list, or a mapping from steps to lists")
        self._queues = {step: deque(map(_reply, queue)) for step, queue in queues.items()}
        self._unstored: dict[str, ModelReply | Exception] = {}
        """By turn or planner call, the reply that was handed out and is not yet in the journal."""

    def take(self, turn: str) -> ModelReply | Exception:
        """The reply for a turn such as `note/1`, or for a planner call such as `/plan1`."""
        if turn not in self._unstored:
            step = turn.rpartition("/")[0] or "planner"
            queue = self._queues.get(key_for(step, self._queues) or "")
            if not queue:
                return AssertionError(f"{step} asked a model, and `replies` has no reply left for it")
            self._unstored[turn] = queue.popleft()
        return self._unstored[turn]

    def stored(self, turn: str) -> None:
        self._unstored.pop(turn, None)


def _reply(given: Any) -> ModelReply | Exception:
    if isinstance(given, Exception):
        return given
    members = given if isinstance(given, list) else [given]
    if members and all(isinstance(each, Call) for each in members):
        text, calls = "", [FunctionCall(f"call_{n}", each.tool, to_json(each.args)) for n, each in enumerate(members)]
    else:
        text, calls = given if isinstance(given, str) else to_json(plain(given, "a reply")), []
    return ModelReply(text, calls, cut=False, usage=Usage(model_calls=1), input_tokens=0)
