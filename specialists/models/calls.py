"""A model call that knows its cost before it is made, and keeps its reply within what it was allowed."""

import bisect
import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType
from typing import Generic, TypeVar

from planray.contracts.errors import PlanrayError, ToolError
from planray.contracts.settings.core import Settings
from planray.contracts.usage import Usage
from planray.specialists.models.functions import restored
from planray.specialists.models.given import ask_given
from planray.specialists.models.local.serve import check_local
from planray.specialists.models.messages import Delivery, ModelReply, Prompt
from planray.specialists.models.model_name import ModelName
from planray.specialists.models.prices import highest_price, price
from planray.specialists.models.recordings import Recording
from planray.specialists.models.reply_length import LEAST, is_about_the_limit, longest_reply, shortest_reply
from planray.specialists.models.script import script
from planray.specialists.threads import in_thread

T = TypeVar("T")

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
    `after_cut` says that the last reply to this request was cut off, so this is its second and last try.
    """

    def __init__(
        self,
        model: ModelName,
        prompt: Prompt,
        read: Callable[[ModelReply], T],
        *,
        structured: Prompt | None = None,
        on_text: Callable[[str], None] | None = None,
        after_cut: bool = False,
    ) -> None:
        self._model, self._prompt, self._structured = model, prompt, structured
        self._read, self._on_text = read, on_text
        self._recording = Recording(model.recordings, str(model), prompt) if model.recordings else None
        self._after_cut = after_cut
        self._longest = longest_reply(model, after_cut=after_cut)
        prompts = [prompt, structured] if structured else [prompt]
        self._likely_sent = max(each.likely_tokens() for each in prompts)
        self.delivery = Delivery()
        self.reply: ModelReply | None = None
        """Set once the model has answered, even if `send` then raises."""
        self.most = self._cost(max(each.most_tokens() for each in prompts), self._longest)
        self.least = self._cost(self._likely_sent, min(shortest_reply(model, self._likely_sent), self._longest))
        """An estimate. Less than `most` is granted only while no other call is under way, which bounds an overshoot."""

    async def send(self, allowance: Usage | None = None) -> Completion[T]:
        """Raises `TransientError` if a later try may work, and `ToolError` if none will."""
        scripted, limit = script.get(), self._longest
        reply = scripted() if scripted else self._recording.read() if self._recording else None
        if reply is None:
            if self._model.replay:
                raise ToolError(
                    f"this request to {self._model} was never recorded in {self._model.recordings}; "
                    "run once with record: in place of replay:",
                    code="not_recorded",
                )
            limit = self._affordable(allowance)
            reply = await self._ask_within(limit)
            if not reply.usage.tokens:
                reserved, sent = self._reserved(allowance, limit)
                reply = replace(reply, usage=reserved, input_tokens=sent)
            if self._recording:
                self._recording.write(reply)
        self.reply = reply
        if reply.declined:
            raise ToolError(f"{self._model} declined to answer: {reply.declined}", code="model_declined")
        # If the budget set the limit, the next try pauses the run, and the reply can be asked for with a larger one.
        if reply.cut and self._after_cut and limit == self._longest:
            cure = f'raise max_tokens, or lower settings.thinking, under [model."{self._model}"]'
            raise ToolError(f"the reply was cut off again, at {limit:,} tokens; {cure}", code="reply_cut_off")
        calls = [restored(call, self._prompt.functions) for call in reply.calls]
        return Completion(self._read(replace(reply, calls=calls)), reply.usage, reply.input_tokens)

    def _cost(self, sent: int, received: int) -> Usage:
        return Usage(model_calls=1, tokens=sent + received, cost=highest_price(self._model, sent, received))

    def _reserved(self, allowance: Usage | None, limit: int) -> tuple[Usage, int]:
        """What a server that reports no usage is charged, and how much of that is input."""
        reserved = allowance or self.most
        return reserved, max(reserved.tokens - limit, 0)

    def _affordable(self, allowance: Usage | None) -> int:
        """The longest reply that the allowance covers."""
        if allowance is None:
            return self._longest

        def exceeds(received: int) -> bool:
            cost = self._cost(self._likely_sent, received)
            return cost.tokens > allowance.tokens or cost.cost > allowance.cost + 1e-12

        longest = self._longest
        fitting = bisect.bisect(range(1, longest + 1), False, key=exceeds) if exceeds(longest) else longest
        if not fitting:
            raise ToolError(
                f"what is left of the budget does not cover a call to {self._model}", code="budget_exhausted"
            )
        return fitting

    async def _ask_within(self, limit: int) -> ModelReply:
        """A server with a small context may refuse the default limit. That costs nothing, so try a lower one."""
        while True:
            try:
                return await self._ask(limit)
            except ToolError as error:
                settled = self._model.options.max_tokens or self.delivery.billable or limit // 2 < LEAST
                if settled or not self._refuses_limit(error, limit):
                    raise
            limit //= 2

    def _refuses_limit(self, error: ToolError, limit: int) -> bool:
        words = str(error).removeprefix(str(self._model))
        return error.code in ("model_refused", "prompt_too_long") and is_about_the_limit(words, limit)

    async def _ask(self, limit: int) -> ModelReply:
        if not (self._model.socket or _provider.cache_info().currsize):
            await in_thread(_provider)  # The import takes seconds, and must not block the event loop.
        ask = ask_given if self._model.socket else _provider().ask
        server = (str(self._model), self._model.options.base_url)
        if self._structured is None or server in _refused_a_schema:
            return await ask(self._model, self._prompt, limit, self._on_text, self.delivery)
        try:
            return await ask(self._model, self._structured, limit, self._on_text, self.delivery)
        except ToolError as error:
            if error.code != "model_refused" or self.delivery.billable or self._refuses_limit(error, limit):
                raise
        # The provider refused the request, which costs nothing. Try without the schema, and stop sending schemas to
        # this server only if that works, since the refusal may have had another cause.
        reply = await ask(self._model, self._prompt, limit, self._on_text, self.delivery)
        _refused_a_schema.add(server)
        return reply


@cache
def _provider() -> ModuleType:
    return importlib.import_module("planray.specialists.models.provider")


def check_model(model: str, settings: Settings, priced: bool, has_client: bool = False) -> None:
    """Refuse a bad name or setting, a missing key or, if `priced`, an unknown price. No request is made."""
    name = ModelName.read(model, settings)
    if script.get():
        return
    if name.replay:
        if name.recordings and not name.recordings.is_dir():
            raise PlanrayError("not_recorded", f"there are no recordings in {name.recordings}")
    elif name.local:
        check_local(name)
    elif not (has_client or name.socket):
        from planray.specialists.models.clients import connect

        connect(name)
    if priced and price(name, 1, 1) is None:
        raise PlanrayError(
            "unknown_price",
            f"a cost limit needs the price of {name}; "
            f'give input_price and output_price (US dollars for a million tokens) under [model."{name}"]',
        )
