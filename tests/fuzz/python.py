"""What Python gives for an expression, once the differences that docs/plans.md lists are applied."""

import ast
import builtins
import json
import math
import warnings
from collections.abc import Iterator, MappingView
from datetime import timedelta

DATA = {
    "item": {"id": 7, "items": [3, 1, 2], "name": "Zoë", "none": None},
    "rows": [{"name": "b", "n": 2}, {"name": "a", "n": 5.5}],
    "s": "a,b ö\n'",
    "n": 3,
    "huge": 10**40,
}


class NoAnswer(Exception):
    """Python refuses the expression, or the language is documented to differ."""


class SortedSet(set):
    def __iter__(self):
        return iter(sorted(set.__iter__(self)))


def seen(value):
    if type(value) is set:
        return SortedSet(value)
    return list(value) if isinstance(value, Iterator | MappingView | range) else value


def field(value, name):
    return value[name] if isinstance(value, dict) else getattr(value, name)


def single(value):
    """`value`, which is about to be written as text. Planray writes a collection as JSON, and Python does not."""
    if isinstance(value, list | tuple | dict | set | timedelta):
        raise NoAnswer
    return value


def remainder(left, right):
    if isinstance(left, str):
        for member in right.values() if isinstance(right, dict) else right if isinstance(right, tuple) else [right]:
            single(member)
    return left % right


class Text(str):
    def __new__(cls, value=""):
        return str(single(value))


SAME = "abs all any bool dict enumerate float int len list max min pow range reversed round set sorted sum tuple zip"
FUNCTIONS = {
    **{name: getattr(builtins, name) for name in SAME.split()},
    **{name: getattr(math, name) for name in ("ceil", "floor", "sqrt")},
    **{f"<{function.__name__}>": function for function in (seen, field, single, remainder)},
    "format": lambda value, *specification: format(single(value), *specification),
    "from_json": json.loads,
    "next": lambda values, *default: next(iter(values), *default),
    "str": Text,
    "timedelta": timedelta,
}


def call(function, *args):
    return ast.Call(ast.Name(f"<{function.__name__}>", ast.Load()), list(args), [])


class Differences(ast.NodeTransformer):
    def visit(self, node):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id in FUNCTIONS:
            raise NoAnswer
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            method = node.func
            node.func = method.value
            self.generic_visit(node)
            node.func = ast.Attribute(node.func, method.attr, ast.Load())
            return call(seen, node)
        self.generic_visit(node)
        if isinstance(node, ast.Attribute):
            return call(field, node.value, ast.Constant(node.attr))
        if isinstance(node, ast.FormattedValue):
            node.value = call(single, node.value)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            return call(remainder, node.left, node.right)
        makes_collection = isinstance(node, ast.Call | ast.Set | ast.SetComp | ast.GeneratorExp | ast.BinOp)
        return call(seen, node) if makes_collection else node


def as_result(value):
    if isinstance(value, dict):
        return {key: as_result(member) for key, member in value.items()}
    return [as_result(member) for member in value] if isinstance(value, list | tuple | set) else value


def tree_of(source):
    return ast.parse(f"({source.strip()}\n)", mode="eval")


def evaluate(source):
    """Call this only with an expression that Planray has evaluated, which bounds its work and what it calls."""
    names = {"__builtins__": FUNCTIONS, "true": True, "false": False, "null": None, **DATA}
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.fix_missing_locations(Differences().visit(tree_of(source)))
            return as_result(eval(compile(tree, "<expression>", "eval"), names))
    except Exception as error:
        raise NoAnswer from error
