"""The report as one HTML file. It has no script and loads nothing, and what models and tools wrote stays text."""

from collections.abc import Callable
from html import escape

from planray.contracts.values import to_json
from planray.evaluation.summary import Report, Summary, heading, outcome, rows
from planray.evaluation.trial import Trial

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1.5rem .25rem 0; border-bottom: 1px solid #8884; text-align: left }
tbody th { font-weight: normal }
.charts { display: flex; flex-wrap: wrap; gap: 1rem; margin: 1.5rem 0 }
figure { margin: 0; flex: 1 1 18rem; max-width: 24rem }
figcaption, h3 { font-size: 1rem; font-weight: 600 }
svg text { fill: currentColor; font-size: 13px }
svg rect { fill: #8a94a3 } svg rect.planray { fill: #2f7de1 } svg path { stroke: currentColor }
summary { cursor: pointer; overflow-wrap: anywhere }
.failed::marker { color: #d33 } .passed::marker { color: #2a8 }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #8881; padding: 1rem }
"""
_LEFT, _SPAN, _ROW = 64, 200, 28


def page(report: Report) -> str:
    titles, *body = rows(report)
    head = "".join(f"<th>{escape(title)}</th>" for title in titles)
    lines = "".join(
        f"<tr><th>{escape(title)}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"
        for title, *cells in body
    )
    charts = [
        _chart(report, "Success, with its 95% interval", lambda each: each.success, ".0%", rate=True),
        _chart(report, "Tokens a task", lambda each: each.tokens, ",.0f"),
        _chart(report, "Sequential model rounds a task", lambda each: each.rounds, ".2f"),
    ]
    by_task: dict[str, list[Trial]] = {}
    for trial in report.trials:
        by_task.setdefault(trial.task, []).append(trial)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(report.suite)}</title>
<style>{_STYLE}</style>
<h1>{escape(heading(report))}</h1>
<p>{escape(report.note)}</p>
<div class="charts">{"".join(charts)}</div>
<table><thead><tr>{head}</tr></thead><tbody>{lines}</tbody></table>
<h2>Tasks</h2>
{"".join(map(_task, by_task.values()))}
</html>
"""


def _chart(report: Report, title: str, read: Callable[[Summary], float | None], style: str, rate: bool = False) -> str:
    values = {name: value for name, each in report.approaches.items() if (value := read(each)) is not None}
    scale = _SPAN / (1 if rate else max(values.values(), default=0) or 1)
    marks = []
    for row, (name, value) in enumerate(values.items()):
        y = row * _ROW + _ROW / 2
        marks += [
            f'<text y="{y + 4}">{escape(name)}</text>',
            f'<rect class="{escape(name)}" x="{_LEFT}" y="{y - 9}" width="{value * scale:.1f}" height="18"/>',
            f'<text x="{_LEFT + _SPAN + 8}" y="{y + 4}">{value:{style}}</text>',
        ]
        if rate:
            low, high = (_LEFT + bound * scale for bound in report.approaches[name].interval)
            marks.append(f'<path d="M{low:.1f} {y - 5}v10m0 -5H{high:.1f}m0 -5v10"/>')
    box = f"0 0 {_LEFT + _SPAN + 72} {len(values) * _ROW}"
    return f'<figure><figcaption>{title}</figcaption><svg viewBox="{box}">{"".join(marks)}</svg></figure>'


def _task(trials: list[Trial]) -> str:
    parts = [f"<h3>{escape(trials[0].task)}: {escape(trials[0].goal)}</h3>"]
    for trial in trials:
        kind = "passed" if trial.verdict and trial.verdict.passed else "failed"
        detail = to_json(trial.model_dump(exclude={"task", "approach", "stamp", "goal"}, exclude_none=True), indent=2)
        summary = escape(f"{trial.approach} {outcome(trial)}")
        parts.append(f'<details><summary class="{kind}">{summary}</summary><pre>{escape(detail)}</pre></details>')
    return "\n".join(parts)
