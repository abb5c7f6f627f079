"""Keeps the tenant's budget in demand with calls to a scripted model, and holds what that model saw against it."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import count

from benchmarks.failover.fleet import Fleet
from planray import Home
from planray.contracts.events import AttemptEnded, AttemptStarted
from planray.contracts.results import ENDED
from tests.support.model_server import MODEL, ModelServer

CALLS = 3
"""The budget of each period. The model reports no usage, so each call costs its most, which is a dollar."""
PERIOD = 10
CLIENTS = 3
PATIENCE = 300.0
"""Seconds within which a run must end."""


def violations(starts: Mapping[str, Sequence[float]], received: Mapping[str, int], charged: float) -> Iterator[str]:
    """By run, `starts` has the stored time of each call, and `received` how many reached the model."""
    for run, calls in received.items():
        if calls > len(starts[run]):
            yield f"{run} made {calls} model calls, and the journal has {len(starts[run])}"
    periods = Counter(at // PERIOD for times in starts.values() for at in times)
    for period, calls in periods.items():
        if calls > CALLS:
            yield f"{calls} model calls began in the period from {period * PERIOD:.0f}, with a budget for {CALLS}"
    if not sum(received.values()) <= charged <= periods.total():
        yield f"${charged:g} is charged for {periods.total()} calls, of which {sum(received.values())} were received"


class Spender:
    def __init__(self) -> None:
        self.model = ModelServer(self._answer, usage=False)
        self.waits = 0
        self._runs: dict[str, str] = {}
        """The last status of each."""

    @staticmethod
    def _answer(request: object) -> str:
        time.sleep(0.5)  # So that a fault can fall within a call.
        return "done"

    def configuration(self) -> list[str]:
        prices = "input_price = 0, output_price = 1e4, max_tokens = 100"
        return [
            f'models.executor = "{MODEL}"',
            f'model."{MODEL}" = {{base_url = "{self.model.url}", {prices}}}',
            f"tenants.default.budget = {{cost = {CALLS}, per = {PERIOD}}}",
        ]

    @asynccontextmanager
    async def spending(self, fleet: Fleet) -> AsyncIterator[None]:
        """Each client submits a run as its last one ends, so together they always want more than the budget."""
        numbers, stop = count(), asyncio.Event()

        async def client() -> None:
            while not stop.is_set():
                run = f"spend{next(numbers)}"
                plan = [{"id": step, "task": f"Answer for {run}."} for step in "ab"]
                (await fleet.ask("POST", "/v1/runs", {"id": run, "plan": plan})).raise_for_status()
                self._runs[run], deadline = "running", time.monotonic() + PATIENCE
                while self._runs[run] not in ENDED and time.monotonic() < deadline:
                    await asyncio.sleep(1)
                    self._runs[run] = (await fleet.ask("GET", f"/v1/runs/{run}")).raise_for_status().json()["status"]

        with self.model:
            async with asyncio.TaskGroup() as clients:
                for _ in range(CLIENTS):
                    clients.create_task(client())
                yield
                stop.set()

    async def audit(self, fleet: Fleet) -> list[str]:
        starts = {}
        async with Home(database=fleet.primary.url()) as home:
            for run in self._runs:
                events = [event async for event in (await home.get(run)).events(follow=False)]
                ends = (event for event in events if isinstance(event, AttemptEnded))
                refunded = {(end.step, end.attempt) for end in ends if end.usage and not end.usage.cost}
                begun = (event for event in events if isinstance(event, AttemptStarted) and event.claimed)
                starts[run] = [event.at for event in begun if (event.step, event.attempt) not in refunded]
                self.waits += sum(event.type == "wait_opened" for event in events)
            charged = sum(each.cost for each in (await home.usage()).spend)
        received = Counter(re.findall(r"Answer for (spend\d+)", each.text)[0] for each in self.model.requests)
        unfinished = [f"{run} is {status}" for run, status in self._runs.items() if status != "succeeded"]
        return [*unfinished, *violations(starts, received, charged)]
