"""One test run: a runtime in a temporary home on virtual time, the people who answer it, and at most one crash."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NoReturn, TypedDict, TypeVar

from planray.actors.hosting.virtual_time import VirtualTimeLoop
from planray.arguments import BudgetLike, GoalLike, PlanLike, PrincipalLike
from planray.authoring.built import built
from planray.blocking import block_on
from planray.config import load_settings
from planray.contracts import results
from planray.contracts.errors import NOT_APPLIED, PlanrayError
from planray.contracts.results import Wait
from planray.contracts.settings.core import Settings
from planray.control.options import ConfigLike, ToolSource
from planray.run_handle import Run
from planray.runtime import clock
from planray.runtime.language.spelling import choice
from planray.runtime_api import Runtime
from planray.specialists.models.script import script
from planray.specialists.planning.interface import Planner
from planray.testing.actors import ObservedHost
from planray.testing.fakes import Fakes
from planray.testing.observer import UNKNOWN, Observer
from planray.testing.replies import Replies, Script, with_a_model
from planray.testing.results import Result
from planray.testing.step_names import key_for

T = TypeVar("T")

_RUN = "test"
_TOO_LATE = ("wait_closed", "unknown_wait", "run_ended", "run_stopping")
"""The refusals of a decision about a wait that closed by itself meanwhile."""


class Options(TypedDict, total=False):
    """The keyword arguments that `run` and `crash_everywhere` share."""

    tools: Sequence[ToolSource] | ToolSource
    fakes: Mapping[str, Any]
    approve: bool | Callable[[Wait], bool | None] | None
    answers: Mapping[str, Any]
    signals: Mapping[str, Any]
    replies: Replies
    inputs: Mapping[str, Any]
    goal: GoalLike
    planner: Planner
    config: ConfigLike
    budget: BudgetLike
    principal: PrincipalLike
    deps: Any


class Scenario:
    """A plan with a test's options. It can be played any number of times, each in a new home."""

    def __init__(self, plan: "PlanLike | None", options: Options) -> None:
        for name in options.keys() - Options.__annotations__.keys():
            cure = choice(name, list(Options.__annotations__), "options")
            raise TypeError(f"a test run has no option {name!r} ({cure})")
        self._plan, self._options = built(plan) or plan, options
        # A test must give the same result on any machine, so it reads no planray.toml that it does not name.
        settings = Settings() if (config := options.get("config")) is None else load_settings(config)
        self._settings = with_a_model(settings, options.get("planner") is not None)

    def play(self, crash_at: str | None = None) -> tuple[Result, Observer]:
        with TemporaryDirectory(prefix="planray-test-") as home:
            return block_on(self._play(home, crash_at), VirtualTimeLoop)

    async def _play(self, home: str, crash_at: str | None) -> tuple[Result, Observer]:
        script.set(_no_reply)
        observer = Observer(Script(self._options.get("replies", ())), crash_at)
        while (result := await self._live(home, observer)) is None:
            observer.frozen = False
            observer.crashed.clear()
        return Result.model_construct(**dict(result), calls=observer.calls), observer

    async def _live(self, home: str, observer: Observer) -> results.Result | None:
        """Open a runtime, and start the run or continue it. Returns None if it crashes."""
        options = self._options
        runtime = Runtime(
            options.get("tools", ()), home, None, options.get("planner"), None, True, self._settings, database=""
        )
        fakes = Fakes(options.get("fakes", {}), observer.recall)
        runtime._options = replace(runtime._options, host=partial(ObservedHost, observer=observer, fakes=fakes))
        exits = AsyncExitStack()
        try:
            # Opening and closing may talk to an MCP server, or to whatever a resource holds.
            with clock.working():
                await exits.enter_async_context(runtime)
            names = ("goal", "inputs", "budget", "principal", "deps")
            submitted: dict[str, Any] = {name: value for name, value in options.items() if name in names}
            run = await runtime.submit(self._plan, id=_RUN, **submitted)
            attending = await _first(self._attend(run, runtime, observer), observer.crashed)
            if observer.disarm():
                return attending.result()
            assert isinstance(runtime._host, ObservedHost)
            await runtime._host.die()
            # A decision on its way to the dead Orchestrator would wait for it.
            for task in runtime._backend._tasks:
                task.cancel()
            return None
        finally:
            with clock.working():
                await exits.aclose()

    async def _attend(self, run: Run, runtime: Runtime, observer: Observer) -> results.Result:
        """Answer each wait as it opens, until the run ends or waits for something that the test does not give."""
        seen: set[str] = set()
        while True:
            observer.wait_opened.clear()
            resting = await _first(run.result(), observer.wait_opened)
            result = await run.status() if resting.cancelled() else resting.result()
            fresh = [wait for wait in result.waiting if wait.id not in seen]
            seen.update(wait.id for wait in fresh)
            await asyncio.gather(*(self._decide(run, wait, runtime, observer) for wait in fresh))
            if fresh or resting.cancelled():
                continue
            deadlines = [wait.expires for wait in result.waiting if wait.expires and wait.expires > clock.now() - 1]
            if not deadlines:
                return result
            await asyncio.sleep(min(deadlines) - clock.now() + 0.001)

    async def _decide(self, run: Run, wait: Wait, runtime: Runtime, observer: Observer) -> None:
        answers = self._options.get("answers", {})
        try:
            if wait.kind in ("approval", "plan_review"):
                if (approved := _for(wait, self._options.get("approve"))) is not None:
                    await (run.approve(wait) if approved else run.deny(wait, "the test denied it"))
            elif wait.kind == "question":
                if key := key_for(wait.step or "planner", answers):
                    await run.answer(wait, _for(wait, answers[key]))
            elif wait.signal is not None:
                if wait.signal in (signals := self._options.get("signals", {})):
                    await run.signal(wait.signal, _for(wait, signals[wait.signal]), id=wait.id)
            elif wait.kind == "outcome_unknown" and observer.calls_before_crash is not None:
                # Stand in for the person who looks the write up, but never for a reconciler that is under test.
                faked = wait.tool in self._options.get("fakes", {})
                reconciles = runtime._control.catalog[wait.tool or ""].reconciles
                if (faked or not reconciles) and (output := observer.result_of(wait.key)) is not UNKNOWN:
                    await run.resolve(wait, output is not NOT_APPLIED, None if output is NOT_APPLIED else output)
        except PlanrayError as error:
            if error.code not in _TOO_LATE:
                raise


def _for(wait: Wait, response: Any) -> Any:
    return response(wait) if callable(response) else response


async def _first(work: Coroutine[Any, Any, T], interruption: asyncio.Event) -> asyncio.Task[T]:
    """The task of `work`, once it has ended or has been cancelled because `interruption` was set."""
    task, waiting = asyncio.create_task(work), asyncio.create_task(interruption.wait())
    try:
        await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
    finally:
        task.cancel()
        waiting.cancel()
    await asyncio.wait([task])
    return task


def _no_reply() -> NoReturn:
    raise AssertionError("a model was asked outside any step")
