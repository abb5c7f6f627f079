"""The three ways in which the contenders of `first_word` are sent messages. It needs only the standard library."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from random import Random

Reply = Callable[[str], AsyncIterator[str]]
"""Sends "Hello" to the thread of this name, and gives the pieces of the reply."""

ALONE_IN_A_ROUND = 5
MESSAGES_A_SECOND = 20


async def together(reply: Reply, name: str, many: int) -> list[float]:
    return await asyncio.gather(*(_until_text(reply, f"{name}-{number}") for number in range(many)))


async def one_round(reply: Reply, name: str, many: int) -> dict[str, list[float]]:
    """The milliseconds until each first word. The threads that began together then each send at a random moment."""
    moments = Random(name)
    pauses = [moments.uniform(0, many / MESSAGES_A_SECOND) for _ in range(many)]
    return {
        "alone": [await _until_text(reply, name) for _ in range(ALONE_IN_A_ROUND)],
        "together": await together(reply, name, many),
        "paced": await asyncio.gather(*(_until_text(reply, f"{name}-{n}", pause) for n, pause in enumerate(pauses))),
    }


async def _until_text(reply: Reply, thread: str, pause: float = 0) -> float:
    """From when the message is due, so that time in which the event loop was too busy to send it counts."""
    due = time.perf_counter() + pause
    await asyncio.sleep(pause)
    pieces = [(time.perf_counter(), text) async for text in reply(thread) if text]
    if "".join(text for _, text in pieces) != "Hello there":
        raise RuntimeError(f"wrong output: {pieces}")
    return 1000 * (pieces[0][0] - due)
