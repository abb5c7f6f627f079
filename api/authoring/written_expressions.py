"""Reads the text that a plan's function gives to `steps.expr` and `steps.text`, with references for its names."""

import ast
import string
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from planray.authoring.drafts import mistake
from planray.authoring.references import Reference, Text, Variable, function, snapshot, tree
from planray.runtime.language.functions import FUNCTIONS
from planray.runtime.language.syntax import CONSTANTS

_ALWAYS_THERE = {*FUNCTIONS, *CONSTANTS, "now", "error"}


def expression(source: str, names: Mapping[str, Any]) -> Reference:
    try:
        body = ast.parse(f"({source}\n)", mode="eval").body
    except SyntaxError as error:
        raise mistake(f"cannot read {source!r}: {error.msg}") from None
    bound = {node.arg for node in ast.walk(body) if isinstance(node, ast.arg)}
    bound |= {node.id for node in ast.walk(body) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if both := sorted(bound & names.keys()):
        raise mistake(f"`{both[0]}` is both a variable of the expression and a value given to it", "rename one")
    meanings = {name: tree(value) for name, value in names.items()} | {name: Variable(name) for name in bound}
    return Reference(_Substitution(meanings).visit(body))


class _Substitution(ast.NodeTransformer):
    def __init__(self, meanings: Mapping[str, ast.expr]) -> None:
        self._meanings = meanings

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._meanings and node.id not in _ALWAYS_THERE:
            raise mistake(
                f"the expression names `{node.id}`, which it was not given", f"pass {node.id}=... to steps.expr"
            )
        return self._meanings.get(node.id, node)

    def visit_arg(self, node: ast.arg) -> ast.expr:
        return self._meanings[node.arg]

    def visit_Call(self, node: ast.Call) -> ast.expr:
        # In `sum(sum)` the first name is the function, as it is in a plan file.
        callee = node.func if isinstance(node.func, ast.Name) else self.visit(node.func)
        return ast.Call(callee, [self.visit(each) for each in node.args], [self.visit(each) for each in node.keywords])


def formatted(template: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Reference:
    """What `template.format(*args, **kwargs)` will give when the plan runs."""
    formatter, numbers = string.Formatter(), count()
    pieces: list[str | Reference] = []
    used = set()
    try:
        for text, name, spec, conversion in formatter.parse(snapshot(template)):
            if text:
                pieces.append(text)
            if name is None:
                continue
            if conversion or "{" in (spec or ""):
                raise mistake("steps.text takes no !conversion, and no field inside a format", "use steps.expr")
            value, key = formatter.get_field(name if name[:1] not in ".[" else f"{next(numbers)}{name}", args, kwargs)
            used.add(key)
            pieces += [function("format", value, spec)] if spec else _pieces(value)
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise mistake(f"cannot fill in {template!r}: {type(error).__name__}: {error}") from None
    if len(used) < len(args) + len(kwargs):
        raise mistake(f"{template!r} has no place for one of its values", "write {} or {name} where it goes")
    return Reference(Text(pieces))


def _pieces(value: Any) -> list[str | Reference]:
    if isinstance(value, Reference) and isinstance(value._tree, Text):
        return value._tree.pieces
    data = snapshot(value)
    # A bare `${…}` would write None as null, which an expression cannot do. Text must be the same wherever it is used.
    return [str(data) if type(data) in (str, int) else function("str", data)]
