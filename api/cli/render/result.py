"""A run's result in words: how it stands, what failed, what it waits for, and the commands that take it further."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from planray.cli import remote
from planray.cli.render.versions import change_lines
from planray.cli.terminal import command, counted, indented, moment, one_line, table
from planray.contracts.results import ENDED, FOR_PEOPLE, TIMED, Failure, Result, Wait
from planray.contracts.usage import Usage
from planray.contracts.values import preview, to_json

LISTED = 20
"""How many failures or waits are shown before the rest are only counted."""

_TITLES = {
    "approval": "needs approval",
    "plan_review": "needs review",
    "question": "asks",
    "timer": "sleeps",
    "budget": "waits for its tenant's budget",
    "signal": "waits for a signal",
    "earlier_message": "waits for an earlier message",
    "outcome_unknown": "may or may not have taken effect",
}


def spend(usage: Usage) -> str:
    parts = [counted(usage.tool_calls, "tool call")]
    if usage.model_calls:
        parts += [counted(usage.model_calls, "model call"), counted(usage.tokens, "token")]
    return ", ".join([*parts, f"${usage.cost:,.4f}"] if usage.cost else parts)


def failure_text(error: Failure) -> str:
    return f"{error.message} [{error.code}]"


def call_text(tool: str | None, args: Mapping[str, Any] | None) -> str:
    return one_line(f"{tool}({', '.join(f'{name}={preview(value)}' for name, value in (args or {}).items())})")


def _spelled(choice: Any) -> str:
    """A question's choice as a person types it."""
    return choice if isinstance(choice, str) else to_json(choice).strip('"')


def wait_title(wait: Wait) -> str:
    return one_line(f"{wait.id}: {wait.step or 'the plan'} {_TITLES[wait.kind]}")


def wait_lines(wait: Wait) -> list[str]:
    """All that a person needs to decide. Arguments are shown whole: an approval covers every character of them."""
    rows: list[tuple[str, str]] = [("tool", wait.tool)] if wait.tool else []
    arguments = [f"{name} = {to_json(value)}" for name, value in (wait.args or {}).items()]
    rows += [("" if position else "arguments", text) for position, text in enumerate(arguments)]
    if wait.kind == "question":
        rows += [("" if position else "question", text) for position, text in enumerate(wait.message.split("\n"))]
    elif wait.message:
        rows.append(("why", wait.message))
    if wait.choices:
        rows.append(("choices", " | ".join(map(_spelled, wait.choices))))
    if wait.signal:
        rows.append(("signal", wait.signal))
    if wait.returns:
        rows.append(("must fit", to_json(wait.returns)))
    if wait.key:
        rows.append(("operation key", wait.key))
    if wait.untrusted:
        rows.append(("untrusted", f"shaped by what strangers wrote, read in: {', '.join(wait.untrusted)}"))
    if wait.expires:
        rows.append(("until" if wait.kind in TIMED else "expires", moment(wait.expires)))
    lines = [wait_title(wait), *table(rows, indent=2)]
    if wait.diff:
        lines += change_lines(wait.diff)
    elif wait.plan:
        from planray.runtime.language.yaml_writer import plan_text

        lines += indented(plan_text(wait.plan), 4)
    return lines


def wait_commands(run: str, wait: Wait) -> list[str]:
    if wait.kind not in FOR_PEOPLE:
        return [command("signal", run, wait.signal, "JSON")] if wait.signal else []
    if wait.kind == "question":
        return [command("answer", run, wait.id, _spelled(choice)) for choice in (wait.choices or ["ANSWER"])[:5]]
    if wait.kind == "outcome_unknown":
        return [command("resolve", run, wait.id, flag) for flag in ("--applied", "--not-applied")]
    return [command("approve", run, wait.id), command("deny", run, wait.id)]


def result_lines(result: Result, flags: Sequence[str] = ()) -> list[str]:
    """A run's result, and the commands to go on with. `flags` are added to the suggested `resume` command."""
    statuses = Counter(step.status for step in result.steps.values())
    facts = [f"steps: {', '.join(f'{number:,} {status}' for status, number in statuses.items())}"] if statuses else []
    if result.plan_version > 1:
        facts.append(f"plan version {result.plan_version}")
    lines = [one_line(f"Run {result.run}: {result.status} ({'; '.join([*facts, spend(result.usage)])})")]
    failures = _failures(result)
    quoted = tuple(f"{name}: " for name, _ in failures[:LISTED])
    if result.error and (result.error.phase == "planning" or not result.error.message.startswith(quoted)):
        lines += _error_lines(result, result.error)
    lines += section("Failed steps", failures)
    if any(step.error and step.error.code == "raised" for step in result.steps.values()):
        lines.append(f"To see where: {command('status', result.run, '--traceback')}")
    lines += section("Writes that were not undone", list(result.not_undone.items()))
    for wait in result.waiting[:LISTED]:
        lines += ["", *wait_lines(wait), *(f"  $ {text}" for text in wait_commands(result.run, wait))]
    if len(result.waiting) > LISTED:
        lines += ["", f"{len(result.waiting) - LISTED:,} more are waiting: {command('status', result.run, '--json')}"]
    return lines + _next_commands(result, flags)


def _error_lines(result: Result, error: Failure) -> list[str]:
    if result.status in ("paused", "quarantined"):
        heading = result.status.title()
    else:
        heading = "Planning failed" if error.phase == "planning" else "Execution failed"
    first, *rest = failure_text(error).split("\n")
    return [f"{heading}: {first}", *(f"  {line}" for line in rest)]


def _failures(result: Result) -> list[tuple[str, str]]:
    """The steps where failures began. A block that failed only because its child did is left out."""
    failed = {name: step for name, step in result.steps.items() if step.status == "failed" and step.error}
    parents = {name[:end] for name in failed for end, mark in enumerate(name) if end and mark in ".[/"}
    return [
        (name, failure_text(step.error) + ("" if step.effect == "none" else f" (effect: {step.effect})"))
        for name, step in failed.items()
        if step.error and name not in parents
    ]


def section(title: str, rows: Sequence[Sequence[str]]) -> list[str]:
    more = [f"  and {len(rows) - LISTED:,} more"] if len(rows) > LISTED else []
    return [f"{title}:", *table(rows[:LISTED], indent=2), *more] if rows else []


def _next_commands(result: Result, flags: Sequence[str]) -> list[str]:
    if result.status in ("failed", "partial"):
        return ["", "To do the rest, once the cause is mended:", f"  $ {command('retry', result.run, *flags)}"]
    if result.status in ENDED or result.status in ("planning", "running"):
        return []
    lines = [""]
    approvals = [wait.id for wait in result.waiting[:LISTED] if wait.kind == "approval"]
    if len(approvals) > 1:
        lines += [f"To approve the {len(approvals)} calls shown:", f"  $ {command('approve', result.run, *approvals)}"]
    if result.error and result.error.code == "budget_exhausted":
        return [*lines, "To go on with more:", f"  $ {command('resume', result.run, *flags)} --budget NAME=VALUE"]
    decides = any(wait.kind in FOR_PEOPLE for wait in result.waiting)
    if result.status == "waiting" and remote.server.get():
        return [*lines, f"The server goes on {'once you have decided' if decides else 'by itself'}."]
    heading = "To go on, once you have decided:" if decides else "To go on:"
    return [*lines, heading, f"  $ {command('resume', result.run, *flags)}"]
