"""What a run may spend, and what it has spent."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from planray.contracts.records import Model
from planray.contracts.units import Duration

METERS = ("tool_calls", "model_calls", "tokens", "cost")


class Usage(Model):
    tool_calls: int = 0
    model_calls: int = 0
    tokens: int = 0
    cost: float = 0
    """US dollars."""
    cached_tokens: int = Field(default=0, exclude_if=lambda tokens: not tokens)
    """Those of `tokens` that a provider read from its cache."""

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        """As in a dump, `cached_tokens` is left out when it is 0, so that a run with none reads as it always has."""
        yield from (field for field in super().__iter__() if field != ("cached_tokens", 0))


class Budget(Model):
    """Upper limits. `time` counts neither waiting for people nor downtime."""

    tool_calls: NonNegativeInt | None = None
    """Retries included."""
    model_calls: NonNegativeInt | None = None
    """The planner's and the agents'."""
    tokens: NonNegativeInt | None = None
    """Input and output."""
    cost: NonNegativeFloat | None = None
    """US dollars. It needs each model's price."""
    time: Duration | None = None
    """It counts neither waiting nor downtime."""

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            tool_calls: int | None = ...,
            model_calls: int | None = ...,
            tokens: int | None = ...,
            cost: float | None = ...,
            time: float | str | None = ...,
        ) -> None: ...

    def limits(self) -> dict[str, float]:
        return {meter: limit for meter, limit in self if limit is not None}

    def tightened(self, other: "Budget | None") -> "Budget":
        mine, theirs = self.limits(), other.limits() if other else {}
        return Budget.model_validate(mine | {name: min(limit, mine.get(name, limit)) for name, limit in theirs.items()})
