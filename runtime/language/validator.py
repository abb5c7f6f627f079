"""Checks a plan before anything runs, and reports all its problems at once.

Ids, references and arguments are checked on the raw data, and not on the parsed `Plan`. So they are still checked when
a malformed step keeps the plan from parsing.
"""

import graphlib
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from pydantic import ValidationError

from planray.contracts.errors import InvalidPlan, PlanrayError, Problem
from planray.contracts.limits import MAX_NESTING, MAX_PLAN_BYTES, MAX_STEPS
from planray.contracts.plan import ID_PUNCTUATION, Plan, Step
from planray.contracts.signal_urls import checked_name
from planray.contracts.tools import Catalog, ToolSpec
from planray.contracts.values import pack, plain
from planray.runtime.language.answers import unbounded
from planray.runtime.language.arguments import faults, schema_faults
from planray.runtime.language.graph import TEMPLATES
from planray.runtime.language.meter import ExpressionError, kind_of
from planray.runtime.language.problems import Problems, path_text
from planray.runtime.language.references import NameScope, References
from planray.runtime.language.schema_errors import add_shape_problems
from planray.runtime.language.source import Source, too_large
from planray.runtime.language.spelling import choice, listing, quoted
from planray.runtime.language.syntax import RESERVED
from planray.runtime.language.templates import Path, split, templated
from planray.runtime.language.times import end_of_sleep

Fields = dict[str, Any]

_KINDS = {
    "tool": "tool",
    "task": "task",
    "steps": "block",
    "goal": "goal",
    "ask": "ask",
    "sleep": "sleep",
    "wait_for": "wait_for",
}
_CALLING = ("tool", "task", "block", "goal")
_BELONGS = {
    "args": ("tool",),
    "undo": ("tool",),
    "retry": ("tool", "task"),
    "timeout": ("tool", "task", "ask", "wait_for"),
    "fallback": ("tool", "task"),
    "specialist": ("task", "goal"),
    "tools": ("task", "goal"),
    "returns": ("task", "ask", "wait_for"),
    "instructions": ("task",),
    "model": ("task",),
    "max_turns": ("task",),
    "choices": ("ask",),
    "output": ("block", "value"),
    "risk": _CALLING,
    "approval": _CALLING,
    "repeat": ("tool",),
}
_DEFAULTS = {name: field.get_default(call_default_factory=True) for name, field in Step.model_fields.items()}
_TEXTS = frozenset({"id", "description", "tool", "task", "specialist", "tools", "goal", "ask", "depends_on"})
_TEXTS |= {"wait_for", "instructions", "model", "objective", "assumptions", "constraints"}
_MOST_CYCLES = 10


def validate(
    plan: Source | Plan | dict[str, Any] | list[Any],
    catalog: Catalog,
    *,
    inputs: Collection[str] = (),
    specialists: Collection[str] | None = None,
    models: Collection[str] | None = None,
    max_steps: int = MAX_STEPS,
) -> Plan:
    """The plan, or InvalidPlan. With no `specialists` there is no model; with None they are not checked.

    `models` are those that a task may choose.
    """
    problems = Problems(plan if isinstance(plan, Source) else None)
    data = _data(plan)
    blocks = _survey(data, min(max_steps, MAX_STEPS), problems)
    defaults = data["inputs"] if isinstance(data.get("inputs"), dict) else {}
    references = References(problems, {*inputs, *map(str, defaults)}, blocks, catalog)
    _SemanticChecker(problems, references, catalog, specialists, models).plan(data)
    try:
        checked = Plan.model_validate(data)
    except ValidationError as error:
        add_shape_problems(error, data, problems)
    problems.raise_any()
    return checked


def check_arguments(parameters: dict[str, Any], args: dict[str, Any]) -> list[Problem]:
    """What is wrong with resolved arguments, given a tool's schema."""
    found = faults(parameters, args, written=None)
    return [Problem(code, message, path_text(path), None, cure) for code, message, path, cure in found]


