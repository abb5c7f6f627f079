"""Reads an expression once: refuses what the language lacks, and finds every outside name that it uses."""

import ast
import keyword
import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from planray.contracts.limits import MAX_EXPRESSION_LENGTH
from planray.runtime.language.functions import FUNCTIONS, METHOD_NAMES
from planray.runtime.language.meter import ExpressionError
from planray.runtime.language.spelling import nearest, quoted

CONTEXT = frozenset({"inputs", "item", "index", "previous", "output", "now"})
"""The names that the runtime gives."""
CONSTANTS = {"true": True, "false": False, "null": None}
RESERVED = frozenset({*CONTEXT, *CONSTANTS, "steps", *keyword.kwlist})
STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""

_PATH = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*", re.ASCII)
_BRACES = re.compile(rf"[{{}}]|{STRING}", re.DOTALL)
_KEYWORD_AS_KEY = re.compile(rf"{STRING}|(?<=[\w\])])(\.(?:{'|'.join(keyword.kwlist)}))\b", re.DOTALL)
_DISGUISE = "__key__"
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MISSING = {
    ast.Lambda: "lambda is allowed only as the key= of sorted, min and max",
    ast.NamedExpr: "an expression cannot assign",
    ast.MatMult: "there is no @ operator",
    ast.Await: "an expression cannot await",
    ast.Yield: "an expression cannot yield",
    ast.YieldFrom: "an expression cannot yield",
}
_INSTEAD = {
    "map": "use a comprehension",
    "filter": "use a comprehension",
    "format": "use an f-string",
    "append": "use +",
    "extend": "use +",
    "sort": "use sorted()",
    "update": "use |",
    "contains": "use `in`",
    "includes": "use `in`",
    "strptime": "use datetime(text), which reads ISO 8601",
    "fromisoformat": "use datetime(text) or date(text)",
    "today": "use now.date()",
    "utcnow": "use now",
    "isinstance": "compare with null, or read a key with .get()",
    "now": "`now` is a name, with no brackets",
}
_SYNTAX_CURES = [
    (r"\$\{", "inside an expression or a condition, write names without ${}"),
    (r"&&|\|\||!(?!=)", "write and, or, not"),
    (r"\.(\d|\w+-)", 'read such a key with brackets: x[0], x["content-type"]'),
    (r"(?<![=!<>])=(?!=)|===", "compare with =="),
    (r"\?", "write `a if condition else b`"),
]


class FreeName(ast.Name):
    """A name that the expression does not bind itself."""


class ErrorOf(ast.Name):
    """`error(step)`."""


@dataclass(frozen=True, slots=True)
class Expression:
    """A parsed expression, with the runtime's names, the steps and the inputs that it reads."""

    source: str
    body: ast.expr | tuple[str, ...]
    """A tree or, for a plain `a.b.c`, its parts."""
    context: frozenset[str]
    steps: tuple[str, ...]
    inputs: tuple[str, ...]
    """The keys of `inputs` that it reads by name."""


def invalid(fault: str, cure: str | None = None) -> ExpressionError:
    return ExpressionError("invalid_expression", fault, cure)


def closing(text: str, start: int) -> int:
    """Where the `${` whose expression begins at `start` ends."""
    depth = 1
    for token in _BRACES.finditer(text, start, start + MAX_EXPRESSION_LENGTH + 1):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.start()
    if len(text) - start > MAX_EXPRESSION_LENGTH:
        raise invalid(f"${{ is not closed within {MAX_EXPRESSION_LENGTH:,} characters, the limit of an expression")
    raise invalid("${ is not closed", "add }, or write $${ for the characters themselves")


@lru_cache(maxsize=8192)
def parse(source: str) -> Expression:
    """An expression, bare or with one `${…}` around it."""
    source = source.strip()
    if source.startswith("${") and closing(source, 2) == len(source) - 1:
        source = source[2:-1].strip()
    if not source:
        raise invalid("the expression is empty")
    if len(source) > MAX_EXPRESSION_LENGTH:
        raise invalid(f"the expression is longer than {MAX_EXPRESSION_LENGTH:,} characters", "split it into steps")
    if _PATH.fullmatch(source):
        path = tuple(source.split("."))
        if path[0] in CONTEXT:
            return Expression(source, path, frozenset(path[:1]), (), path[1:2] if path[0] == "inputs" else ())
        if path[0] not in RESERVED:
            return Expression(source, path, frozenset(), path[:1], ())
    try:
        resolver = _Resolver(source)
        # Python cannot parse a keyword as an attribute (`mail.from`), so such a key gets a suffix that is removed
        # later. The brackets let an expression span lines.
        python = _KEYWORD_AS_KEY.sub(lambda found: found[0] + (_DISGUISE if found[1] else ""), source)
        body = resolver.visit(ast.parse(f"({python}\n)", mode="eval").body)
    except (SyntaxError, ValueError) as error:
        cure = next((cure for slip, cure in _SYNTAX_CURES if re.search(slip, source)), None)
        raise invalid(f"cannot read {quoted(source)}: {error.args[0].split('. ')[0]}", cure) from None
    except (RecursionError, MemoryError):
        raise invalid("the expression is nested too deeply", "split it into steps") from None
    return Expression(source, body, frozenset(resolver.context), tuple(resolver.steps), tuple(resolver.inputs))


