"""Records the steps that a plan's function adds, each in the block that is open at that moment."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NoReturn

from planray.authoring.drafts import Draft, Place, calling_place, mistake
from planray.authoring.references import Given, Literal, OutputOf, Reference, has_aliases, snapshot, symbols
from planray.contracts.limits import MAX_NESTING
from planray.runtime.language.graph import TEMPLATES
from planray.runtime.language.spelling import nearest
from planray.specialists.tools.step_maker import ToolFields, building, outside_a_plan
from planray.specialists.tools.tool import Tool

_TESTS = ("when", "requires", "approval")
_TESTS_OF_OUTPUT = ("ensures", "until")


class Builder:
    """One plan while its function runs. `plan` is the tree of its steps, and `tools` are those that they name."""

    def __init__(self, name: str, place: Place) -> None:
        self.plan = self.scope = Draft(name, place, steps=[])
        self.tools: dict[Tool[..., Any], None] = {}
        self.loops: list[Draft] = []
        """The `repeat` steps that are open, outermost first."""

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = building.set(self)
        try:
            yield
        finally:
            building.reset(token)

    def call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], fields: Mapping[str, Any]) -> Any:
        if not isinstance(callee, Tool | str):
            return callee._add_block(self, args, kwargs, fields)
        name = self.tool_name(callee)
        names = callee._argument_names() if isinstance(callee, Tool) else []
        positional = dict(zip(names, args, strict=False))
        if len(positional) < len(args) or positional.keys() & kwargs.keys():
            raise mistake(f"{name} is given too many arguments by position", "give them by name")
        arguments = positional | kwargs
        for key, value in arguments.items():
            # A plan's data has a model's field names. The tool accepts those, but its schema has the aliases, and a
            # literal argument is checked against that. So such a value is passed as another step's output would be.
            data = snapshot(value)
            arguments[key] = self.add(key, {"output": data}, {}) if has_aliases(value) else data
        return self.add(name, {"tool": name, "args": arguments} if arguments else {"tool": name}, fields)

    def refuse_call(self, tool: str) -> NoReturn:
        raise mistake(f"this would call {tool} now, while the plan is being built", f"write {tool}.step(...)")

    def tool_name(self, tool: Tool[..., Any] | str) -> str:
        if isinstance(tool, str):
            return tool
        if not isinstance(tool, Tool):
            raise mistake(f"{tool!r} is not a tool", "decorate it with @planray.tool")
        self.tools[tool] = None
        return tool.name

    def add(self, name: str, own: Mapping[str, Any], fields: Mapping[str, Any]) -> Reference:
        """Add a step. `own` are the fields that make it what it is, and `fields` are the user's keyword arguments."""
        step = self.draft(name)
        self.describe(step, own, fields)
        return self.append(step)

    def draft(self, name: str) -> Draft:
        return Draft(name, calling_place(), self.scope)

    def append(self, step: Draft) -> Reference:
        assert self.scope.steps is not None
        self.scope.steps.append(step)
        return Reference(OutputOf(step))

    def describe(self, step: Draft, own: Mapping[str, Any], fields: Mapping[str, Any]) -> None:
        """Give a step its fields. Among the user's, None counts as not given."""
        for name in fields:
            if name not in ToolFields.__annotations__:
                helper = {"for_each": "use steps.each", "until": "use steps.repeat"}.get(name)
                raise mistake(f"there is no option `{name}`", helper or nearest(name, list(ToolFields.__annotations__)))
        for name, value in {**own, **fields}.items():
            if value is not None or name in ("output", "for_each"):
                step.fields[name] = self._field(step, name, value)

    def fill(self, block: Draft, body: Callable[[], Any], apart: Collection[str] | None = None) -> Reference:
        """Add `block`, with the steps that `body` adds, and with what it returns as its output.

        A body that adds one step and returns its output needs no block: that step takes the block's fields, as it would
        in a plan file. That is not done if `apart` is None, or names a field that the step has.
        """
        if len(block.ancestors()) > MAX_NESTING:
            raise mistake(f"blocks are nested more than {MAX_NESTING} levels deep", "a plan cannot call itself")
        with self._inside(block) as steps:
            output = snapshot(body())
        if apart is not None and len(steps) == 1 and step_of(output) is steps[0] and _may_merge(block, steps[0], apart):
            [only] = steps
            block.name, block.place, block.steps = only.name, only.place, only.steps
            block.fields |= only.fields
            only.merged_into = block
            for inner in block.steps or ():
                inner.parent = block
        else:
            # In a plan file, a block with no `output` gives its last steps' outputs, so None has to be spelt out.
            block.fields["output"] = Reference(Literal(None)) if output is None else output
        return self.append(block)

    @contextmanager
    def _inside(self, block: Draft) -> Iterator[list[Draft]]:
        outer, self.scope, block.steps = self.scope, block, []
        try:
            yield block.steps
        finally:
            self.scope = outer

    def _field(self, step: Draft, name: str, value: Any) -> Any:
        if name in ("fallback", "undo"):
            return self._deferred_call(step, name, value)
        if name in _TESTS_OF_OUTPUT:
            if not is_function(value):
                raise mistake(f"`{name}` takes a function of the step's output", f"write {name}=lambda output: ...")
            return condition(self.without_steps(name, value, Reference(Given("output", step, "output"))), name)
        if name in _TESTS:
            if is_function(value) and "for_each" in step.fields:
                value = self.without_steps(name, value, item_of(step, value))
            return condition(value, name)
        if name == "depends_on":
            return _dependencies(value)
        if name in TEMPLATES:
            return snapshot(value)
        data = snapshot(_in_seconds({"attempts": value} if name == "retry" and type(value) is int else value))
        if any(symbols(data)) or isinstance(data, Reference):
            raise mistake(f"`{name}` is fixed when the plan is built, so it cannot be a reference")
        return data

    def without_steps(self, name: str, compute: Callable[..., Any], *args: Any) -> Any:
        """Call a function of the user's that must only make an expression."""
        before = len(self.scope.steps or ())
        value = compute(*args)
        if len(self.scope.steps or ()) != before:
            raise mistake(f"the function given to `{name}` cannot add steps", "add them before it, or use steps.each")
        return value

    def _deferred_call(self, step: Draft, name: str, make: Any) -> dict[str, Any]:
        """The `{tool, args}` of the one step that `make` adds. That step itself is left out of the plan."""
        args = [Reference(Given("output", step, "output"))] if name == "undo" else []
        if is_function(make):
            with self._inside(self.draft(name)) as steps:
                make(*args)
            if len(steps) == 1 and steps[0].fields.keys() - {"args"} == {"tool"}:
                return steps[0].fields
        example = f"write {name}=lambda{' output' if args else ''}: TOOL.step(...)"
        raise mistake(f"`{name}` takes a function that calls one tool, with no options", example)


