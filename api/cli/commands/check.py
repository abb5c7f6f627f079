"""The commands for before a run: none of them calls a tool."""

import sys
from typing import Annotated

from typer import Argument, Option

import planray
from planray.cli import options, remote
from planray.cli.context import Setup, configured_tenant, open_runtime
from planray.cli.exits import BAD_INPUT, FAILED, NOT_SET_UP
from planray.cli.render.preflight import preflight_lines
from planray.cli.submission import submission
from planray.cli.terminal import counted, moment, out, out_json, say, table
from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.plan import Plan
from planray.contracts.values import to_json

Tenant = Annotated[
    str | None, Option("--tenant", metavar="NAME", help="Whose memory; by default, the configured principal's.")
]


async def check(
    plan: Annotated[str, Argument(metavar="PLAN", help=options.PLAN_HELP)],
    tools: options.Tools = None,
    inputs: options.Inputs = None,
    model: options.ModelName = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> int:
    """Report every problem in a plan, by line, and what running it would write, need and cost."""
    try:
        wanted = submission(plan, inputs=inputs, config=config)
        assert wanted.plan
        async with open_runtime(Setup(tools, model, config)) as runtime:
            preflight = await runtime.check(wanted.plan, wanted.inputs)
    except InvalidPlan as error:
        if not as_json:
            raise
        out_json({"valid": False, "problems": [vars(problem) for problem in error.problems], "preflight": None})
        return BAD_INPUT
    if as_json:
        out_json({"valid": True, "problems": [], "preflight": preflight})
    else:
        out(*preflight_lines(preflight))
    return 0


async def plan(
    goal: Annotated[str, Option("--goal", metavar="TEXT", help="What to achieve.")],
    tools: options.Tools = None,
    inputs: options.Inputs = None,
    model: options.ModelName = None,
    constraints: options.Constraints = None,
    successes: options.Successes = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> int:
    """Have a model plan a goal, and print the plan as a file that `run` accepts. Nothing runs."""
    from planray.runtime.language.yaml_writer import plan_text

    wanted = submission(None, goal, inputs, constraints, successes)
    assert wanted.goal
    async with open_runtime(Setup(tools, model, config, in_process=not remote.server.get())) as runtime:
        try:
            proposed = await runtime.plan(wanted.goal, wanted.inputs)
        except PlanrayError as error:
            if error.code in NOT_SET_UP:
                raise
            say(f"Planning failed: {error} [{error.code}]")
            return FAILED
        if wanted.inputs:
            proposed = proposed.model_copy(update={"inputs": proposed.inputs | wanted.inputs})
        preflight = await runtime.check(proposed)
    if as_json:
        out_json(proposed.data())
    else:
        out(plan_text(proposed))
    sys.stdout.flush()
    say(*preflight_lines(preflight))
    return 0


async def tools(tools: options.Tools = None, config: options.Config = None, as_json: options.Json = False) -> None:
    """List the tools that a plan may call. An optional parameter ends in a question mark."""
    async with open_runtime(Setup(tools, None, config)) as runtime:
        listed = runtime.tools()
        specs = listed if isinstance(listed, list) else await listed
    if as_json:
        out_json(specs)
        return
    if not specs:
        say("There are no tools. Name a file with --tools, or under `tools` in planray.toml.")
    for spec in specs:
        required = spec.parameters.get("required", ())
        names = [name if name in required else f"{name}?" for name in spec.parameters.get("properties", ())]
        traits = [spec.effect, f"{spec.risk} risk", f"specialist {spec.specialist}"]
        traits += [f"needs {permission}" for permission in spec.permissions] + ["untrusted"] * spec.untrusted
        out(*table([(f"{spec.name}({', '.join(names)})", f"[{', '.join(traits)}]")]))
        out(*table([(line,) for line in spec.description.splitlines()[:1]], indent=4))


async def schema(as_json: Annotated[bool, Option("--json", help="It is JSON either way.")] = False) -> None:
    """Print the JSON Schema of a plan, for editors."""
    out(to_json(Plan.model_json_schema(), indent=2))


async def list_memories(tenant: Tenant = None, config: options.Config = None, as_json: options.Json = False) -> None:
    """List remembered plans, lessons from failures and standing preferences."""
    async with planray.Home() as home:
        memories = await home.memory.list(tenant or configured_tenant(config))
    if as_json:
        out_json([dict(memory) | {"plan": memory.plan and memory.plan.data()} for memory in memories])
    elif memories:
        rows = [(memory.id, memory.kind, moment(memory.at), memory.text or memory.goal) for memory in memories]
        out(*table([("ID", "KIND", "SINCE", "TEXT OR GOAL"), *rows]))
    else:
        say("Nothing is remembered.")


async def prefer(
    text: Annotated[str, Argument(metavar="TEXT")], tenant: Tenant = None, config: options.Config = None
) -> None:
    """Add a standing preference, which the planner is told with every goal."""
    async with planray.Home() as home:
        await home.memory.prefer(text, tenant or configured_tenant(config))
    say("Remembered.")


async def clear(
    entry: Annotated[int | None, Argument(metavar="ID", help="Forget only this entry.")] = None,
    tenant: Tenant = None,
    config: options.Config = None,
) -> None:
    """Forget all that is remembered, or one entry."""
    async with planray.Home() as home:
        gone = await home.memory.clear(tenant or configured_tenant(config), id=entry)
    if entry is not None and not gone:
        raise PlanrayError("invalid_argument", f"there is no entry {entry}; `planray memory list` shows them")
    say(f"Forgot {counted(gone, 'item')}.")


COMMANDS: list[options.Command] = [check, plan, tools, schema]
MEMORY_COMMANDS: dict[str, options.Command] = {"list": list_memories, "prefer": prefer, "clear": clear}
