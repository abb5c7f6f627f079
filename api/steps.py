"""The helpers of a plan in Python: one for each kind of step, and one for each thing that a reference cannot do.

Each returns a reference, typed as the value that it stands for.
"""

import ast
from collections.abc import Callable, Container, Iterable, Mapping, Sequence, Sized
from datetime import datetime
from typing import Any, Literal, TypeVar, Unpack, cast, overload

from pydantic import PydanticUserError, TypeAdapter

from planray.authoring.builder import condition, current_builder, is_function, item_of, parameter_of, step_of
from planray.authoring.drafts import mistake
from planray.authoring.references import Given, Reference, Variable, function, tree
from planray.authoring.written_expressions import expression, formatted
from planray.specialists.tools.step_maker import (
    AttemptFields,
    BlockFields,
    Configured,
    DurationLike,
    FlowFields,
    StepFields,
    StepMaker,
    WaitFields,
)
from planray.specialists.tools.tool import Tool

__all__ = [
    "all_of",
    "any_of",
    "ask",
    "block",
    "choose",
    "contains",
    "each",
    "error",
    "expr",
    "goal",
    "index",
    "is_none",
    "length",
    "not_",
    "now",
    "previous",
    "repeat",
    "select",
    "sleep",
    "stop_when",
    "success",
    "task",
    "text",
    "tool",
    "total",
    "value",
    "wait_for",
    "when",
]

T = TypeVar("T")
U = TypeVar("U")
Tools = Sequence[Tool[..., Any] | str]
_Test = bool | Callable[[T], object] | None


class _EachFields(FlowFields, total=False):
    risk: Literal["low", "medium", "high"]


# Steps


def tool(name: str) -> StepMaker[..., Any]:
    """A tool that is known only by its name, such as an MCP server's: `steps.tool("files.read").step(path="a")`."""
    return Configured(name, {})


def value(output: T, **fields: Unpack[StepFields]) -> T:
    """A step that only names a value, which is then worked out once and stored."""
    return cast(T, current_builder("value").add("value", {"output": output}, fields))


def block(body: Callable[[], T], **fields: Unpack[BlockFields]) -> T:
    """The steps that `body` adds, as one step. Its output is what `body` returns."""
    builder = current_builder("block")
    step = builder.draft(_name(body, "block"))
    builder.describe(step, {}, fields)
    return cast(T, builder.fill(step, body))


def each(
    items: Iterable[T] | None,
    body: Callable[[T], U],
    *,
    when: _Test[T] = None,
    requires: _Test[T] = None,
    approval: _Test[T] = None,
    **fields: Unpack[_EachFields],
) -> list[U]:
    """Run the steps that `body` adds once for each item, in parallel. An item that is skipped or fails gives None."""
    builder = current_builder("each")
    step = builder.draft(_name(body, "each"))
    tests = {"when": when, "requires": requires, "approval": approval}
    builder.describe(step, {"for_each": [] if items is None else items}, {**tests, **fields})
    loop: Callable[[Any], U] = body
    return cast(list[U], builder.fill(step, lambda: loop(item_of(step, body)), apart=()))


@overload
def when(test: object, then: Callable[[], T], /, **fields: Unpack[BlockFields]) -> T | None: ...
@overload
def when(
    test: object, then: Callable[[], T], /, otherwise: Callable[[], U], **fields: Unpack[BlockFields]
) -> T | U: ...
def when(test: object, then: Callable[[], Any], /, otherwise: Callable[[], Any] | None = None, **fields: Any) -> Any:
    """Run the steps that `then` adds if `test` holds, and those of `otherwise` if it does not.

    With no `otherwise`, a false test skips the step, and with it every step that uses its output.
    """
    builder = current_builder("when")
    if "when" in fields:
        raise mistake("steps.when has its condition already", "join the two with steps.all_of")
    if otherwise is None:
        step = builder.draft(_name(then, "when"))
        builder.describe(step, {"when": condition(test, "steps.when")}, fields)
        return builder.fill(step, then, apart=["for_each"])

    def branches() -> Any:
        # The test is a step, so that it is evaluated once and exactly one branch runs.
        holds = builder.add("holds", {"output": function("bool", condition(test, "steps.when"))}, {})
        return choose(holds, when(holds, then), when(not_(holds), otherwise))

    step = builder.draft("when")
    builder.describe(step, {}, fields)
    return builder.fill(step, branches)


