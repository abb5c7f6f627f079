"""Evaluates expressions: a subset of Python that reaches only the data it is given, within a bound on its work."""

import ast
import decimal
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol

from simpleeval import SimpleEval

from planray.runtime.language.functions import FUNCTIONS, method
from planray.runtime.language.meter import CHECKPOINT, CostMeter, ExpressionError, failed, kind_of
from planray.runtime.language.operators import EXACT, OPERATORS, field, formatted, opened, subscript
from planray.runtime.language.spelling import quoted
from planray.runtime.language.syntax import ErrorOf, Expression, FreeName, parse

__all__ = ["ExpressionError", "MappingLookup", "NameLookup", "evaluate", "holds", "value_of"]


class NameLookup(Protocol):
    """Where an expression gets the values of the names that it uses."""

    def value(self, name: str) -> Any:
        """A step's output, or a name that the runtime gives. Raises KeyError if there is none."""

    def error(self, step: str) -> dict[str, Any] | None: ...


class MappingLookup(NameLookup):
    """Names from a mapping. No step has failed."""

    def __init__(self, mapping: Mapping[str, Any]) -> None:
        self._mapping = mapping

    def value(self, name: str) -> Any:
        return self._mapping[name]

    def error(self, step: str) -> dict[str, Any] | None:
        return None


def evaluate(source: str, names: NameLookup) -> Any:
    return value_of(parse(source), names)


def holds(condition: str | bool, names: NameLookup) -> bool:
    return condition if isinstance(condition, bool) else bool(value_of(parse(condition), names, as_truth=True))


def value_of(expression: Expression, names: NameLookup, *, as_truth: bool = False) -> Any:
    """The result, as plain data. A plain `a.b.c` gives the object itself."""
    CHECKPOINT.get()()
    body = expression.body
    try:
        if not isinstance(body, tuple):
            return _run(body, names, as_truth)
        value = _named(names, body[0])
        for name in body[1:]:
            value = field(opened(CostMeter(), value) if type(value) is str else value, name)
        return value
    except ExpressionError as error:
        raise ExpressionError(error.code, f"in {quoted(expression.source)}: {error.fault}", error.cure) from None


def _named(names: NameLookup, name: str) -> Any:
    try:
        return names.value(name)
    except KeyError:
        raise failed(f"nothing is called {quoted(name)} here") from None


_idle = threading.local()


def _run(tree: ast.expr, names: NameLookup, as_truth: bool) -> Any:
    # Making an evaluator costs more than most evaluations. So each thread reuses one.
    # It is removed while in use, because looking up a name may start another evaluation.
    evaluator = vars(_idle).pop("evaluator", None) or _Evaluator()
    try:
        with decimal.localcontext(EXACT):
            return evaluator.run(tree, names, as_truth)
    except ZeroDivisionError:
        raise failed("division by zero") from None
    except (OverflowError, decimal.Overflow):
        raise failed("a number is too large") from None
    except decimal.DecimalException:
        raise failed("this arithmetic has no result") from None
    except RecursionError:
        raise failed("the expression or its data is nested too deeply") from None
    except (TypeError, ValueError, AttributeError, OSError) as error:
        raise failed(str(error)[:200]) from None
    finally:
        _idle.evaluator = evaluator


