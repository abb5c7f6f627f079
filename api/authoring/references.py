"""References: what a plan's function handles in place of the values that a run will have.

A reference holds the tree of an expression, and an operator on it gives a longer one. Whatever would need the value
now, such as `if` or an f-string, raises and names what to use instead.
"""

import ast
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from pydantic import BaseModel, ValidationError

from planray.authoring.drafts import Draft, mistake, place_of
from planray.contracts.errors import PlanrayError
from planray.contracts.values import plain
from planray.runtime.language.functions import METHOD_NAMES

_SHOWN = "<a reference to a value in a plan>"
_USE_TEXT = 'write steps.text("Order {}", order.id)'


class Symbol(ast.expr):
    """A leaf of a reference's tree. How it is written depends on where it is used, and on ids that are chosen last."""

    _fields = ()


@dataclasses.dataclass(eq=False)
class OutputOf(Symbol):
    step: Draft


@dataclasses.dataclass(eq=False)
class Given(Symbol):
    """`inputs`, `item`, `index`, `previous` or `output`, as the plan or the step `owner` gives it."""

    word: str
    owner: Draft
    name: str
    """The input's name, or the user's own word for the item."""


@dataclasses.dataclass(eq=False)
class Variable(Symbol):
    """The variable of a comprehension or of a lambda."""

    name: str


@dataclasses.dataclass(eq=False)
class Literal(Symbol):
    """Plain data, which may have references inside it."""

    data: Any


@dataclasses.dataclass(eq=False)
class Text(Symbol):
    """Literal text, and references to text, to be joined."""

    pieces: "list[str | Reference]"


def _binary(operator: ast.operator) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    def apply(left: Any, right: Any) -> "Reference":
        return Reference(ast.BinOp(tree(left), operator, tree(right)))

    return apply, lambda right, left: apply(left, right)


def _comparison(operator: ast.cmpop) -> Callable[[Any, Any], Any]:
    return lambda left, right: Reference(ast.Compare(tree(left), [operator], [tree(right)]))


