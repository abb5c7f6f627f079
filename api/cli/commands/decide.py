"""The commands that record a decision. Each is durable when it returns, whether or not the run is live."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from planray.cli import options, remote
from planray.cli.assignments import assigned, from_json
from planray.cli.context import Setup, open_home, open_run, open_runtime
from planray.cli.exits import FAILED
from planray.cli.prompts import can_ask, choose
from planray.cli.render.result import wait_lines
from planray.cli.submission import submission
from planray.cli.terminal import command, counted, out, out_json, say
from planray.contracts.errors import PlanrayError
from planray.contracts.results import ENDED, Wait
from planray.runtime.language.spelling import listing

if TYPE_CHECKING:
    from planray import Run


async def approve(
    run_id: options.RunId,
    waits: Annotated[list[str] | None, Argument(metavar="WAIT", help="All are approved, or none is.")] = None,
    edits: Annotated[
        list[str] | None, Option("--arg", metavar="NAME=VALUE", help="Change an argument first; NAME:=VALUE is JSON.")
    ] = None,
    everything: Annotated[
        bool, Option("--all", help="Show the calls that wait now, and approve those. A terminal asks first.")
    ] = False,
) -> int:
    """Approve a call with its exact arguments, or a plan under review."""
    if bool(waits) == everything:
        raise PlanrayError("invalid_argument", f"name the waits or give --all; {command('status', run_id)} lists them")
    if edits and len(waits or ()) != 1:
        raise PlanrayError("invalid_argument", "--arg changes one call, so name one wait")
    async with open_run(run_id) as run:
        waits = waits or await _displayed(run)
        if not waits:
            say("Nothing was approved.")
            return FAILED
        wait = await _open_wait(run, waits[0]) if edits else None
        await run.approve(waits, args=assigned(edits, (wait and wait.args) or {}, "--arg"))
        await _recorded(run, f"Approved {', '.join(waits)}.")
    return 0


async def _displayed(run: "Run") -> list[str]:
    calls = [wait for wait in (await run.status()).waiting if wait.kind == "approval"]
    if not calls:
        raise PlanrayError("unknown_wait", f"no call in the run {run.id} waits for approval")
    say(*(line for wait in calls for line in wait_lines(wait)))
    try:
        if can_ask() and await choose({"y": f"yes (approve {counted(len(calls), 'call')})", "n": "no"}) == "n":
            return []
    except EOFError:
        return []
    return [wait.id for wait in calls]


async def deny(
    run_id: options.RunId,
    wait: options.WaitId,
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="Why. The planner is told.")] = "",
    skip: Annotated[bool, Option("--skip", help="Fail only this step, and let the rest of the run go on.")] = False,
) -> None:
    """Refuse a call, or a plan under review. No later version of the plan can make that call."""
    async with open_run(run_id) as run:
        await run.deny(wait, reason, skip=skip)
        await _recorded(run, f"Denied {wait}.")


async def answer(
    run_id: options.RunId,
    wait: options.WaitId,
    value: Annotated[str, Argument(metavar="VALUE", help="Text, or one of the question's choices.")],
) -> None:
    """Answer a question."""
    async with open_run(run_id) as run:
        await run.answer(wait, value)
        await _recorded(run, f"Answered {wait}.")


async def signal(
    run_id: options.RunId,
    name: Annotated[str, Argument(metavar="NAME", help="What a `wait_for` step calls it.")],
    value: Annotated[str | None, Argument(metavar="JSON", help="Its value.")] = None,
    key: Annotated[str | None, Option("--id", metavar="KEY", help="A repeat of it is accepted and ignored.")] = None,
) -> None:
    """Send a run a signal. It is kept until a step takes it."""
    async with open_run(run_id) as run:
        await run.signal(name, None if value is None else from_json(value, "The value"), key)
        # Any name is accepted, since a later step may want it. This shows up one that is misspelt.
        awaited = dict.fromkeys(wait.signal for wait in (await run.status()).waiting if wait.signal)
        await _recorded(run, f"Sent {name}." + (f" The run still waits for {listing(awaited)}." if awaited else ""))


async def resolve(
    run_id: options.RunId,
    wait: options.WaitId,
    applied: Annotated[bool, Option("--applied", help="The write took effect.")] = False,
    not_applied: Annotated[bool, Option("--not-applied", help="It did not, and may be sent again.")] = False,
    output: Annotated[str | None, Option("--output", metavar="JSON", help="What the tool would have returned.")] = None,
) -> None:
    """Say whether a write whose outcome is unknown took effect."""
    if applied == not_applied:
        raise PlanrayError("invalid_argument", "give --applied or --not-applied")
    if not_applied and output is not None:
        raise PlanrayError("invalid_argument", "--output goes with --applied")
    async with open_run(run_id) as run:
        await run.resolve(wait, applied, None if output is None else from_json(output, "--output"))
        await _recorded(run, f"Resolved {wait} as {'applied' if applied else 'not applied'}.")


async def cancel(run_id: options.RunId) -> None:
    """Stop a run for good. Writes under way are seen to their end, and nothing is undone."""
    async with open_run(run_id) as run:
        await run.cancel()
    say(f"Cancelled {run_id}.")


async def pause(run_id: options.RunId) -> None:
    """Start nothing more in a run until it is resumed."""
    async with open_run(run_id) as run:
        await run.pause()
    say(f"Paused {run_id}. To go on: {command('resume', run_id)}")


async def amend(
    run_id: options.RunId,
    plan: options.PlanFile = None,
    goal: options.GoalText = None,
    constraints: options.Constraints = None,
    successes: options.Successes = None,
    tools: options.Tools = None,
    config: options.Config = None,
) -> None:
    """Give a run a new plan or a new goal. Finished work is kept."""
    wanted = submission(plan, goal, None, constraints, successes)
    if wanted.plan is None:
        async with open_run(run_id) as run:
            await run.amend(goal=wanted.goal)
            await _recorded(run, "The goal is changed.")
        return
    async with open_runtime(await Setup(tools, None, config).completed_from(run_id)) as runtime:
        run = await runtime.get(run_id)
        await run.amend(wanted.plan)
        await _recorded(run, f"The plan is changed; {command('diff', run_id)} shows how.")


async def fork(
    run_id: options.RunId,
    at: Annotated[str | None, Option("--at", metavar="STEP", help="The checkpoint to start from.")] = None,
    new_id: options.NewId = None,
) -> None:
    """Copy a run into a new, paused one, and print its id. Writes already made are not made again."""
    async with open_run(run_id) as run:
        copy = await run.fork(at, new_id)
    out(copy.id)
    say(f"The fork is paused. To go on: {command('resume', copy.id)}")


async def prune(
    older_than: Annotated[
        str, Option("--older-than", metavar="DURATION", help="Keep runs that ended more recently, such as 30d.")
    ] = "0s",
    as_json: options.Json = False,
) -> None:
    """Delete the runs that have ended, except those in a thread or with a write whose outcome is unknown."""
    async with open_home() as home:
        pruned = await home.prune(older_than)
    if as_json:
        out_json(pruned)
    else:
        out(f"Deleted {counted(len(pruned.runs), 'run')} and freed {pruned.bytes / 2**20:,.1f} MB.")


async def _open_wait(run: "Run", name: str) -> Wait | None:
    """The open wait that `name` means, used only to parse the user's value. The run itself validates `name`."""
    waiting = (await run.status()).waiting
    by_name = {wait.step: wait for wait in waiting} | {wait.id: wait for wait in waiting}
    return by_name.get(name)


async def _recorded(run: "Run", message: str) -> None:
    status = (await run.status()).status
    if status in ENDED or status in ("planning", "running") or (status == "waiting" and remote.server.get()):
        say(f"{message} Run {run.id}: {status}.")
        return
    # A run that can go on and has no owner is `interrupted`, though nothing has crashed.
    if status == "interrupted":
        say(f"{message} Run {run.id} is ready. Go on with:")
    else:
        say(f"{message} Run {run.id}: {status}. Unless a process is still on it, go on with:")
    say(f"  $ {command('resume', run.id)}")


COMMANDS: list[options.Command] = [approve, deny, answer, signal, resolve, cancel, pause, amend, fork, prune]
