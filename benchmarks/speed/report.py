"""The rows as a Markdown table, as JSON and as a chart."""

import json
import os
import platform
from dataclasses import asdict
from html import escape
from statistics import median

from benchmarks.speed.bench import Row


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(samples: list[float]) -> str:
    spread = f" ({_number(min(samples))} to {_number(max(samples))})" if len(samples) > 1 else ""
    return _number(median(samples)) + spread


def table(rows: list[Row]) -> str:
    lines = ["| Work | Result | Target | Median (least to most) | CPU stolen |", "|---|---|---|---|---|"]
    for row in rows:
        bounds = {"at least": row.at_least, "at most": row.at_most}
        target = " and ".join(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None) or "none"
        samples = "; ".join(f"{name} {_spread(values)}" for name, values in row.samples.items())
        verdict = "" if not row.has_target else ": met" if row.met else ": **missed**"
        result = f"{_number(row.figure)} {row.meaning}"
        lines.append(f"| {row.work} | {result} | {target}{verdict} | {row.unit}: {samples} | {row.stolen:.0%} |")
    return "\n".join(lines)


def as_json(rows: list[Row]) -> str:
    machine = {"cores": os.cpu_count(), "system": platform.system(), "python": platform.python_version()}
    return json.dumps({"machine": machine, "rows": [asdict(row) | {"met": row.met} for row in rows]}, indent=1)


def chart(rows: list[Row]) -> str:
    """An SVG with a group of bars for each row in which Planray has a rival."""
    parts, y = [], 0
    for row in (row for row in rows if "Planray" in row.samples and len(row.samples) > 1 and row.has_target):
        y += 34
        better = "more" if row.at_least is not None else "less"
        parts.append(
            f'<text x="12" y="{y}" font-weight="bold">{escape(row.work)}: {row.unit}, {better} is better</text>'
        )
        longest = max(map(median, row.samples.values()))
        for name, samples in row.samples.items():
            y += 20
            width, colour = 460 * median(samples) / longest, "#2563eb" if name.startswith("Planray") else "#9ca3af"
            parts += [
                f'<text x="185" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="195" y="{y - 12}" width="{width:.1f}" height="15" fill="{colour}"/>',
                f'<text x="{width + 201:.1f}" y="{y}">{_number(median(samples))}</text>',
            ]
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{y + 20}" font-family="sans-serif">'
    backdrop = '<rect width="100%" height="100%" fill="white"/><g font-size="13">'
    return "\n".join([opening, backdrop, *parts, "</g></svg>\n"])
