"""How one version of a plan relates to another: patching, the difference, and sameness."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from planray.contracts.plan import Change, Patch, Plan, Step
from planray.contracts.values import fingerprint, pack, unpack
from planray.runtime.language.graph import CONDITIONS, Graph, build, in_order
from planray.runtime.language.problems import Problems
from planray.runtime.language.schema_errors import add_shape_problems
from planray.runtime.language.spelling import choice, quoted
from planray.runtime.language.syntax import ErrorOf, Expression, FreeName, parse
from planray.runtime.language.templates import pieces


def patched(plan: Plan, patch: dict[str, Any]) -> dict[str, Any]:
    """`plan` with `patch` applied, as data that has still to be validated."""
    problems = Problems()
    try:
        change = Patch.model_validate(patch)
    except ValidationError as error:
        add_shape_problems(error, patch, problems, Patch)
    problems.raise_any()

    data = plan.data()
    steps = {step["id"]: step for step in data["steps"]}
    for at, name in enumerate(change.drop):
        if name not in steps:
            message = f"there is no top-level step {quoted(name)} to drop"
            problems.add("unknown_step", message, ("drop", at), choice(name, steps, "steps"))
    given: dict[str, dict[str, Any]] = {}
    for at, step in enumerate(change.steps):
        if type(step.get("id")) not in (str, int):
            problems.add("missing_field", "`id` is missing", ("steps", at), "add `id`")
        elif given.setdefault(str(step["id"]), step) is not step:
            problems.add("duplicate_id", f"{quoted(step['id'])} is given twice", ("steps", at, "id"), "keep one")
    problems.raise_any()

    dropped = set(change.drop) - given.keys()
    data["steps"] = [_without(step, dropped) for name, step in (steps | given).items() if name not in dropped]
    if "output" in change.model_fields_set:
        data["output"] = change.output
    if change.assumptions is not None:
        data["assumptions"] = change.assumptions
    return data


def _without(step: Any, dropped: set[str]) -> Any:
    """`step`, no longer ordered after the dropped steps."""
    if not dropped or not isinstance(step, dict):
        return step
    step = dict(step)
    if step.get("depends_on") is not None:
        names = step["depends_on"] if isinstance(step["depends_on"], list) else [step["depends_on"]]
        step["depends_on"] = [name for name in names if str(name) not in dropped]
    if isinstance(step.get("steps"), list):
        unshadowed = dropped - {str(inner.get("id")) for inner in step["steps"] if isinstance(inner, dict)}
        step["steps"] = [_without(inner, unshadowed) for inner in step["steps"]]
    return step


def diff(old: Plan, new: Plan) -> list[Change]:
    """Steps in plan order, then the plan's own fields. Writing out a default, or moving a step, changes nothing."""
    before, after = ({step.id: step for step in plan.steps} for plan in (old, new))
    changes = [Change(action="dropped", step=name, before=before[name].data()) for name in before if name not in after]
    for name, step in after.items():
        if name in before:
            changes += _changed(before[name], step, name)
        else:
            changes.append(Change(action="added", step=name, after=step.data()))
    return [*changes, *_changed(old, new, None)]


def _changed(old: Plan | Step, new: Plan | Step, step: str | None) -> Iterator[Change]:
    written = old.model_fields_set | new.model_fields_set
    for name in type(old).model_fields:
        if name in written and (name != "steps" or step is not None):
            before, after = getattr(old, name), getattr(new, name)
            if pack(before) != pack(after) and _digest(before) != _digest(after):
                before, after = unpack(pack([before, after]))
                yield Change(action="changed", step=step, field=name, before=before, after=after)


def _digest(value: Any) -> str:
    return fingerprint(_meaning(value))


def _meaning(value: Any) -> Any:
    """`value` as plain data, whichever defaults were written out."""
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_defaults=True, warnings=False)
    return [_meaning(member) for member in value] if isinstance(value, list) else value


Labels = dict[str, str]
"""For each step in reach, a digest of what it does and of all that it waits for."""


def shape(plan: Plan) -> str:
    """A digest that valid plans share if they differ only in ids, the order of steps and words for people."""
    steps, labels = _label(build(plan.steps, plan.output), [])
    fields = plan.model_dump(exclude_defaults=True, exclude={"steps", "objective", "assumptions"}, warnings=False)
    for name in fields.keys() & {"output", "success", "stop_when"}:
        fields[name] = _anonymous(fields[name], [labels], condition=name != "output")
    return fingerprint([steps, fields])


def _label(graph: Graph, outer: list[Labels]) -> tuple[list[str], Labels]:
    labels: Labels = {}
    scopes = [labels, *outer]
    for vertex in in_order(graph):
        step = vertex.step
        fields = step.model_dump(exclude_defaults=True, exclude={"id", "description", "steps"}, warnings=False)
        fields["depends_on"] = sorted(_found(name, scopes) for name in {*step.depends_on} - {*vertex.reads})
        inner = scopes
        if vertex.body:
            fields["steps"], body = _label(vertex.body, scopes)
            inner = [body, *scopes]
        for name in fields.keys() - {"depends_on", "steps", "returns"}:
            fields[name] = _anonymous(fields[name], inner if name == "output" else scopes, name in CONDITIONS)
        labels[step.id] = fingerprint(fields)
    return sorted(labels.values()), labels


def _found(name: str, scopes: Sequence[Labels]) -> str:
    return next((labels[name] for labels in scopes if name in labels), name)


def _anonymous(value: Any, scopes: Sequence[Labels], condition: bool = False) -> Any:
    """`value` with a label wherever it names a step."""
    if isinstance(value, dict):
        return {repr(_anonymous(key, scopes)): _anonymous(member, scopes) for key, member in value.items()}
    if isinstance(value, list):
        return [_anonymous(member, scopes) for member in value]
    if not isinstance(value, str) or not (condition or "${" in value):
        return value
    parts = [parse(value)] if condition else pieces(value)
    return {"": [_tree(part, scopes) if isinstance(part, Expression) else part for part in parts]}


def _tree(expression: Expression, scopes: Sequence[Labels]) -> list[Any]:
    def node(part: Any) -> Any:
        if isinstance(part, FreeName | ErrorOf):
            return [type(part).__name__, _found(part.id, scopes)]
        if isinstance(part, ast.AST):
            return [type(part).__name__, *(node(member) for name, member in ast.iter_fields(part) if name != "ctx")]
        return [node(member) for member in part] if isinstance(part, list) else part

    body = expression.body
    if isinstance(body, tuple):
        tree: list[Any] = ["Outside", _found(body[0], scopes)]
        for name in body[1:]:
            tree = ["Attribute", tree, name]
        return tree
    return list(node(body))
