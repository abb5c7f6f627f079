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
