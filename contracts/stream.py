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


class StepReset(Provisional):
    """The step has a new attempt, so what its earlier ones streamed no longer holds."""

    type = "reset"