def current_builder(helper: str) -> Builder:
    builder = building.get()
    if not isinstance(builder, Builder):
        raise outside_a_plan(f"steps.{helper}")
    return builder


def is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, Reference | Tool)


def step_of(value: Any) -> Draft | None:
    """The step whose whole output `value` is, if it is."""
    return value._tree.step.current() if isinstance(value, Reference) and isinstance(value._tree, OutputOf) else None


def parameter_of(code: Callable[..., Any]) -> str:
    """The user's name for the one argument of a function."""
    return next(iter(inspect.signature(code).parameters), "each")


def item_of(loop: Draft, body: Callable[..., Any]) -> Reference:
    return Reference(Given("item", loop, parameter_of(body)))


def condition(value: Any, name: str) -> Reference | bool:
    if not isinstance(value, Reference | bool):
        cure = "write it with references, as in order.total > 100, or with steps.expr"
        raise mistake(f"`{name}` takes a condition, not a {type(value).__name__}", cure)
    return value


def _dependencies(value: Any) -> list[Draft]:
    data = snapshot(value)
    if not all(isinstance(each, Reference) for each in (data if isinstance(data, list) else [data])):
        raise mistake("`depends_on` takes what an earlier step returned, or a list of those")
    return list(dict.fromkeys(symbol.step for symbol in symbols(data) if isinstance(symbol, OutputOf)))


def _in_seconds(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _in_seconds(member) for key, member in value.items()}
    return value.total_seconds() if isinstance(value, timedelta) else value


def _may_merge(block: Draft, only: Draft, apart: Collection[str]) -> bool:
    if only.fields.keys() & {*block.fields, *apart}:
        return False
    if block.fields.keys() & {"risk", "approval"} and not (only.steps or only.fields.keys() & {"tool", "task", "goal"}):
        return False
    if "for_each" in block.fields and "when" in only.fields:
        # Beside `for_each`, a `when` that does not name the item skips the whole step, which then gives no list.
        given = (symbol for symbol in symbols(only.fields["when"]) if isinstance(symbol, Given))
        return any(symbol.owner is block and symbol.word in ("item", "index") for symbol in given)
    return True
