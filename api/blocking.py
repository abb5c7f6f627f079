"""`planray.run`: one run, from code that does not await."""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from planray.arguments import BudgetLike, GoalLike, PlanLike
from planray.contracts.results import Result
from planray.control.options import ConfigLike, ToolSource
from planray.runtime_api import Runtime
from planray.specialists.planning.interface import Planner


def run(
    plan: "PlanLike | None" = None,
    *,
    goal: GoalLike | None = None,
    tools: Sequence[ToolSource] | ToolSource = (),
    inputs: Mapping[str, Any] | None = None,
    id: str | None = None,
    model: str | None = None,
    planner: Planner | None = None,
    config: ConfigLike | None = None,
    home: str | Path | None = None,
    address: str | None = None,
    in_process: bool = False,
    review: bool = False,
    budget: BudgetLike | None = None,
    deps: Any = None,
) -> Result:
    """Run a plan or a goal until it ends or can only wait. Calling again with the same `id` continues it.

    Ctrl-C lets writes under way finish, leaves the run resumable, and raises `KeyboardInterrupt`.
    """
    started: list[str] = []

    async def main() -> Result:
        async with Runtime(tools, home, model, planner, address, in_process, config) as runtime:
            run = await runtime.submit(plan, goal=goal, inputs=inputs, id=id, review=review, budget=budget, deps=deps)
            started.append(run.id)
            return await run.result()

    try:
        return _in_a_thread(main()) if _loop_is_running() else asyncio.run(main())
    except KeyboardInterrupt as interrupt:
        if started:
            interrupt.add_note(f"The run is stored. To continue it, call again with id={started[0]!r}.")
        raise


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _in_a_thread(main: Coroutine[Any, Any, Result]) -> Result:
    """Run `main` in a new thread, for a caller that already has an event loop, such as a notebook.

    An embedded cluster dies with the thread that started it, so that one thread lives for the whole run.
    """
    running: Future[asyncio.Task[Result]] = Future()

    async def supervised() -> Result:
        task = asyncio.create_task(main)
        running.set_result(task)
        return await task

    with ThreadPoolExecutor(1, "planray") as thread:
        try:
            return thread.submit(asyncio.run, supervised()).result()
        except KeyboardInterrupt:
            task = running.result()
            with suppress(RuntimeError):  # The run has just ended, and its loop is closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
