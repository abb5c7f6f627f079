"""A plan's preflight in words: what it may write, what will be refused or held, and what it should cost."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from planray.cli.render.result import section, spend
from planray.cli.terminal import counted, one_line

if TYPE_CHECKING:
    from planray.runtime.engine.preflight import PlannedCall, Preflight

_USES = {"call": "", "fallback": " (as a fallback)", "undo": " (to undo)", "agent": " (if the agent asks)"}


def preflight_lines(preflight: "Preflight") -> list[str]:
    writes = [(call.step, _tool(call), f"{call.effect}, {call.risk} risk") for call in preflight.writes]
    seconds = f", {preflight.seconds:g}s" if preflight.seconds else ""
    limits = preflight.budget.limits()
    return [
        f"The plan is valid: {counted(preflight.steps, 'step')}.",
        *(one_line(f"Warning: {warning}") for warning in preflight.warnings),
        *_names("Missing permissions", preflight.missing_permissions),
        *section("Calls that will be denied", _reasons(preflight.denials)),
        *(section("Writes that it may make", writes) or ["It names no write."]),
        *section("Approvals that it will need", _reasons([call for call in preflight.approvals if call.certain])),
        *section("Approvals that it may need", _reasons([call for call in preflight.approvals if not call.certain])),
        *_names("Planned later, so not counted here", preflight.sub_plans),
        *_names("Reads whose results nothing uses", preflight.unused_reads),
        f"Estimate: {spend(preflight.estimate)}{seconds}",
        *_names("  counting once what may repeat", preflight.open_ended),
        *_names("Budget", [f"{meter}={limit:,.10g}" for meter, limit in limits.items()]),
        *_names("The estimate is past the budget for", preflight.over_budget),
    ]


def _tool(call: "PlannedCall") -> str:
    return call.tool + _USES[call.use]


def _reasons(calls: Sequence["PlannedCall"]) -> list[tuple[str, str, str]]:
    return [(call.step, _tool(call), call.reason) for call in calls]


def _names(title: str, names: Sequence[str]) -> list[str]:
    more = f", and {len(names) - 10:,} more" if len(names) > 10 else ""
    return [one_line(f"{title}: {', '.join(names[:10])}{more}")] if names else []
