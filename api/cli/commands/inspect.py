"""The commands that only read the journal. They need no tools, no model and no Ray."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from planray.cli import options
from planray.cli.context import open_home, open_run
from planray.cli.render.result import LISTED, result_lines, spend
from planray.cli.render.versions import change_lines, version_lines
from planray.cli.terminal import counted, indented, moment, one_line, out, out_json, say, table
from planray.contracts.errors import PlanrayError
from planray.contracts.events import AttemptEnded, Event, step_name
from planray.contracts.values import jsonable, preview, to_json

if TYPE_CHECKING:
    from planray import Run


async def runs(
    status: Annotated[
        list[str] | None, Option("--status", metavar="STATUS", help="Only runs with this status.")
    ] = None,
    limit: Annotated[int, Option("--limit", metavar="N", min=1, help="At most this many.")] = 50,
    as_json: options.Json = False,
) -> None:
    """List runs, newest first."""
    async with open_home() as home:
        found = await home.runs(status=status, limit=limit + 1)
    if as_json:
        out_json(found[:limit])
    elif found:
        rows = [(run.run, run.status, moment(run.created), (run.objective or "")[:80]) for run in found[:limit]]
        out(*table([("RUN", "STATUS", "STARTED", "OBJECTIVE"), *rows]))
    else:
        say("There are no runs.")
    if len(found) > limit:
        say(f"These are the newest {limit:,}; --limit shows more.")


async def status(
    run_id: options.RunId,
    steps: Annotated[bool, Option("--steps", help="List every step.")] = False,
    traceback: Annotated[bool, Option("--traceback", help="Show where tools raised their exceptions.")] = False,
    as_json: options.Json = False,
) -> None:
    """Say how a run stands, and what it waits for."""
    async with open_run(run_id) as run:
        result = await run.status()
        raised = await _tracebacks(run) if traceback else {}
    if as_json:
        out_json(dict(result, tracebacks=raised) if traceback else result)
        return
    for step, text in list(raised.items())[:LISTED]:
        out(one_line(f"{step}:"), *indented(text.rstrip(), 2), "")
    if len(raised) > LISTED:
        out(f"{counted(len(raised) - LISTED, 'more step')} raised; --json has them all.", "")
    if steps:
        rows = [
            (name, step.status, step.effect, step.attempts, step.error.message if step.error else step.note or "")
            for name, step in result.steps.items()
        ]
        out(*table([("STEP", "STATUS", "EFFECT", "ATTEMPTS", ""), *rows]), "")
    out(*result_lines(result))
    if result.output is not None:
        out(f"Output: {preview(result.output, 2000)}")


async def _tracebacks(run: "Run") -> dict[str, str]:
    """The latest traceback of each step that has one."""
    ends = (event async for event in run.events(follow=False) if isinstance(event, AttemptEnded))
    return {step_name(end.step): end.traceback async for end in ends if end.traceback}


async def events(
    run_id: options.RunId,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing events as they are committed.")] = False,
    after: Annotated[int, Option("--after", metavar="N", min=0, help="Leave out the first N events.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Print a run's journal, one event a line."""
    async with open_run(run_id) as run:
        async for number, event in run.entries(after=after, follow=follow):
            out(to_json({"number": number, "type": event.type, **dict(event)}) if as_json else _line(number, event))
            if follow:
                sys.stdout.flush()


def _line(number: int, event: Event) -> str:
    fields = event.model_dump(exclude_defaults=True, exclude={"at", "step", "queued", "started", "ended"})
    details = " ".join(f"{name}={preview(jsonable(value), 80)}" for name, value in fields.items())
    clock = f"{datetime.fromtimestamp(event.at):%H:%M:%S.%f}"[:-3]
    return one_line(f"{number:>5} {clock} {event.type:<16} {getattr(event, 'step', '')}  {details}".rstrip())


async def show(
    run_id: options.RunId,
    version: Annotated[int | None, Option("--version", metavar="N", help="By default, the latest.")] = None,
    as_json: options.Json = False,
    html: Annotated[bool, Option("--html", help="Print the run's web page, as one self-contained file.")] = False,
    mermaid: Annotated[bool, Option("--mermaid", help="Print its steps as a Mermaid flowchart.")] = False,
) -> None:
    """Print a version of a run's plan as YAML, with the history that led to it in comments."""
    from planray.runtime.language.yaml_writer import plan_text

    if html or mermaid:
        if html + mermaid + as_json + (version is not None) > 1:
            raise PlanrayError("invalid_argument", "--html and --mermaid show the run as it stands; give one, alone")
        async with open_run(run_id) as run:
            out(await (run.html() if html else run.mermaid()))
        return
    async with open_run(run_id) as run:
        shown, versions = await run.show(version), await run.versions()
    if as_json:
        out_json(dict(shown) | {"plan": shown.plan.data()})
        return
    history = [earlier for earlier in versions if version is None or (earlier.at, earlier.scope) <= (shown.at, "")]
    out(*(f"# {line}" for earlier in history for line in version_lines(earlier)), plan_text(shown.plan))


async def diff(
    run_id: options.RunId,
    first: Annotated[int | None, Argument(metavar="A", help="An earlier version.")] = None,
    second: Annotated[int | None, Argument(metavar="B", help="A later version; by default the latest.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show what each version of a run's plan changed and why, or the difference between two versions."""
    async with open_run(run_id) as run:
        versions = await run.versions()
        if first is None:
            sections = [(version_lines(version), version.diff) for version in versions]
        else:
            changes, last = await run.diff(first, second), (await run.show(second)).version
            low, high = sorted((first, last))
            versions = [version for version in versions if not version.scope and low < version.version <= high]
            sections = [(version_lines(version), []) for version in versions]
            sections.append(([f"from version {first} to version {last}: {counted(len(changes), 'change')}"], changes))
    if as_json:
        about = [{name: value for name, value in version if name != "plan"} for version in versions]
        out_json({"versions": about, "changes": [change for _, changes in sections for change in changes]})
    elif sections:
        out("\n\n".join("\n".join([*heading, *change_lines(changes)]) for heading, changes in sections))
    else:
        say(f"The run {run_id} has no plan.")


async def checkpoints(run_id: options.RunId, as_json: options.Json = False) -> None:
    """List the checkpoints that a run has reached."""
    async with open_run(run_id) as run:
        reached = await run.checkpoints()
    if as_json:
        out_json(reached)
    elif reached:
        rows = [(point.step, point.version, moment(point.at), spend(point.usage)) for point in reached]
        out(*table([("STEP", "VERSION", "REACHED", "SPENT"), *rows]))
    else:
        say("It has reached no checkpoint. A plan marks one with `checkpoint: true` on a top-level step.")


COMMANDS: list[options.Command] = [runs, status, events, show, diff, checkpoints]