def _refused(what: str, cure: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise mistake(f"a reference has no value until the plan runs, so it cannot {what}", cure)

    return refuse


class Reference:
    """Stands for a value that a run will have. Type checkers are told that it is that value."""

    __slots__ = ("_tree",)
    _tree: ast.expr

    def __init__(self, tree: ast.expr) -> None:
        object.__setattr__(self, "_tree", tree)

    def __repr__(self) -> str:
        return _SHOWN

    def __getattr__(self, name: str) -> "Reference":
        # Libraries look for hooks such as `__array__` and `_repr_html_`, and must find none.
        if name.startswith("_"):
            raise AttributeError(f'a reference reads the field {name} with brackets: ["{name}"]')
        return Reference(ast.Attribute(self._tree, name, ast.Load()))

    def __getitem__(self, key: Any) -> "Reference":
        if isinstance(key, slice):
            index: ast.expr = ast.Slice(
                *(None if end is None else tree(end) for end in (key.start, key.stop, key.step))
            )
        else:
            index = tree(key)
        return Reference(ast.Subscript(self._tree, index, ast.Load()))

    def __call__(self, /, *args: Any, **kwargs: Any) -> "Reference":
        name = self._tree.attr if isinstance(self._tree, ast.Attribute) else "this"
        if name not in METHOD_NAMES:
            cure = "a plan sees plain data, and the methods of text, lists, mappings and times that change nothing"
            raise mistake(f"a plan cannot call {name}()", cure)
        named = [ast.keyword(key, tree(value)) for key, value in kwargs.items()]
        return Reference(ast.Call(self._tree, [tree(value) for value in args], named))

    def __neg__(self) -> "Reference":
        return Reference(ast.UnaryOp(ast.USub(), self._tree))

    def __pos__(self) -> "Reference":
        return Reference(ast.UnaryOp(ast.UAdd(), self._tree))

    def __abs__(self) -> "Reference":
        return function("abs", self)

    def __round__(self, *digits: Any) -> "Reference":
        return function("round", self, *digits)

    def __floor__(self) -> "Reference":
        return function("floor", self)

    def __ceil__(self) -> "Reference":
        return function("ceil", self)

    __add__, __radd__ = _binary(ast.Add())
    __sub__, __rsub__ = _binary(ast.Sub())
    __mul__, __rmul__ = _binary(ast.Mult())
    __truediv__, __rtruediv__ = _binary(ast.Div())
    __floordiv__, __rfloordiv__ = _binary(ast.FloorDiv())
    __mod__, __rmod__ = _binary(ast.Mod())
    __pow__, __rpow__ = _binary(ast.Pow())
    __and__, __rand__ = _binary(ast.BitAnd())
    __or__, __ror__ = _binary(ast.BitOr())
    __xor__, __rxor__ = _binary(ast.BitXor())
    __eq__, __ne__ = _comparison(ast.Eq()), _comparison(ast.NotEq())
    __lt__, __le__ = _comparison(ast.Lt()), _comparison(ast.LtE())
    __gt__, __ge__ = _comparison(ast.Gt()), _comparison(ast.GtE())

    __bool__ = _refused(
        "be tested with if, while, and, or, not or in",
        "use steps.when for steps, steps.choose for a value, and steps.all_of, steps.any_of, steps.not_ or "
        "steps.contains for a condition",
    )
    __iter__ = __reversed__ = _refused(
        "be looped over or unpacked", "use steps.each for steps, steps.select for a list, or steps.total for a sum"
    )
    __len__ = _refused("be given to len()", "use steps.length")
    __contains__ = _refused("be searched with `in`", "use steps.contains")
    __hash__ = _refused("be a key, or be looked for in a set or a dict", "use steps.contains or steps.expr")
    __str__ = __format__ = _refused("be put into an f-string or any other text", _USE_TEXT)
    __index__ = __int__ = __float__ = _refused("become a Python number", 'use steps.expr, as in "range(n)" or "int(n)"')
    __invert__ = _refused("be negated with ~", "use steps.not_")
    __setattr__ = __setitem__ = __delitem__ = _refused("be changed", "make a new value with steps.value")


@contextmanager
def explaining_refusals() -> Iterator[None]:
    """Code such as `str.join` or a pydantic model rejects a reference by its type, so the reference cannot say why."""
    try:
        yield
    except ValidationError as error:
        if not any(_holds_a_reference(fault["input"]) for fault in error.errors()):
            raise
        cure = f"write {error.title}.model_construct(...), or a dict"
        raise mistake(
            f"{error.title} cannot validate a reference, which has no value yet", cure, place_of(error)
        ) from None
    except TypeError as error:
        if not re.search(rf"\b{Reference.__name__}\b", str(error)):
            raise
        cure = "use steps.text for text, and steps.expr or a tool for anything else"
        raise mistake(f"a reference has no value until the plan runs: {error}", cure, place_of(error)) from None


def tree(value: Any) -> ast.expr:
    """The expression for a reference, or for data that may hold some."""
    return value._tree if isinstance(value, Reference) else Literal(snapshot(value))


def function(name: str, *args: Any) -> Reference:
    """A call to one of the expression language's functions."""
    return Reference(ast.Call(ast.Name(name), [tree(value) for value in args], []))


def snapshot(value: Any) -> Any:
    """`value` as plain data with its references left in. It is a copy, so later changes to `value` are not seen."""
    if isinstance(value, Reference):
        return value
    try:
        if not _holds_a_reference(value):
            data = plain(list(value) if isinstance(value, range) else value, "the value")
            if _SHOWN in str(data):
                raise mistake("this text was made from the repr() of a reference", _USE_TEXT)
            return data
    except RecursionError:
        raise mistake("the value contains itself") from None
    except PlanrayError as error:
        raise error if error.code == "invalid_plan" else mistake(error.message) from None
    members = _members(value)
    assert members is not None
    if isinstance(value, list | tuple):
        return [snapshot(member) for member in value]
    return {snapshot(key): snapshot(member) for key, member in members.items()}


def _members(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def has_aliases(value: Any) -> bool:
    """Whether `value` is or holds a pydantic model that has another name for one of its fields."""
    if isinstance(value, BaseModel) and any(field.validation_alias for field in type(value).model_fields.values()):
        return True
    return any(map(has_aliases, (_members(value) or {}).values()))


def _holds_a_reference(value: Any) -> bool:
    return isinstance(value, Reference) or any(map(_holds_a_reference, (_members(value) or {}).values()))


def symbols(value: Any) -> Iterator[Symbol]:
    """Every symbol in a snapshot. One that is used in several places may come more than once."""
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if isinstance(value, Reference):
            pending.append(value._tree)
        elif isinstance(value, Literal | Text):
            pending.append(value.data if isinstance(value, Literal) else value.pieces)
        elif isinstance(value, Symbol):
            yield value
        elif isinstance(value, ast.AST) and value not in seen:
            seen.add(value)
            pending += reversed(list(ast.iter_child_nodes(value)))
        elif isinstance(value, list | dict):
            pending += reversed(value.values() if isinstance(value, dict) else value)
