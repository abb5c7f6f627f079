"""A thread is a conversation, and each of its messages is one run. This is what passes from one to the next."""

from typing import Any, Literal

from pydantic import Field, StrictStr

from planray.contracts.files import File
from planray.contracts.limits import MAX_MESSAGE_LENGTH
from planray.contracts.planning import Recap
from planray.contracts.records import Model
from planray.contracts.results import RunStatus

REPLY = "reply"
"""The one step of a message's run: the agent's task."""

Busy = Literal["queue", "interrupt", "refuse"]
"""What becomes of a message that is sent while an earlier one is unfinished."""


class Saying(Model):
    """A message, and how it is to be answered."""

    text: StrictStr = Field(max_length=MAX_MESSAGE_LENGTH)
    files: list[File] = Field(default_factory=list)
    specialist: StrictStr | None = None
    returns: dict[str, Any] | None = None
    busy: Busy = "queue"


class Doubt(Model):
    """A write of an earlier message whose outcome is not known, or was not when this message was sent."""

    run: str
    step: str
    call: str
    """The fingerprint of the tool and the converted arguments."""
    shown: str
    """The same in words."""


class InThread(Model):
    """What makes a run a message."""

    name: str
    said: Any
    """A `UserMessage` as data, or a reference to that."""
    doubts: list[Doubt] = Field(default_factory=list)
    """The thread's writes that were under way or unknown when it was sent."""
    unfinished: dict[str, int] = Field(default_factory=dict)
    """The runs of the messages that had not ended then, each with how many events it had."""


class Past(Model):
    """What a message inherits from those before it. Its size does not grow with the thread."""

    history: Any = None
    """A reference to `{"exchanges": [...], "before": ...}`: those of the last message, and the same for the rest."""
    shown: int = 0
    """How many of the latest exchanges `recap` does not cover."""
    recap: Recap = Field(default_factory=Recap)
    denials: Any = None
    """`{"calls": {fingerprint: why}, "tools": [...]}`, or a reference to that."""
    untrusted: list[str] = Field(default_factory=list)
    doubts: list[Doubt] = Field(default_factory=list)
    made: Any = None
    """By fingerprint, the outputs of the writes that began after the message was sent, or a reference to that."""
    news: list[str] = Field(default_factory=list)
    """A line for each write that the history shows as unknown, and whose outcome has been found since."""


class Message(Model):
    """What the user said, or the agent's answer to that."""

    role: Literal["user", "assistant"]
    text: str
    files: list[File] = Field(default_factory=list)
    output: Any = None
    """The answer: its text or, with `returns`, its data."""
    run: str
    status: RunStatus
    """The run's. A user's message has an answer after it only if this is `succeeded`."""
    at: float


class ThreadSummary(Model):
    thread: str
    runs: int
    """How many messages the user has sent."""
    latest: str
    """The run of the last."""
    created: float
    updated: float
    """When the last was sent."""