def repeat(
    body: Callable[[], T],
    *,
    until: Callable[[T], object],
    max_iterations: int | None = None,
    interval: DurationLike | None = None,
    **fields: Unpack[BlockFields],
) -> T:
    """Run the steps that `body` adds, round after round, until its output passes. Gives the last round's output."""
    builder = current_builder("repeat")
    step = builder.draft(_name(body, "repeat"))
    builder.describe(step, {"max_iterations": max_iterations, "interval": interval}, fields)
    builder.loops.append(step)
    try:
        builder.describe(step, {"until": until}, {})
        return cast(T, builder.fill(step, body, apart=["for_each", "when", "requires", "ensures"]))
    finally:
        builder.loops.pop()


@overload
def task(
    prompt: str,
    *,
    specialist: str | None = None,
    tools: Tools | None = None,
    instructions: str | None = None,
    model: str | None = None,
    max_turns: int | None = None,
    **fields: Unpack[AttemptFields],
) -> str: ...
@overload
def task(
    prompt: str,
    *,
    returns: type[T],
    specialist: str | None = None,
    tools: Tools | None = None,
    instructions: str | None = None,
    model: str | None = None,
    max_turns: int | None = None,
    **fields: Unpack[AttemptFields],
) -> T: ...
@overload
def task(
    prompt: str,
    *,
    returns: object,
    specialist: str | None = None,
    tools: Tools | None = None,
    instructions: str | None = None,
    model: str | None = None,
    max_turns: int | None = None,
    **fields: Unpack[AttemptFields],
) -> Any: ...
def task(
    prompt: str,
    *,
    returns: Any = None,
    specialist: str | None = None,
    tools: Tools | None = None,
    instructions: str | None = None,
    model: str | None = None,
    max_turns: int | None = None,
    **fields: Any,
) -> Any:
    """A bounded agent loop. `returns` is the type of its answer, or a JSON Schema."""
    own = {"task": prompt, "specialist": specialist, "tools": _tool_names(tools, "task"), "returns": _schema(returns)}
    agent = {"instructions": instructions, "model": model, "max_turns": max_turns}
    return current_builder("task").add("task", {**own, **agent}, fields)


def goal(
    objective: str, *, specialist: str | None = None, tools: Tools | None = None, **fields: Unpack[BlockFields]
) -> Any:
    """A sub-plan that the planner writes when the step starts."""
    own = {"goal": objective, "specialist": specialist, "tools": _tool_names(tools, "goal")}
    return current_builder("goal").add("goal", own, fields)


@overload
def ask(question: str, *, choices: Sequence[T], **fields: Unpack[WaitFields]) -> T: ...
@overload
def ask(question: str, *, returns: type[T], **fields: Unpack[WaitFields]) -> T: ...
@overload
def ask(question: str, *, returns: object = None, **fields: Unpack[WaitFields]) -> Any: ...
def ask(question: str, *, choices: Any = None, returns: Any = None, **fields: Any) -> Any:
    """Wait for a person's answer. `returns` is its type, or a JSON Schema."""
    return current_builder("ask").add("ask", {"ask": question, "choices": choices, "returns": _schema(returns)}, fields)


def sleep(until: DurationLike | datetime, **fields: Unpack[StepFields]) -> object:
    """Wait for so long, or until that time. Give the result to a later step's `depends_on`."""
    return current_builder("sleep").add("sleep", {"sleep": until}, fields)


@overload
def wait_for(signal: str, *, returns: type[T], **fields: Unpack[WaitFields]) -> T: ...
@overload
def wait_for(signal: str, *, returns: object = None, **fields: Unpack[WaitFields]) -> Any: ...
def wait_for(signal: str, *, returns: Any = None, **fields: Any) -> Any:
    """Wait for a signal, and give its value. `returns` is its type, or a JSON Schema."""
    return current_builder("wait_for").add("wait_for", {"wait_for": signal, "returns": _schema(returns)}, fields)


def success(test: object) -> None:
    """What must be true at the end for the run to succeed."""
    _set_on_plan("success", test)


def stop_when(test: object) -> None:
    """End the run early, once this is true."""
    _set_on_plan("stop_when", test)


# Expressions


def text(template: str, /, *args: object, **kwargs: object) -> str:
    """Text with values in it, written as for `str.format`: `steps.text("{} owes {due:.2f}", name, due=total)`."""
    return cast(str, formatted(template, args, kwargs))


def expr(source: str, /, **names: object) -> Any:
    """Any expression that a plan file may have, on the values given: `steps.expr("max(a + b)", a=old, b=new)`."""
    return expression(source, names)


