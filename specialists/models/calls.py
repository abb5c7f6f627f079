"""A model call that knows its cost before it is made, and never costs more than it was allowed."""

import asyncio
import bisect
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from planray.contracts.errors import PlanrayError, ToolError
from planray.contracts.settings.core import Settings
from planray.contracts.usage import Usage
from planray.specialists.models.local.serve import check_local
from planray.specialists.models.messages import Delivery, ModelReply, Prompt
from planray.specialists.models.model_name import ModelName
from planray.specialists.models.prices import highest_price, price
from planray.specialists.models.recordings import Recording
from planray.specialists.models.script import script

T = TypeVar("T")

SHORTEST_REPLY = 256
"""Tokens. A call asks the budget for room for at least this long a reply, as a shorter one is seldom usable."""

_refused_a_schema: set[tuple[str, str | None]] = set()


@dataclass(frozen=True)
class Completion(Generic[T]):
    """The value read from a model's reply, and what the call cost."""

    value: T
    usage: Usage
    input_tokens: int


class ModelCall(Generic[T]):
    """`prompt` is sent to `model`, and `read` makes a value of the reply.

    `structured` says the same with a schema. It is sent instead, unless this provider has refused a schema.
    """

    def __init__(
        self,
        model: ModelName,
        prompt: Prompt,
        read: Callable[[ModelReply], T],
        *,
        structured: Prompt | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> None:
        self._model, self._prompt, self._structured = model, prompt, structured
        self._read, self._on_text = read, on_text
        self._recording = Recording(model.recordings, str(model), prompt) if model.recordings else None
        self._sent = max(prompt.most_tokens(), structured.most_tokens() if structured else 0)
        self.delivery = Delivery()
        self.most = self._bound(model.options.max_tokens)
        self.least = self._bound(min(SHORTEST_REPLY, model.options.max_tokens))

    async def send(self, allowance: Usage | None = None) -> Completion[T]:
        """Raises `TransientError` if a later try may work, and `ToolError` if none will."""
        scripted = script.get()
        reply = scripted() if scripted else self._recording.read() if self._recording else None
        if reply is None:
            if self._model.replay:
                raise ToolError(
                    f"this request to {self._model} was never recorded in {self._model.recordings}; "
                    "run once with record: in place of replay:",
                    code="not_recorded",
                )
            reply = await self._ask(self._longest_reply(allowance))
            if self._recording:
                self._recording.write(reply)
        return Completion(self._read(reply), reply.usage, reply.input_tokens)

    def _bound(self, received: int) -> Usage:
        return Usage(model_calls=1, tokens=self._sent + received, cost=highest_price(self._model, self._sent, received))

    def _longest_reply(self, allowance: Usage | None) -> int:
        longest = self._model.options.max_tokens
        if allowance is None:
            return longest

        def exceeds(received: int) -> bool:
            bound = self._bound(received)
            return bound.tokens > allowance.tokens or bound.cost > allowance.cost + 1e-12

        fitting = bisect.bisect(range(1, longest + 1), False, key=exceeds) if exceeds(longest) else longest
        if not fitting:
            raise ToolError(
                f"what is left of the budget does not cover a call to {self._model}", code="budget_exhausted"
            )
        return fitting

    async def _ask(self, max_tokens: int) -> ModelReply:
        # The first import takes seconds, so do it on a thread, where it does not block the event loop.
        await asyncio.to_thread(importlib.import_module, "planray.specialists.models.provider")
        from planray.specialists.models.provider import ask

        server = (str(self._model), self._model.options.base_url)
        if self._structured is None or server in _refused_a_schema:
            return await ask(self._model, self._prompt, max_tokens, self._on_text, self.delivery)
        try:
            return await ask(self._model, self._structured, max_tokens, self._on_text, self.delivery)
        except ToolError as error:
            if error.code != "model_refused" or self.delivery.billable:
                raise
        # The provider refused the request, which costs nothing. Try without the schema, and stop sending schemas to
        # this server only if that works, since the refusal may have had another cause.
        reply = await ask(self._model, self._prompt, max_tokens, self._on_text, self.delivery)
        _refused_a_schema.add(server)
        return reply


def check_model(model: str, settings: Settings, priced: bool, has_client: bool = False) -> None:
    """Refuse a bad name, a missing key or, if `priced`, an unknown price. No request is made."""
    name = ModelName.read(model, settings)
    if script.get():
        return
    if name.replay:
        if name.recordings and not name.recordings.is_dir():
            raise PlanrayError("not_recorded", f"there are no recordings in {name.recordings}")
    elif name.local:
        check_local(name)
    elif not has_client:
        from planray.specialists.models.provider import connect

        connect(name)
    if priced and price(name, 1, 1) is None:
        raise PlanrayError(
            "unknown_price",
            f"a cost limit needs the price of {name}; "
            f'give input_price and output_price (US dollars for a million tokens) under [model."{name}"]',
        )