class _Resolver(ast.NodeTransformer):
    """Refuses syntax that the language lacks, and marks and collects an expression's free names."""

    def __init__(self, source: str) -> None:
        self.context: set[str] = set()
        self.steps: dict[str, None] = {}
        self.inputs: dict[str, None] = {}
        self._bound: frozenset[str] = frozenset()
        # Python normalises identifiers, which would turn the key "µs" into another.
        words = [] if source.isascii() else re.findall(r"\w+", source)
        self._written = {unicodedata.normalize("NFKC", word): word for word in words}

    def visit(self, node: ast.AST) -> Any:
        if type(node) in _MISSING:
            raise invalid(_MISSING[type(node)])
        return self._comprehension(node) if isinstance(node, _COMPREHENSIONS) else super().visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if node.value is ... or isinstance(node.value, complex):
            raise invalid(f"{ast.unparse(node)} is not plain data")
        if isinstance(node.value, str) and re.fullmatch(r"\$\{[^{}]+\}", node.value):
            raise invalid(f"{quoted(node.value)} is only text here", f"write {node.value[2:-1]}, with no quotes")
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._bound:
            return node
        if node.id in CONSTANTS:
            return ast.Constant(CONSTANTS[node.id])
        if node.id in CONTEXT:
            self.context.add(node.id)
            return FreeName(node.id)
        if node.id == "steps":
            raise invalid("`steps` takes an id in quotes", 'write steps["find-user"]')
        return FreeName(self._step(self._written.get(node.id, node.id)))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.attr = self._written.get(node.attr, node.attr).removesuffix(_DISGUISE)
        return self._read(node, node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        key = node.slice.value if isinstance(node.slice, ast.Constant) else None
        return self._read(node, str(key) if type(key) in (str, int) else None)

    def _read(self, node: ast.Attribute | ast.Subscript, key: str | None) -> ast.AST:
        if key is not None and isinstance(node.value, ast.Name) and node.value.id not in self._bound:
            if node.value.id == "steps":
                return FreeName(self._step(key))
            if node.value.id == "inputs":
                self.inputs[key] = None
        return self.generic_visit(node)

    def _step(self, name: str) -> str:
        if name in RESERVED:
            raise invalid(f"{quoted(name)} is a reserved word, so no step has that id")
        self.steps[name] = None
        return name

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Attribute):
            _require(node.func.attr, METHOD_NAMES, "method")
            node.func.value = self.visit(node.func.value)
        elif not isinstance(node.func, ast.Name):
            raise invalid("only the listed functions and methods can be called")
        elif node.func.id == "error":
            return self._error(node)
        else:
            _require(node.func.id, list(FUNCTIONS), "function")
        keyed = isinstance(node.func, ast.Name) and node.func.id in ("sorted", "min", "max")
        node.args = [self.visit(argument) for argument in node.args]
        for named in node.keywords:
            named.value = self._key(named.value) if keyed and named.arg == "key" else self.visit(named.value)
        return node

    def _error(self, node: ast.Call) -> ast.expr:
        step = self.visit(node.args[0]) if len(node.args) == 1 and not node.keywords else None
        if isinstance(step, ast.Constant) and isinstance(step.value, str):
            return ErrorOf(self._step(step.value))
        if not isinstance(step, FreeName) or step.id in CONTEXT:
            raise invalid("error() takes the id of one step")
        return ErrorOf(step.id)

    def _key(self, node: ast.expr) -> ast.expr:
        """A key as a lambda, the only function that is ever a value; `len`, `str.lower` and `d.get` become one."""
        if isinstance(node, ast.Lambda):
            shape = node.args
            if len(shape.args) != 1 or shape.defaults or shape.vararg or shape.kwarg or shape.kwonlyargs:
                raise invalid("a key's lambda takes one argument")
            name, body = shape.args[0].arg, node.body
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "str":
            name, body = "<key>", ast.Call(ast.Attribute(ast.Name("<key>"), node.attr), [], [])
        else:
            name, body = "<key>", ast.Call(node, [ast.Name("<key>")], [])
        outer = self._bound
        self._bound |= {name}
        body = self.visit(body)
        self._bound = outer
        return ast.Lambda(ast.arguments([], [ast.arg(name)], None, [], [], None, []), body)

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> ast.expr:
        outer = self._bound
        for loop in node.generators:
            parts = list(ast.walk(loop.target))
            if loop.is_async or not all(
                isinstance(part, ast.Name | ast.Tuple | ast.List | ast.Store) for part in parts
            ):
                raise invalid("a comprehension's `for` takes names")
            loop.iter = self.visit(loop.iter)
            self._bound |= {part.id for part in parts if isinstance(part, ast.Name)}
            loop.ifs = [self.visit(test) for test in loop.ifs]
        if isinstance(node, ast.DictComp):
            node.key, node.value = self.visit(node.key), self.visit(node.value)
        else:
            node.elt = self.visit(node.elt)
        self._bound = outer
        return node


def _require(name: str, known: list[str], what: str) -> None:
    if name not in known:
        raise invalid(f"there is no {what} {name}()", _INSTEAD.get(name) or nearest(name, known))
