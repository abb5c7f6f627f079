"""`planray.run`: one run, from code that does not await."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from planray.arguments import BudgetLike, GoalLike, PlanLike
from planray.contracts.results import Result
from planray.control.options import ConfigLike, ModelLike, ToolSource
from planray.runtime_api import Runtime
from planray.specialists.planning.interface import Planner

T = TypeVar("T")


def run(
    plan: "PlanLike | None" = None,
    *,
    goal: GoalLike | None = None,
    tools: Sequence[ToolSource] | ToolSource = (),
    inputs: Mapping[str, Any] | None = None,
    id: str | None = None,
    model: "ModelLike | None" = None,
    planner: Planner | None = None,
    config: ConfigLike | None = None,
    home: str | Path | None = None,
    address: str | None = None,
    in_process: bool = False,
    review: bool = False,
    budget: BudgetLike | None = None,
    deps: Any = None,
    cache: bool = True,
    agents: Mapping[str, Any] | None = None,
    database: str | None = None,
) -> Result:
    """Run a plan or a goal until it ends or can only wait. Calling again with the same `id` continues it.

    Ctrl-C lets writes under way finish, leaves the run resumable, and raises `KeyboardInterrupt`.
    """
    started: list[str] = []

    async def main() -> Result:
        async with Runtime(
            tools, home, model, planner, address, in_process, config, agents=agents, database=database
        ) as runtime:
            run = await runtime.submit(
                plan, goal=goal, inputs=inputs, id=id, review=review, budget=budget, deps=deps, cache=cache
            )
            started.append(run.id)
            return await run.result()

    try:
        return block_on(main())
    except KeyboardInterrupt as interrupt:
        if started:
            interrupt.add_note(f"The run is stored. To continue it, call again with id={started[0]!r}.")
        raise


def block_on(main: Coroutine[Any, Any, T], new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None) -> T:
    """Run `main` on an event loop of its own, whether or not the caller is running one."""

    def run_loop(coroutine: Coroutine[Any, Any, T]) -> T:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(coroutine)

    return _in_a_thread(main, run_loop) if _loop_is_running() else run_loop(main)


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _in_a_thread(main: Coroutine[Any, Any, T], run_loop: Callable[[Coroutine[Any, Any, T]], T]) -> T:
    """Run `main` in a new thread, for a caller that already has an event loop, such as a notebook.

    An embedded cluster dies with the thread that started it, so that one thread lives for the whole run.
    """
    running: Future[asyncio.Task[T]] = Future()

    async def supervised() -> T:
        task = asyncio.create_task(main)
        running.set_result(task)
        return await task

    with ThreadPoolExecutor(1, "planray") as thread:
        try:
            return thread.submit(run_loop, supervised()).result()
        except KeyboardInterrupt:
            task = running.result()
            with suppress(RuntimeError):  # The run has just ended, and its loop is closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
