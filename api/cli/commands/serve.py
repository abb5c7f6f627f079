"""The commands that are a server, or only make sense with one: `serve`, `mcp`, `submit` and `scale`."""

import faulthandler
import gc
import sys
from contextlib import ExitStack, redirect_stdout, suppress
from typing import Annotated

from typer import Argument, Option

from planray.cli import options, remote
from planray.cli.assignments import assigned, budget_from
from planray.cli.commands.run import run
from planray.cli.context import Setup, open_runtime
from planray.cli.exits import BAD_INPUT, FAILED
from planray.cli.follow import Interrupted, interruptible
from planray.cli.submission import submission
from planray.cli.terminal import command, counted, out, out_json, say
from planray.contracts.errors import PlanrayError
from planray.contracts.settings.server import TOKEN_FILE

EXIT_TIME = 30
"""Seconds that a server which has failed gets to close. Ray's own shutdown can wait for ever on a silent cluster."""


async def serve(
    host: Annotated[str | None, Option("--host", metavar="H", help="Where to listen; by default 127.0.0.1.")] = None,
    port: Annotated[
        int | None, Option("--port", metavar="N", min=0, max=65535, help="By default 8000; 0 takes a free one.")
    ] = None,
    tools: options.Tools = None,
    model: options.ModelName = None,
    config: options.Config = None,
    in_process: options.InProcess = False,
    address: options.Address = None,
) -> int:
    """Take plans and goals over HTTP, and run them.

    It resumes its unfinished runs when it starts. On SIGTERM or Ctrl-C it lets the writes under way finish.
    """
    from planray.control.options import RuntimeOptions
    from planray.server.listening import listening
    from planray.server.service import open_service

    setup = Setup(tools, model, config, in_process, address)

    async def work() -> int:
        runtime = RuntimeOptions.from_arguments(setup.tools or (), setup.model, None, setup.address, in_process, config)
        async with open_service(runtime) as service:
            wanted = service.control.settings.server
            async with listening(service, host or wanted.host, wanted.port if port is None else port) as server:
                # Otherwise each request that makes many objects has the collector go through all the imported modules.
                gc.freeze()
                say(f"Listening on {server.url}", f"The first token is in {service.control.home / TOKEN_FILE}")
                try:
                    await server.sweeping
                except PlanrayError as error:
                    if not service.lifecycle.started.is_set():
                        raise
                    say(f"planray: {error}")
                    faulthandler.dump_traceback_later(EXIT_TIME, file=2, exit=True)
                    exits.callback(faulthandler.cancel_dump_traceback_later)
        return FAILED

    with ExitStack() as exits, redirect_stdout(sys.stderr), suppress(Interrupted):
        return await interruptible(work())
    say("Stopped. Unfinished runs go on at the next start.")
    return 0


async def mcp(
    tools: options.Tools = None,
    model: options.ModelName = None,
    config: options.Config = None,
    in_process: options.InProcess = False,
    address: options.Address = None,
) -> None:
    """Offer the tools and named plans to an MCP client, on standard input and output.

    Each call is a run under policy. Decide one that waits from another terminal, with `planray approve`.
    """
    from planray.control.options import RuntimeOptions
    from planray.server.mcp_stdio import serve_stdio

    def fail(error: Exception) -> int:
        say(f"planray: {error}")
        return BAD_INPUT if isinstance(error, PlanrayError) else FAILED

    await interruptible(
        serve_stdio(RuntimeOptions.from_arguments(tools or (), model, None, address, in_process, config), fail)
    )


async def submit(
    plan: options.PlanFile = None,
    goal: options.GoalText = None,
    wait: Annotated[bool, Option("--wait", help="Stay with the run, and end as `run` does.")] = False,
    inputs: options.Inputs = None,
    run_id: options.NewId = None,
    review: options.Review = False,
    budget: options.Budgets = None,
    constraints: options.Constraints = None,
    successes: options.Successes = None,
    priority: options.Priority = 0,
    deps: options.Deps = None,
    no_cache: options.NoCache = False,
    as_json: options.Json = False,
) -> int:
    """Hand a plan or a goal to a server, and print the run's id.

    With an --id, submitting twice makes one run.
    """
    _require_server()
    if wait:
        return await run(
            plan,
            goal,
            inputs=inputs,
            run_id=run_id,
            review=review,
            budget=budget,
            constraints=constraints,
            successes=successes,
            priority=priority,
            deps=deps,
            no_cache=no_cache,
            as_json=as_json,
        )
    wanted, limits = submission(plan, goal, inputs, constraints, successes, priority), budget_from(budget)
    async with open_runtime(Setup()) as client:
        submitted = await client.submit(
            wanted.plan,
            goal=wanted.goal,
            inputs=wanted.inputs,
            id=run_id,
            review=review,
            budget=limits,
            priority=priority,
            deps=assigned(deps, {}, "--deps") or None,
            cache=not no_cache,
        )
    if as_json:
        out_json({"run": submitted.id})
    else:
        out(submitted.id)
        say(f"To follow it: {command('events', submitted.id, '--follow')}")
    return 0


async def scale(
    specialist: Annotated[str, Argument(metavar="SPECIALIST", help="The pool's name; most tools are in `default`.")],
    executors: Annotated[int, Argument(metavar="N", help="How many executors it is to have.")],
) -> None:
    """Set the size of a server's pool. Executors that must go finish their attempts first."""
    _require_server()
    async with open_runtime(Setup()) as client:
        await client.scale(specialist, executors)
    say(f"The pool {specialist} is set to {counted(executors, 'executor')}.")


def _require_server() -> None:
    if not remote.server.get():
        raise PlanrayError("invalid_argument", f"name the server, with --server URL or {remote.VARIABLE}")


COMMANDS: list[options.Command] = [serve, mcp, submit, scale]
