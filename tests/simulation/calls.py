"""The code of the simulated tools, which the shipped Executor calls. They fail in every way that a real one can."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator

from planray.contracts.errors import NOT_APPLIED, PlanrayError, ToolError, TransientError
from planray.specialists.tools.tool import tool
from simulation import tools
from simulation.broken import SAVED, STOP_MEANS_STOP, require
from simulation.ledger import Deed
from simulation.loop import current
from simulation.tools import CATALOG

Amount = Annotated[Any, AfterValidator(int)]
"""Any value passes a plan's validation, so that one which is no number fails only when the executor converts it."""


def duration(sim):
    return sim.random.choice([0.9, 1.5, 2.5, 40]) if sim.faults.strikes("slow call") else sim.random.random() / 3


def _begin(executor, ctx, kind):
    """The attempt that a tool is called for."""
    attempts = [executor.attempts[ticket] for ticket in sorted(executor.unbegun)]
    attempt = next(one for one in attempts if (one.key, one.number, one.kind) == (ctx.key, ctx.attempt, kind))
    executor.unbegun.remove(attempt.ticket)
    executor.sim.check(executor.sim.promises.on_begun, executor, attempt)
    return attempt


async def _call(name, args, ctx):
    executor = current()
    sim, random = executor.sim, executor.sim.random
    attempt, seconds = _begin(executor, ctx, "call"), duration(sim)
    deed = Deed(attempt.run, attempt.step, ctx.key, name, args, executor, attempt.ticket)
    sim.check(sim.promises.on_call, attempt, deed)
    sim.check(sim.promises.on_found_saved, executor, attempt, ctx.saved)
    sim.ledger.begin(deed)

    outcome = "returned"
    if args.get("amount") == tools.BROKEN:
        outcome = "refused"
    elif sim.faults.strikes("failed call"):
        outcome = random.choice(["transient"] * 4 + ["raised"] * 5 + ["refused", "unstorable"])
    elif random.random() < 0.02 and not sim.faults.stopped:
        ctx.observe("it has moved", refutes="it is there")
    if args.get("amount") == tools.POISON:
        executor.later(seconds / 2, executor.die, "of poison")
    if deed.writes and (outcome in ("returned", "unstorable") or (outcome == "raised" and random.random() < 0.5)):
        delay = random.random() * (seconds + (CATALOG[name].settle if outcome == "raised" else 0))
        deed.landing, deed.lands_at = True, sim.now + delay
        sim.world.later(delay, _land, sim, deed)

    saving = executor.spawn(_save, attempt, ctx, seconds * random.random()) if random.random() < 0.2 else None
    try:
        await _work(executor, attempt, deed, seconds, as_thread=random.random() < 0.6)
        if saving and random.random() < 0.5:
            await saving
        await executor.may_crash("with a result in hand")
    finally:
        deed.stop(sim.now)
        if saving:
            saving.cancel()
    if deed.writes and ctx.key in sim.ledger.voided and not deed.landed:
        raise ToolError("its key is void")
    if outcome in ("returned", "unstorable"):
        return tools.result(name, args) if outcome == "returned" else object()
    raise failure(outcome, random.choice([None, 0.5]))


async def _save(attempt, ctx, after):
    """Beside the call's work, which may end with the save still on its way."""
    sim = current().sim
    await asyncio.sleep(after)
    state = sim.fresh("state")
    ctx.progress(1, 2)
    with suppress(PlanrayError):
        await ctx.save(state)
        stored = state in sim.promises.stories[attempt.run].saves
        sim.check(require, stored, SAVED, attempt.run, f"{state} was acknowledged, and is not stored")


async def _work(executor, attempt, deed, seconds, as_thread):
    """Take `seconds`. Like a thread, a call that runs `as_thread` goes on when it is cancelled."""
    sim = executor.sim
    began = sim.now
    while True:
        try:
            return await asyncio.sleep(began + seconds - sim.now)
        except asyncio.CancelledError:
            if deed.writes and not executor.dismissed:
                in_time = attempt.timeout is not None and sim.now >= began + attempt.timeout - 1e-3
                sim.check(require, in_time, STOP_MEANS_STOP, deed.run, f"the write {deed.step} was cut short")
            if sim.over or not as_thread:
                raise


def _land(sim, deed):
    if deed.landing:
        deed.landing, deed.landed = False, deed.key not in sim.ledger.voided
        if deed.landed:
            sim.note("world", f"{deed.run} {deed.step}: {deed.tool} took effect", count="effect")
            sim.promises.on_effect(deed)


def failure(outcome, retry_after=None):
    if outcome == "transient":
        return TransientError(outcome, retry_after=retry_after)
    return ToolError(outcome) if outcome == "refused" else ConnectionError(outcome)


async def _reconcile(ctx):
    executor = current()
    sim = executor.sim
    attempt, seconds = _begin(executor, ctx, "reconcile"), duration(sim)
    sim.check(sim.promises.on_found_saved, executor, attempt, ctx.saved)
    if sim.faults.strikes("failed call"):
        await asyncio.sleep(seconds)
        raise failure(sim.random.choice(["raised", "transient", "refused"]))
    if CATALOG[attempt.tool].fences:
        sim.ledger.void(ctx.key)
    deed = sim.ledger.landed(ctx.key)
    await asyncio.sleep(seconds)
    return tools.result(deed.tool, deed.args) if deed else NOT_APPLIED


def _tool(spec):
    async def call(ctx, amount: Amount, **rest):
        return await _call(spec.name, rest | {"amount": amount}, ctx)

    async def take_back(result, ctx):
        return await _call(spec.compensator or spec.name, {"result": result}, ctx)

    made = tool(take_back if spec.name in tools.UNDOS else call, **_options(spec))
    if spec.reconciles:
        made.reconcile(fences=spec.fences)(_reconcile)
    if spec.compensator:
        undo = CATALOG[spec.compensator]
        made.compensate(effect=undo.effect, timeout=undo.timeout, settle=undo.settle)(take_back)
    return made


def _options(spec):
    return spec.model_dump(exclude_unset=True, exclude={"reconciles", "fences", "compensator"})


TOOLS = [_tool(spec) for spec in CATALOG.values() if not spec.hidden]
