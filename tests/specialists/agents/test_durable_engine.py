"""Pydantic AI's own conformance suite for durable engines, on a Runtime in process."""

import asyncio

import pytest
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import planray
from planray.contracts.planning import TurnRequest
from planray.runtime.journal.interface import NewRun
from planray.specialists.agents.hosted.replay import Durability
from planray.specialists.tools.resources import Resources
from planray.specialists.tools.tool import Context


class LeftOut(Durability):
    """The suite builds its agents with the engine's capability. Planray takes agents without one, so it drops out."""

    def for_agent(self, agent):
        return AbstractCapability()


class Engine:
    """Each run and each recovery has a Runtime of its own, on the test's home."""

    name = "Planray"

    def durability(self):
        return LeftOut(None)

    async def run(self, agent, prompt):
        self._agents, self._prompt = {"it": agent}, prompt
        async with planray.Runtime(agents=self._agents, in_process=True) as runtime:
            return await record(await runtime.submit([{"id": "task", "task": prompt, "specialist": "it"}]))

    async def recover(self, run, *, after=None):
        async with planray.Runtime(agents=self._agents, in_process=True) as runtime:
            stored, control = await runtime.get(run.id), runtime._control
            if after is None:
                return await self._replayed(stored, control)
            # A new run, whose journal ends where a crash just after that step would have left it.
            events = [event async for event in stored.events()]
            cut = [at for at, event in enumerate(events) if event.type == "step_finished"][after - 1]
            await control.runs.create(NewRun("recovered", events[: cut + 1], "running", control.runs.owner))
            return await record(await runtime.get("recovered"))

    async def _replayed(self, run, control):
        """A run that has ended is never run again, so its whole record is given to an executor's code directly."""
        history = []
        for name, report in (await run.status()).steps.items():
            if "." in name:
                history[-1]["outcomes"].append({"output": report.output})
            elif "/" in name:
                history.append({"reply": report.output, "outcomes": []})
        request = TurnRequest(id="again", task=self._prompt, history=history, turns_left=50)
        ctx = Context(resources=Resources(asyncio.get_running_loop()))
        try:
            turn = await control._toolbox.pool_tools("it").agent.turn(request, ctx, control.settings)
            reply = (await turn.send()).value
        finally:
            await ctx.resources.close()
        assert (turn.most.model_calls, reply.units, reply.calls) == (0, {}, [])
        return EngineRun(run.id, reply.answer, (await record(run)).units)


async def record(run):
    result = await run.result()
    output = result.output["task"] if result.status == "succeeded" else RuntimeError(result.error or result.status)
    return EngineRun(run.id, output, [name for name in result.steps if "/" in name])


class TestPlanray(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
        return Engine()
