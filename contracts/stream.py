"""What a run's stream has between its stored events. These items may be dropped, and are never stored or acted on."""

from planray.contracts.records import Record


class Provisional(Record):
    step: str
    """The step's key, as in its events."""
    attempt: int


class StepProgress(Provisional):
    """What the tool last gave to `ctx.progress`."""

    type = "progress"
    done: int | float
    total: int | float | None = None
    message: str = ""


class StepText(Provisional):
    """The next piece of what the agent of a thread is writing."""

    type = "text"
    text: str
    start: int
    """How many characters of the step's text came before it."""


class StepReset(Provisional):
    """What the step has streamed no longer holds: it has a new attempt, or its text is about to be sent anew."""

    type = "reset"
