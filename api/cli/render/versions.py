"""A plan's versions in words: who wrote each one, when, why, and what it changed."""

from collections.abc import Sequence

from planray.cli.terminal import indented, moment, one_line, table
from planray.contracts.plan import Change, PlanVersion


def version_name(version: PlanVersion) -> str:
    name = f"version {version.version}"
    return f"{name} of the sub-plan {one_line(version.scope)}" if version.scope else name


def cause(version: PlanVersion) -> str:
    trigger = "the first plan" if version.trigger == "initial" else version.trigger.replace("_", " ")
    return one_line(f"{trigger}: {version.reason}" if version.reason else trigger)


def version_lines(version: PlanVersion) -> list[str]:
    parent = f", from version {version.parent}" if version.parent else ""
    rows = [("who", version.author), ("when", moment(version.at)), ("why", cause(version))]
    if version.diff:
        rows.append(("what", changes_in_brief(version.diff)))
    if version.untrusted:
        rows.append(("untrusted", f"written after reading {', '.join(version.untrusted)}"))
    return [f"{version_name(version)}{parent}", *table(rows, indent=2)]


def changes_in_brief(changes: Sequence[Change]) -> str:
    subjects = dict.fromkeys((change.action, change.step or f"the plan's {change.field}") for change in changes)
    listed = [f"{action} {subject}" for action, subject in subjects]
    more = f", and {len(listed) - 8:,} more" if len(listed) > 8 else ""
    return one_line(", ".join(listed[:8]) + more)


def change_lines(changes: Sequence[Change]) -> list[str]:
    from planray.runtime.language.yaml_writer import as_yaml

    lines = []
    for change in changes:
        subject = f"step {change.step}" if change.step else "the plan"
        field = f": {change.field}" if change.field else ""
        lines.append(one_line(f"  {change.action} {subject}{field}"))
        for sign, value in (("-", change.before), ("+", change.after)):
            if value is not None:
                lines += [f"    {sign}{line}" for line in indented(as_yaml(value), 1)]
    return lines
