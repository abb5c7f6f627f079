"""Holds what Planray says of each run against the ledger, and plays the person whom it asks."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.failover import ledger
from benchmarks.failover.clients import WRITES
from benchmarks.failover.fleet import Fleet
from planray import Home, PlanrayError, Result
from planray.contracts.events import AttemptEnded, AttemptStarted, EffectChanged, Event, WaitClosed
from planray.contracts.results import ENDED

Receipts = Mapping[str, Sequence[str]]


def at_rest(result: Result, in_doubt: bool, receipts: Receipts) -> Iterator[str]:
    """For a run that has ended or waits for a person. `in_doubt` is what the list of runs says of it."""
    listed = {wait.step for wait in result.waiting if wait.kind == "outcome_unknown"}
    if in_doubt != bool(listed):
        yield f"{result.run} is {'' if in_doubt else 'not '}listed as in doubt, and has {len(listed)} such waits"
    for step in WRITES:
        made, applied = result.run + step in receipts, result.steps[step].effect == "applied"
        if applied and not made:
            yield f"{result.run}{step} is said to be applied, and is not in the ledger"
        if made and not applied and step not in listed:
            yield f"{result.run}{step} is in the ledger, and is neither applied nor listed as unknown"


def at_the_end(result: Result, receipts: Receipts) -> Iterator[str]:
    if result.status != "succeeded":
        yield f"{result.run} is {result.status}: {result.error or result.waiting}"
    for step in WRITES:
        made = receipts.get(result.run + step, ())
        if len(made) != 1:
            yield f"{result.run}{step} was made {len(made)} times"
        elif result.steps[step].output != made[0]:
            yield f"the output of {result.run}{step} is not the ledger's receipt"


def settled_by(events: Sequence[Event]) -> Iterator[str]:
    """For each write whose effect was unknown, what ended that."""
    unknown, cause = set(), {}
    for event in events:
        if isinstance(event, AttemptStarted):
            cause[event.step] = "the reconciler"
        elif isinstance(event, AttemptEnded) and event.late:
            cause[event.step] = "a late result"
        elif isinstance(event, WaitClosed) and event.by:
            cause[event.step] = "a person"
        elif isinstance(event, EffectChanged) and event.effect == "unknown":
            unknown.add(event.step)
        elif isinstance(event, EffectChanged) and event.step in unknown:
            unknown.remove(event.step)
            yield cause[event.step]


async def audit(fleet: Fleet, runs: Sequence[str], patience: float) -> tuple[list[str], Counter[str]]:
    """With no fault left: see each run to its end. Returns the violations, and how the doubts were settled."""
    violations: list[str] = []
    doubts: Counter[str] = Counter()
    async with Home(database=fleet.primary.url()) as home:

        async def rest(id: str) -> Result:
            """By the journal alone: a request for its result would make a server take up a run that all had missed."""
            run, deadline = await home.get(id), asyncio.get_running_loop().time() + patience
            while (result := await run.status()).status not in ENDED and asyncio.get_running_loop().time() < deadline:
                if any(wait.kind == "outcome_unknown" for wait in result.waiting) and result.status == "waiting":
                    break
                await asyncio.sleep(0.3)
            return result

        results = {}
        for id in runs:
            try:
                results[id] = await rest(id)
            except PlanrayError as error:
                violations.append(f"{id} was acknowledged, and {error.message}")
        in_doubt, receipts = {each.run for each in await home.runs() if each.in_doubt}, ledger.receipts()
        turns = asyncio.Semaphore(20)

        async def settle(id: str) -> None:
            violations.extend(at_rest(results[id], id in in_doubt, receipts))
            async with turns:
                while unknown := [wait for wait in results[id].waiting if wait.kind == "outcome_unknown"]:
                    receipt = ledger.look_up(id + unknown[0].step)
                    verdict = {"wait": unknown[0].id, "applied": bool(receipt), "output": receipt}
                    await fleet.ask("POST", f"/v1/runs/{id}/resolve", verdict)
                    results[id] = await rest(id)
                doubts.update(settled_by([event async for event in (await home.get(id)).events(follow=False)]))

        await asyncio.gather(*map(settle, results))
    receipts = ledger.receipts()
    return violations + [line for result in results.values() for line in at_the_end(result, receipts)], doubts