def _data(plan: Any) -> Fields:
    """The plan as plain data, copied so that validation can change it."""
    if isinstance(plan, Source):
        plan = plan.data
    elif isinstance(plan, Plan):
        plan = plan.model_dump(exclude_unset=True, warnings=False)
    try:
        data = plain({"steps": plan} if isinstance(plan, list | tuple) else plan, "plan")
    except PlanrayError as error:
        raise InvalidPlan([Problem(error.code, error.message)]) from None
    if not isinstance(data, dict):
        message = "the plan is empty" if data is None else f"a plan is a mapping or a list, not {kind_of(data)}"
        raise InvalidPlan([Problem("invalid_field", message, suggestion="start with `steps:`")])
    if len(pack(data)) > MAX_PLAN_BYTES:
        raise too_large()
    return data


def _steps(owner: Fields, path: Path) -> Iterator[tuple[Fields, Path]]:
    steps = owner.get("steps")
    for at, step in enumerate(steps if isinstance(steps, list) else ()):
        if isinstance(step, dict):
            yield step, (*path, "steps", at)


def _survey(data: Fields, max_steps: int, problems: Problems) -> dict[str, str]:
    """Tidies the plan and each step, refuses a plan past a limit, and returns the block that each inner step is in."""
    blocks: dict[str, str] = {}
    count = 0
    pending: list[tuple[Fields, Path]] = [(data, ())]
    _tidy(data, (), problems)
    while pending:
        owner, path = pending.pop()
        count += len(owner["steps"]) if isinstance(owner.get("steps"), list) else 0
        if count > max_steps:
            # Not through `problems`, which would read a huge file again to find a line.
            message = f"the plan has more than {max_steps:,} steps"
            raise InvalidPlan([Problem("too_many_steps", message, "steps", suggestion="use for_each")])
        if len(path) > 2 * MAX_NESTING:
            problems.add("too_deep", f"blocks are nested more than {MAX_NESTING} levels deep", path, "flatten them")
            problems.raise_any()
        for step, place in _steps(owner, path):
            _tidy(step, place, problems)
            if path and "id" in step:
                blocks[str(step["id"])] = str(owner.get("id"))
            if "steps" in step:
                pending.append((step, place))
    return blocks


def _tidy(fields: Fields, path: Path, problems: Problems) -> None:
    """An empty field is one not given, and a field that holds text has the text that was written."""
    for name, value in list(fields.items()):
        if value is None and name != "output" and (name in _DEFAULTS or name in Plan.model_fields):
            del fields[name]
        elif name in _TEXTS and isinstance(value, list):
            for at in range(len(value)):
                problems.restore_text(value, at, (*path, name))
        elif name in _TEXTS and type(value) is not str:
            problems.restore_text(fields, name, path)


def _names(value: Any) -> list[tuple[str, Path]]:
    """The names in a field that takes one or a list, each with its place in the field."""
    members = [(member, (at,)) for at, member in enumerate(value)] if isinstance(value, list) else [(value, ())]
    return [(str(member), place) for member, place in members if type(member) in (str, int)]


