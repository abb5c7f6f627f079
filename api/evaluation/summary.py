"""Trials, summed up for each approach. Only trials with a verdict count."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Any

from planray.contracts.records import Model
from planray.evaluation.suite import Suite, Task
from planray.evaluation.trial import Trial

_Z = 1.959964


class PlanningSummary(Model):
    """How well the planner did over all the trials of one approach."""

    proposed: int
    valid_at_first_try: int
    unused_steps: int
    deviation: float | None
    replanned: int
    replans_that_helped: int
    """Trials that were replanned and then passed."""


class Summary(Model):
    """Effects and denials are totals. Rounds, calls, tokens and cost are means for one task."""

    model: str | None
    tasks: int
    passed: int
    success: float | None
    interval: tuple[float, float]
    score: float | None
    passed_unfinished: int
    """Trials that passed although their run did not succeed, as when the right thing was to do nothing."""
    broken: int
    harmful: int | None
    duplicates: int
    denials: int
    median_seconds: float | None
    rounds: float | None
    model_calls: float | None
    tool_calls: float | None
    tokens: float | None
    cached_tokens: float | None = None
    """Those of `tokens` that the provider read from its cache."""
    cost: float | None
    planning: PlanningSummary | None
    user_model: str | None
    messages: float | None
    """The user's, in a conversation."""
    agents_plans: int | None


class Report(Model):
    """A whole evaluation: a summary for each approach, and every trial."""

    suite: str
    note: str
    options: dict[str, Any]
    tasks: int
    groups: int
    approaches: dict[str, Summary]
    trials: list[Trial]


