"""The commands that start a runtime and stay with a run: `run`, `resume`, `retry` and `rollback`."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from planray.cli import options, remote
from planray.cli.assignments import assigned, budget_from
from planray.cli.context import Setup, open_run, open_runtime
from planray.cli.exits import FAILED, INTERRUPTED, exit_code
from planray.cli.follow import Interrupted, follow_run, interruptible
from planray.cli.render.result import result_lines
from planray.cli.submission import submission
from planray.cli.terminal import command, out, out_json, say
from planray.contracts.errors import PlanrayError
from planray.contracts.events import RunCreated
from planray.contracts.results import ENDED, Result
from planray.contracts.values import fingerprint, to_json

if TYPE_CHECKING:
    from planray import Client, Run, Runtime


async def run(
    plan: options.PlanFile = None,
    goal: options.GoalText = None,
    tools: options.Tools = None,
    inputs: options.Inputs = None,
    run_id: options.NewId = None,
    model: options.ModelName = None,
    review: options.Review = False,
    budget: options.Budgets = None,
    constraints: options.Constraints = None,
    successes: options.Successes = None,
    priority: options.Priority = 0,
    deps: options.Deps = None,
    no_cache: options.NoCache = False,
    config: options.Config = None,
    in_process: options.InProcess = False,
    address: options.Address = None,
    metrics_port: options.MetricsPort = None,
    as_json: options.Json = False,
) -> int:
    """Run a plan, or have a model plan a goal and run that.

    With an --id that exists, go on with that run or print its result.
    """
    wanted, limits = submission(plan, goal, inputs, constraints, successes, priority, config), budget_from(budget)
    if wanted.name and not remote.server.get():
        tools = [*(tools or ()), wanted.name]  # The run stores its sources of tools, for `planray resume`.
    setup = Setup(tools, model, config, in_process, address, metrics_port)
    given = assigned(deps, {}, "--deps") or None
    return await _start_and_follow(
        setup,
        lambda runtime: runtime.submit(
            wanted.plan,
            goal=wanted.goal,
            inputs=wanted.inputs,
            id=run_id,
            review=review,
            budget=limits,
            priority=priority,
            deps=given,
            cache=not no_cache,
        ),
        as_json,
    )


async def resume(
    run_id: options.RunId,
    tools: options.Tools = None,
    inputs: Annotated[list[str] | None, Option("--input", hidden=True)] = None,
    model: options.ModelName = None,
    review: Annotated[bool, Option("--review", hidden=True)] = False,
    budget: options.Budgets = None,
    accept_changes: Annotated[
        bool, Option("--accept-changes", help="Go on although tools have changed. This voids their approvals.")
    ] = False,
    config: options.Config = None,
    in_process: options.InProcess = False,
    address: options.Address = None,
    metrics_port: options.MetricsPort = None,
    as_json: options.Json = False,
) -> int:
    """Go on with a run that was interrupted, is paused or was waiting.

    Tools, model and configuration are those that it was started with, unless they are given.
    """
    setup = await Setup(tools, model, config, in_process, address, metrics_port).completed_from(run_id)
    limits = budget_from(budget)
    if inputs or review:
        await _require_same_inputs_and_review(run_id, inputs, review)
    return await _start_and_follow(
        setup, lambda runtime: runtime.resume(run_id, budget=limits, accept_changes=accept_changes), as_json
    )


async def retry(
    run_id: options.RunId,
    tools: options.Tools = None,
    model: options.ModelName = None,
    config: options.Config = None,
    in_process: options.InProcess = False,
    address: options.Address = None,
    metrics_port: options.MetricsPort = None,
    as_json: options.Json = False,
) -> int:
    """Finish a run that failed: a new run keeps what succeeded and does the rest, with the tools as they are now."""
    setup = await Setup(tools, model, config, in_process, address, metrics_port).completed_from(run_id)

    async def start(runtime: "Runtime | Client") -> "Run":
        return await (await runtime.get(run_id)).retry()

    return await _start_and_follow(setup, start, as_json)


async def rollback(
    run_id: options.RunId,
    to: Annotated[str | None, Option("--to", metavar="STEP", help="A checkpoint; by default the latest.")] = None,
    tools: options.Tools = None,
    config: options.Config = None,
    in_process: options.InProcess = False,
    address: options.Address = None,
    as_json: options.Json = False,
) -> int:
    """Undo the writes that came after a checkpoint, and pause the run there. A cancelled run stays cancelled."""
    setup = await Setup(tools, None, config, in_process, address).completed_from(run_id)

    async def undo() -> Result:
        async with open_runtime(setup) as runtime:
            return await (await runtime.get(run_id)).rollback(to)

    try:
        result = await interruptible(undo())
    except Interrupted:
        say(f"Interrupted. To finish: {command('resume', run_id, *setup.host_flags())}")
        return INTERRUPTED
    _report(result, setup, as_json)
    if result.status not in ("paused", "cancelled"):
        return exit_code(result)
    return FAILED if result.not_undone else 0


async def _require_same_inputs_and_review(run_id: str, inputs: list[str] | None, review: bool) -> None:
    """`resume` takes the flags of `run`, so that a command line can be used again. Two of them cannot change."""
    async with open_run(run_id) as run:
        history = [event async for event in run.events(follow=False)]
    created = next(event for event in history if isinstance(event, RunCreated))
    if review and not created.review:
        raise PlanrayError("invalid_argument", f"the run {run_id} was started without --review, and that cannot change")
    for name, value in assigned(inputs, created.inputs, "--input").items():
        if name not in created.inputs or fingerprint(value) != fingerprint(created.inputs[name]):
            raise PlanrayError("invalid_argument", f"--input {name} is not what the run {run_id} was started with")


async def _start_and_follow(
    setup: Setup, start: Callable[["Runtime | Client"], Awaitable["Run"]], as_json: bool
) -> int:
    started: list[str] = []

    async def work() -> Result:
        since = time.time()
        async with open_runtime(setup) as runtime:
            run = await start(runtime)
            started.append(run.id)
            say(f"Run {run.id}")
            # A new handle gives plain data, whatever type a plan in Python says that it returns.
            return await follow_run(await runtime.get(run.id), since)

    try:
        result = await interruptible(work())
    except Interrupted:
        if not started:
            say("Interrupted while starting. If the run was stored, `planray runs` lists it.")
            return INTERRUPTED
        async with open_run(started[0]) as run:
            result = await run.status()
        _report(result, setup, as_json)
        return exit_code(result) if result.status in ENDED else INTERRUPTED
    except PlanrayError as error:
        if not started:
            raise
        say(f"planray: {error}", f"To go on, once that is mended: {command('resume', *started, *setup.host_flags())}")
        return FAILED
    _report(result, setup, as_json)
    return exit_code(result)


def _report(result: Result, setup: Setup, as_json: bool) -> None:
    say(*result_lines(result, setup.host_flags()))
    if as_json:
        out_json(result)
    elif result.output is not None:
        out(result.output if isinstance(result.output, str) else to_json(result.output, indent=2))


COMMANDS: list[options.Command] = [run, resume, retry, rollback]
