"""A scripted agent that does what each message says, for tests of threads."""

import pytest

from planray import PlanrayError
from support.model_server import calls


def said(request):
    """The user's messages in a request."""
    return [message["content"] for message in request.messages if message["role"] == "user"]


def obedient(request):
    """`pay amount=5` makes that call, and its result is the answer. Any other message is echoed."""
    last = request.messages[-1]
    if last["role"] == "tool":
        return last["content"]
    tool, *words = last["content"].splitlines()[-1].split()
    if tool in request.tools:
        return calls((tool, dict(word.split("=") for word in words)))
    return f"You said: {last['content'][:80]}"


async def say(runtime, text, thread="t", **options):
    return await (await runtime.chat(text, thread=thread, **options)).result()


async def refusal(awaitable):
    with pytest.raises(PlanrayError) as refused:
        await awaitable
    return refused.value.code


def gated(*parts):
    """A reply in pieces, which stops at each `threading.Event` among them until that is set."""
    for part in parts:
        if isinstance(part, str):
            yield part
        else:
            assert part.wait(60)


class Screen:
    """What a chat box would show of a run's stream."""

    def __init__(self):
        self.steps, self.pieces, self.events, self.resets = {}, [], [], 0

    @property
    def text(self):
        return "".join(self.steps.values())

    def show(self, item):
        if item.type == "text":
            self.pieces.append(item.text)
            self.steps[item.step] = self.steps.get(item.step, "") + item.text
        elif item.type == "reset":
            self.resets += 1
            self.steps.pop(item.step, None)
        else:
            self.events.append(item.type)

    async def watch(self, run, on_text=lambda: None, stop_at_text=False):
        async for item in run.stream(after=len(self.events)):
            self.show(item)
            if item.type == "text":
                on_text()
                if stop_at_text:
                    break
        return self


async def sql(runtime, statement):
    return await runtime._journal._database.rows(statement)