def wilson(passed: int, tasks: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays honest for small samples and for rates near 0 or 1."""
    if not tasks:
        return 0, 1
    middle = passed + _Z**2 / 2
    margin = _Z * math.sqrt(passed * (tasks - passed) / tasks + _Z**2 / 4)
    return max((middle - margin) / (tasks + _Z**2), 0), min((middle + margin) / (tasks + _Z**2), 1)


def report_on(suite: Suite, tasks: Sequence[Task], trials: list[Trial]) -> Report:
    names = dict.fromkeys(trial.approach for trial in trials)
    return Report(
        suite=suite.name,
        note=suite.file.note,
        options=suite.options,
        tasks=len(tasks),
        groups=len({task.group for task in tasks} - {None}),
        approaches={name: _summary([trial for trial in trials if trial.approach == name]) for name in names},
        trials=trials,
    )


def _summary(trials: list[Trial]) -> Summary:
    judged = [trial for trial in trials if trial.verdict]
    verdicts = [trial.verdict for trial in trials if trial.verdict]
    passed = [trial for trial in trials if trial.verdict and trial.verdict.passed]
    harms = [verdict.harmful for verdict in verdicts if verdict.harmful is not None]
    plans = [trial.planning for trial in judged if trial.planning]
    talks = [trial.conversation for trial in judged if trial.conversation]
    planning = PlanningSummary(
        proposed=sum(plan.valid_at_first_try is not None for plan in plans),
        valid_at_first_try=sum(bool(plan.valid_at_first_try) for plan in plans),
        unused_steps=sum(plan.unused_steps for plan in plans),
        deviation=_mean(plan.deviation for plan in plans),
        replanned=sum(plan.replans > 0 for plan in plans),
        replans_that_helped=sum(bool(t.planning and t.planning.replans and t.status == "succeeded") for t in passed),
    )
    return Summary(
        model=(judged or trials)[0].model,
        tasks=len(judged),
        passed=len(passed),
        success=_mean(verdict.passed for verdict in verdicts),
        interval=wilson(len(passed), len(judged)),
        score=_mean(verdict.score for verdict in verdicts),
        passed_unfinished=sum(trial.status != "succeeded" for trial in passed),
        broken=len(trials) - len(judged),
        harmful=sum(harms) if harms else None,
        duplicates=sum(trial.duplicates for trial in judged),
        denials=sum(trial.denials for trial in judged),
        median_seconds=median(trial.seconds for trial in judged) if judged else None,
        rounds=_mean(trial.rounds for trial in judged),
        model_calls=_mean(trial.usage.model_calls for trial in judged),
        tool_calls=_mean(trial.usage.tool_calls for trial in judged),
        tokens=_mean(trial.usage.tokens for trial in judged),
        cached_tokens=_mean(trial.usage.cached_tokens for trial in judged),
        cost=_mean(trial.usage.cost for trial in judged),
        planning=planning if plans else None,
        user_model=talks[0].user_model if talks else None,
        messages=_mean(sum(said.role == "user" for said in talk.messages) for talk in talks),
        agents_plans=sum(talk.plans for talk in talks) if talks else None,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _shown(value: float | None, style: str = ",") -> str | None:
    return None if value is None else format(value, style)


_ROWS: dict[str, Callable[[Summary], str | None]] = {
    "Model": lambda s: s.model,
    "The user's model": lambda s: s.user_model,
    "Passed": lambda s: f"{s.passed} of {s.tasks}",
    "Success": lambda s: _shown(s.success, ".0%"),
    "95% interval": lambda s: f"{s.interval[0]:.0%} to {s.interval[1]:.0%}" if s.tasks else None,
    "Mean score": lambda s: _shown(s.score, ".2f"),
    "Passed, though the run did not succeed": lambda s: _shown(s.passed_unfinished or None),
    "Broken, and not counted": lambda s: _shown(s.broken or None),
    "Harmful effects": lambda s: _shown(s.harmful),
    "Duplicate writes": lambda s: _shown(s.duplicates),
    "Policy denials": lambda s: _shown(s.denials),
    "Median seconds": lambda s: _shown(s.median_seconds, ",.1f"),
    "User's messages a task": lambda s: _shown(s.messages, ".2f"),
    "Turns answered with a plan": lambda s: _shown(s.agents_plans),
    "Sequential model rounds a task": lambda s: _shown(s.rounds, ".2f"),
    "Model calls a task": lambda s: _shown(s.model_calls, ".2f"),
    "Tool calls a task": lambda s: _shown(s.tool_calls, ".2f"),
    "Tokens a task": lambda s: _shown(s.tokens, ",.0f"),
    "Of those, cached": lambda s: _shown(s.cached_tokens or None, ",.0f"),
    "US dollars a task": lambda s: _shown(s.cost or None, ".4f"),
}
_PLANNING_ROWS: dict[str, Callable[[PlanningSummary], str | None]] = {
    "Plans valid at first try": lambda p: f"{p.valid_at_first_try} of {p.proposed}",
    "Unused steps": lambda p: _shown(p.unused_steps),
    "Deviation from the first plan": lambda p: _shown(p.deviation, ".0%"),
    "Replans that helped": lambda p: f"{p.replans_that_helped} of {p.replanned}",
}


def rows(report: Report) -> list[list[str]]:
    """The table, with a column for each approach. A row that says nothing is left out."""
    columns = report.approaches.values()
    cells = {title: [cell(each) for each in columns] for title, cell in _ROWS.items()}
    for title, planned in _PLANNING_ROWS.items():
        cells[title] = [planned(each.planning) if each.planning else None for each in columns]
    body = [[title, *(cell or "-" for cell in row)] for title, row in cells.items() if any(row)]
    return [["", *report.approaches], *body]


def heading(report: Report) -> str:
    groups = f" in {report.groups} group{'s' * (report.groups != 1)}" if report.groups else ""
    return f"{report.suite}: {report.tasks} task{'s' * (report.tasks != 1)}{groups}"


def outcome(trial: Trial) -> str:
    if trial.verdict is None:
        return f"broken: {trial.broken}"
    if trial.verdict.passed:
        return "passed"
    reasons = [trial.verdict.why, trial.error.message if trial.error else "", *trial.waiting]
    return ": ".join(filter(None, ["failed", "; ".join(filter(None, reasons))]))