class _Evaluator(SimpleEval):  # type: ignore[misc]
    """simpleeval's walk, metered, with our own rules for names, fields, calls and collections."""

    meter: CostMeter
    outside: NameLookup
    bound: dict[str, Any]

    def __init__(self) -> None:
        operators = {kind: partial(self._operate, operator) for kind, operator in OPERATORS.items()}
        super().__init__(operators=operators, functions={}, names={})
        self.nodes |= {
            FreeName: lambda node: _named(self.outside, node.id),
            ErrorOf: lambda node: self.outside.error(node.id),
            ast.Constant: lambda node: node.value,
            ast.Name: lambda node: self.bound[node.id],
            ast.Attribute: lambda node: field(opened(self.meter, self._eval(node.value)), node.attr),
            ast.Subscript: lambda node: subscript(self.meter, self._eval(node.value), self._eval(node.slice)),
            ast.Call: self._call,
            ast.Lambda: self._lambda,
            ast.JoinedStr: self._joined,
            ast.FormattedValue: self._formatted,
            ast.List: lambda node: self._spread(node.elts),
            ast.Tuple: lambda node: tuple(self._spread(node.elts)),
            ast.Set: lambda node: set(map(self.meter.key, self._spread(node.elts))),
            ast.Dict: lambda node: self._mapping(node.keys, node.values),
            ast.ListComp: self._list,
            ast.GeneratorExp: self._list,
            ast.SetComp: lambda node: set(map(self.meter.key, self._list(node))),
            ast.DictComp: lambda node: {
                self.meter.key(self._eval(node.key)): self._eval(node.value) for _ in self._rounds(node.generators)
            },
        }

    def run(self, tree: ast.expr, names: NameLookup, as_truth: bool) -> Any:
        self.meter, self.outside, self.bound = CostMeter(), names, {}
        try:
            value = self._eval(tree)
            return bool(value) if as_truth else self.meter.to_plain(value)
        finally:
            # An idle evaluator must not keep a run's data alive.
            del self.meter, self.outside, self.bound

    def _eval(self, node: ast.expr) -> Any:
        # simpleeval's own version searches every result for functions, which plain data cannot hold.
        self.meter.spend(1)
        handler = self.nodes.get(type(node))
        if handler is None:
            raise failed(f"{ast.unparse(node)} is not allowed here")
        return handler(node)

    def _operate(self, operator: Callable[..., Any], *operands: Any) -> Any:
        try:
            return operator(self.meter, *operands)
        except TypeError as error:
            kinds = {kind_of(operand) for operand in operands}
            if "null" in kinds:
                raise failed(str(error), "test for null first") from None
            convert = "text" in kinds and len(kinds) > 1
            raise failed(str(error), "convert with str(), int(), decimal() or date()" if convert else None) from None

    def _call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Attribute):
            name, args = node.func.attr, [self._eval(node.func.value)]
            function = method(args[0], name)
        else:
            assert isinstance(node.func, ast.Name)
            name, args = node.func.id, []
            function = FUNCTIONS[name]
        args += self._spread(node.args)
        named: dict[str, Any] = {}
        for given in node.keywords:
            named |= {given.arg: self._eval(given.value)} if given.arg else self._mapping([None], [given.value])
        try:
            return function(self.meter, *args, **named)
        except TypeError as error:
            # With no deeper frame, the arguments did not fit. Python's message would count `meter` as an argument and
            # name an internal function, so it is replaced.
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            raise failed(f"{name}() does not take these arguments") from None

    def _lambda(self, node: ast.Lambda) -> Callable[[Any], Any]:
        def key(member: Any) -> Any:
            outer = self.bound
            self.meter.spend(len(outer) // 8)
            self.bound = outer | {node.args.args[0].arg: member}
            value = self._eval(node.body)
            self.bound = outer
            return value

        return key

    def _joined(self, node: ast.JoinedStr) -> str:
        parts = [self._eval(part) for part in node.values]
        self.meter.text(sum(map(len, parts)))
        return "".join(parts)

    def _formatted(self, node: ast.FormattedValue) -> str:
        value = self._eval(node.value)
        if node.conversion != -1:
            written = self.meter.written(value)
            value = repr(value) if type(value) is str and node.conversion != ord("s") else written
            if node.conversion == ord("a"):
                value = value.encode("ascii", "backslashreplace").decode()
        return formatted(self.meter, value, self._eval(node.format_spec) if node.format_spec else "")

    def _spread(self, nodes: list[ast.expr]) -> list[Any]:
        members = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                members += self.meter.members(self._eval(node.value))
            else:
                members.append(self._eval(node))
        return members

    def _mapping(self, keys: list[ast.expr | None], values: list[ast.expr]) -> dict[Any, Any]:
        mapping = {}
        for key, node in zip(keys, values, strict=True):
            value = self._eval(node)
            if key is not None:
                mapping[self.meter.key(self._eval(key))] = value
            elif type(value) is dict:
                mapping.update({self.meter.key(name): value[name] for name in self.meter.members(value)})
            else:
                raise failed(f"** takes a mapping, not {kind_of(value)}")
        return mapping

    def _list(self, node: ast.ListComp | ast.GeneratorExp) -> list[Any]:
        return [self._eval(node.elt) for _ in self._rounds(node.generators)]

    def _rounds(self, loops: list[ast.comprehension]) -> Iterator[None]:
        """Yields once for each round of a comprehension, with its names bound."""
        loop, inner, outer = loops[0], loops[1:], self.bound
        members = self.meter.members(self._eval(loop.iter))
        self.meter.spend(len(outer) // 8)
        self.bound = dict(outer)
        for member in members:
            self._bind(loop.target, member)
            if not loop.ifs or all(map(self._eval, loop.ifs)):
                yield from self._rounds(inner) if inner else (None,)
        self.bound = outer

    def _bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.bound[target.id] = value
            return
        assert isinstance(target, ast.Tuple | ast.List)
        members = self.meter.members(value)
        if len(members) != len(target.elts):
            raise failed(f"cannot unpack {len(members)} values into {len(target.elts)} names")
        for part, member in zip(target.elts, members, strict=True):
            self._bind(part, member)
