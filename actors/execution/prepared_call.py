"""What a worker needs in order to claim one attempt and call its function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from planray.actors.execution.call_link import CallLink
from planray.contracts.planning import Note
from planray.contracts.protocol import CacheSlot, Claim
from planray.contracts.usage import Usage
from planray.specialists.threads import in_thread

if TYPE_CHECKING:
    from planray.specialists.models.calls import ModelCall


@dataclass(slots=True)
class ClaimDetails:
    """What a `Claim` says apart from its ticket: a tool's arguments, or the bounds of a model call's cost."""

    args: dict[str, Any] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)
    most: Usage | None = None
    least: Usage | None = None
    cache: CacheSlot | None = None
    fingerprint: str = ""
    former: str = ""

    def message(self, ticket: int) -> Claim:
        return Claim(
            ticket, self.args, self.blobs, self.most, self.least, self.cache, None, self.fingerprint, self.former
        )


class ModelSpend(NamedTuple):
    """What a model call really cost or, if the provider did not say, the most that it can have cost."""

    usage: Usage | None
    input_tokens: int


@dataclass(slots=True)
class PreparedCall:
    """An attempt that is ready to be claimed and called."""

    function: Callable[[Usage | None], Any]
    """Its argument is the allowance in the attempt's `Grant`."""
    is_async: bool
    writes: bool = False
    claim: ClaimDetails = field(default_factory=ClaimDetails)
    notes: Sequence[Note] = ()
    """The list that the tool's `ctx.observe` appends to."""
    if_none: Exception | None = None
    """The error to report if the function returns None."""
    link: CallLink | None = None
    heartbeat: float | None = None
    """How long the function may go without a word on `link`."""
    spent: ModelSpend | None = None
    """Set by a model call when the model has answered, or has failed after it may have done the work."""
    model_call: "ModelCall[Any] | None" = None

    def announce(self, begun: Callable[[], None]) -> None:
        """Have `begun` called as the call begins: when a tool is entered, or when a model's request leaves."""
        if self.model_call:
            self.model_call.delivery.on_send = begun
            return
        function = self.function

        def announced(allowance: Usage | None) -> Any:
            begun()
            return function(allowance)

        self.function = announced


async def prepare_model_call(
    build: "Callable[[], ModelCall[Any]]", ended: Callable[[], None] | None = None
) -> PreparedCall:
    """`build` runs on a thread, since it imports the slow model library. `ended` hears of the call's end."""
    call = await in_thread(build)

    async def send(allowance: Usage | None) -> Any:
        try:
            completion = await call.send(allowance)
        except Exception:
            if call.reply:
                prepared.spent = ModelSpend(call.reply.usage, call.reply.input_tokens)
            elif call.delivery.billable:
                prepared.spent = ModelSpend(allowance or call.most, 0)
            raise
        finally:
            if ended:
                ended()
        prepared.spent = ModelSpend(completion.usage, completion.input_tokens)
        return completion.value

    prepared = PreparedCall(send, is_async=True, claim=ClaimDetails(most=call.most, least=call.least), model_call=call)
    return prepared