class _SemanticChecker:
    """Checks what the plan's schema cannot: ids, references, cycles, tools and their arguments."""

    def __init__(
        self,
        problems: Problems,
        references: References,
        catalog: Catalog,
        specialists: Collection[str] | None,
        models: Collection[str] | None,
    ) -> None:
        self._problems = problems
        self._add = problems.add
        self._references = references
        self._catalog = catalog
        self._specialists = specialists
        self._models = models

    def plan(self, data: Fields) -> None:
        scope, _ = self._body(data, NameScope(), ())
        for name in ("success", "stop_when"):
            self._condition(data, name, scope, ())

    def _body(self, owner: Fields, outer: NameScope, path: Path) -> tuple[NameScope, list[str]]:
        """Checks the steps and output of a plan or block. Returns their scope, and the outer steps that they name."""
        steps = list(_steps(owner, path))
        if owner.get("steps") == [] and owner.get("output") is None:
            self._add(
                "no_steps",
                "there are no steps",
                (*path, "steps"),
                "add a step or, if there is nothing to do, an `output`",
            )
        places: dict[str, Path] = {}
        for step, place in steps:
            if type(step.get("id")) in (str, int):
                self._id(str(step["id"]), places, place)
        scope = outer.inside(places)
        outside = self._references.in_template(owner.get("output"), scope, (*path, "output"))
        needs: dict[str, list[str]] = {}
        for step, place in steps:
            named = self._step(step, scope, place)
            outside += named
            if places.get(str(step.get("id"))) is place:
                needs[str(step["id"])] = [name for name in named if name in places]
        self._cycles(needs, places)
        return scope, [name for name in outside if name not in places]

    def _id(self, name: str, places: dict[str, Path], place: Path) -> None:
        path = (*place, "id")
        if name in places:
            self._add("duplicate_id", f"{quoted(name)} is also the id of {path_text(places[name])}", path, "rename one")
        elif name in RESERVED:
            self._add("reserved_id", f"{quoted(name)} has a meaning in expressions", path, f"call it {name}_step")
        elif not name or name != name.strip() or not name.isprintable() or not set(name).isdisjoint(ID_PUNCTUATION):
            cure = f"an id is printable text with none of {' '.join(ID_PUNCTUATION)} and no space at its ends"
            self._add("invalid_id", f"{quoted(name)} cannot be an id", path, cure)
        places.setdefault(name, place)

    def _cycles(self, needs: dict[str, list[str]], places: dict[str, Path]) -> None:
        if all(places[need][-1] < places[name][-1] for name in needs for need in needs[name]):
            return
        for _ in range(_MOST_CYCLES):
            try:
                graphlib.TopologicalSorter(needs).prepare()
                return
            except graphlib.CycleError as error:
                cycle = error.args[1][::-1]
            shown = " -> ".join(cycle if len(cycle) <= 20 else [*cycle[:10], "…", *cycle[-5:]])
            cure = "remove one of these references or depends_on"
            if len(cycle) == 2:
                cure = "a step cannot name itself; its own result is `output`, and its earlier rounds are `previous`"
            self._add("cycle", f"steps wait for each other: {shown}", places[cycle[0]], cure)
            needs |= {name: [] for name in cycle}

    def _step(self, step: Fields, scope: NameScope, path: Path) -> list[str]:
        """Checks a step, and returns the steps that it waits for."""
        self._kind(step, path)
        named = []
        for name, place in _names(step.get("depends_on")):
            if name in scope:
                named.append(name)
            else:
                self._references.unknown_step("missing_dependency", name, scope, (*path, "depends_on", *place))
        if "for_each" in step:
            self._list(step, "for_each", path)
            named += self._references.in_template(step["for_each"], scope, (*path, "for_each"))
            scope = scope.given("item", "index")
        named += self._condition(step, "when", scope, path) + self._condition(step, "requires", scope, path)
        if "until" in step:
            scope = scope.given("previous")
        if "approval" in step:
            named += self._condition(step, "approval", scope, path)
        for name in ("until", "ensures"):
            named += self._condition(step, name, scope.given("output"), path) if name in step else ()
        for name in (name for name in TEMPLATES if name not in ("for_each", "args")):
            if name in step and (name != "output" or "steps" not in step):
                named += self._references.in_template(step[name], scope, (*path, name))
        if "steps" in step:
            named += self._body(step, scope, path)[1]
        named += self._call(step, scope, path)
        for name in ("fallback", "undo"):
            if isinstance(step.get(name), dict):
                _tidy(step[name], (*path, name), self._problems)
                named += self._call(step[name], scope.given("output") if name == "undo" else scope, (*path, name))
        if "task" in step or "goal" in step:
            self._delegation(step, path)
        if "choices" in step:
            self._list(step, "choices", path)
        if isinstance(step.get("returns"), dict):
            waits = "ask" in step or "wait_for" in step
            for code, message, at, remedy in schema_faults(step["returns"]) or (
                unbounded(step["returns"]) if waits else ()
            ):
                self._add(code, message, (*path, "returns", *at), remedy)
        for name, check in (("sleep", partial(end_of_sleep, now=0)), ("wait_for", checked_name)):
            try:
                if name in step and not any(templated(step[name])):
                    check(step[name])
            except PlanrayError as error:
                self._add("invalid_field", error.message, (*path, name))
        return named

    def _kind(self, step: Fields, path: Path) -> None:
        given = [name for name in _KINDS if name in step]
        if len(given) > 1:
            self._add("step_kind", f"a step is of one kind, and this has {listing(given)}", path, "split it in two")
            return
        if not given and "output" not in step:
            cure = "give it one of tool, task, steps, goal, ask, sleep, wait_for or output"
            self._add("step_kind", "the step does nothing", path, cure)
            return
        kind = _KINDS[given[0]] if given else "value"
        for name, value in step.items():
            if name not in _DEFAULTS or value == _DEFAULTS[name]:
                continue
            if name in _BELONGS and kind not in _BELONGS[name]:
                message = f"`{name}` has no meaning on a step of kind {kind}"
                self._add("misplaced_field", message, (*path, name), f"it is for {listing(_BELONGS[name])} steps")
            elif name in ("max_iterations", "interval") and "until" not in step:
                self._add("misplaced_field", f"`{name}` has no meaning without `until`", (*path, name), "add `until`")
            elif name == "checkpoint" and len(path) > 2:
                message = "only a top-level step can be a checkpoint"
                self._add("misplaced_field", message, (*path, name), "mark the block around it")

    def _condition(self, fields: Fields, name: str, scope: NameScope, path: Path) -> list[str]:
        source = fields.get(name)
        return self._references.in_expression(source, scope, (*path, name)) if isinstance(source, str) else []

    def _list(self, step: Fields, name: str, path: Path) -> None:
        value = step[name]
        if isinstance(value, list):
            if len(value) > MAX_STEPS:
                self._add("too_many_steps", f"there are more than {MAX_STEPS:,} items", (*path, name), "batch them")
            return
        try:
            if isinstance(value, str) and [is_source for is_source, _ in split(value.strip())] == [True]:
                step[name] = value.strip()
                return
        except ExpressionError:
            return
        bare = isinstance(value, str) and "${" not in value and len(value) < 80 and value.isprintable()
        cure = f'write "${{{value}}}" for a reference, or a list in [ ]' if bare else "write a list, or one ${…}"
        self._add("invalid_field", f"expected a list, not {kind_of(value)}", (*path, name), cure)

    def _call(self, call: Fields, scope: NameScope, path: Path) -> list[str]:
        args, place = call.get("args", {}), (*path, "args")
        spec = self._tool(call["tool"], (*path, "tool")) if isinstance(call.get("tool"), str) else None
        if spec and isinstance(args, dict):
            found = faults(spec.parameters, args, templates=True, written=lambda at: self._problems.written(place + at))
            for code, message, at, cure in found:
                self._add(code, f"{spec.name}: {message}", place + at, cure)
        return self._references.in_template(args, scope, place)

    def _tool(self, name: str, path: Path) -> ToolSpec | None:
        spec = self._catalog.get(name)
        if spec and not spec.hidden:
            return spec
        usable = [known for known, other in self._catalog.items() if not other.hidden]
        cure = choice(name, usable, "tools") if usable else "no tools are loaded; give them with --tools"
        self._add("unknown_tool", f"there is no tool {quoted(name)}", path, cure)
        return None

    def _delegation(self, step: Fields, path: Path) -> None:
        kind = "task" if "task" in step else "goal"
        specialist, model = step.get("specialist"), step.get("model")
        if self._models is not None and isinstance(model, str) and model not in self._models:
            cure = choice(model, self._models, "models") if self._models else "give it a table in planray.toml"
            self._add("unknown_model", f"{quoted(model)} is not a configured model", (*path, "model"), cure)
        if "${" in str(step.get("instructions", "")):
            self._add("invalid_field", "instructions are plain text", (*path, "instructions"), "put values in `task`")
        if self._specialists is not None and not self._specialists and not model:
            cure = "give one with --model, or use a tool step"
            self._add("no_model", f"a {kind} step needs a model, and there is none", (*path, kind), cure)
        elif self._specialists and isinstance(specialist, str) and specialist not in self._specialists:
            cure = choice(specialist, self._specialists, "specialists")
            self._add("unknown_specialist", f"there is no specialist {quoted(specialist)}", (*path, "specialist"), cure)
        for name, place in _names(step.get("tools")):
            self._tool(name, (*path, "tools", *place))