def select(items: Iterable[T], pick: Callable[[T], U], where: Callable[[T], object] | None = None) -> list[U]:
    """`[pick(item) for item in items if where(item)]`. It adds no step."""
    builder, variable = current_builder("select"), Variable(parameter_of(pick))
    picked, *tests = (
        tree(builder.without_steps("steps.select", code, Reference(variable))) for code in (pick, where) if code
    )
    return cast(list[U], Reference(ast.ListComp(picked, [ast.comprehension(variable, tree(items), tests, 0)])))


def choose(test: object, then: T, otherwise: U) -> T | U:
    """`then if test else otherwise`, for values. To choose between steps, use `when`."""
    return cast(T | U, Reference(ast.IfExp(tree(test), tree(then), tree(otherwise))))


def length(sized: Sized) -> int:
    return cast(int, function("len", sized))


def total(numbers: Iterable[T]) -> T:
    return cast(T, function("sum", numbers))


def contains(container: Container[Any], member: object) -> bool:
    return _truth(ast.Compare(tree(member), [ast.In()], [tree(container)]))


def is_none(maybe: object) -> bool:
    """`maybe is None`. Python does not let a reference see `is`, so written that way it would always be false."""
    return _truth(ast.Compare(tree(maybe), [ast.Is()], [tree(None)]))


def not_(test: object) -> bool:
    return _truth(ast.UnaryOp(ast.Not(), tree(test)))


def all_of(first: object, second: object, /, *more: object) -> bool:
    """`and`: it stops at the first test that is false."""
    return _truth(function("bool", Reference(ast.BoolOp(ast.And(), [*map(tree, (first, second, *more))])))._tree)


def any_of(first: object, second: object, /, *more: object) -> bool:
    """`or`: it stops at the first test that is true."""
    return _truth(function("bool", Reference(ast.BoolOp(ast.Or(), [*map(tree, (first, second, *more))])))._tree)


def index(item: object) -> int:
    """The position of an item that `each` gave to its function, counting from 0."""
    given = tree(item)
    if not (isinstance(given, Given) and given.word == "item"):
        raise mistake("steps.index takes the item that steps.each gave to its function")
    return cast(int, Reference(Given("index", given.owner, f"{given.name}_index")))


def previous() -> list[Any]:
    """The outputs of the earlier rounds of the innermost `repeat`."""
    if not (loops := current_builder("previous").loops):
        raise mistake("steps.previous works only inside steps.repeat")
    return cast(list[Any], Reference(Given("previous", loops[-1], "rounds")))


def error(step: object) -> dict[str, str] | None:
    """Why a step failed, as `{code, phase, message}`, or None. Use it in a step that has `after="any"`."""
    if step_of(step) is None:
        raise mistake("steps.error takes what a step returned, whole")
    return cast(dict[str, str] | None, function("error", step))


def now() -> datetime:
    """The time, in UTC, at which the expression is evaluated."""
    return cast(datetime, Reference(ast.Name("now")))


def _truth(test: ast.expr) -> bool:
    return cast(bool, Reference(test))


def _name(body: object, helper: str) -> str:
    """What the id of a block is made from: its function's name, or the helper's for a lambda."""
    if not is_function(body):
        raise mistake(f"steps.{helper} takes a function that adds steps", "write a lambda that calls TOOL.step(...)")
    name = getattr(body, "__name__", "")
    return name if name.isidentifier() else helper


def _tool_names(tools: Tools | None, helper: str) -> list[str] | None:
    given = [tools] if isinstance(tools, str | Tool) else tools
    return None if given is None else [current_builder(helper).tool_name(each) for each in given]


def _schema(returns: Any) -> Mapping[str, Any] | None:
    if returns is None or isinstance(returns, Mapping):
        return returns
    try:
        return TypeAdapter(returns).json_schema(by_alias=False)
    except PydanticUserError:
        raise mistake(f"`returns` takes a type that describes plain data, or a JSON Schema, not {returns!r}") from None


def _set_on_plan(name: str, test: object) -> None:
    builder = current_builder(name)
    if builder.scope is not builder.plan:
        raise mistake(f"steps.{name} is for the whole run, so it cannot be in a block or in a plan that another calls")
    if name in builder.plan.fields:
        raise mistake(f"steps.{name} is called twice", "join the conditions with steps.all_of or steps.any_of")
    builder.plan.fields[name] = condition(test, name)
