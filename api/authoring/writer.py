"""Turns recorded steps into the data of a plan file: it chooses the ids, and writes references as expressions.

The rule: a reference means the same value wherever it is used, and a literal is never read as a template.
"""

import ast
import keyword
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import count, groupby
from typing import Any, NamedTuple

from planray.authoring.drafts import Draft, Place, mistake
from planray.authoring.references import Given, Literal, OutputOf, Reference, Text, Variable, tree
from planray.contracts.errors import InvalidPlan
from planray.contracts.limits import MAX_EXPRESSION_LENGTH
from planray.contracts.plan import Plan, Step
from planray.contracts.values import jsonable, pack
from planray.runtime.language.expressions import MappingLookup, evaluate
from planray.runtime.language.functions import FUNCTIONS
from planray.runtime.language.graph import CALLS, CONDITIONS, TEMPLATES
from planray.runtime.language.syntax import RESERVED

_CONVERTERS = {Decimal: "decimal", date: "date", datetime: "datetime"}
"""The functions that make a value of each type from its text."""
_LOOP_FIELDS = {"item": "for_each", "index": "for_each", "previous": "until"}


class _Site(NamedTuple):
    """The field that is being written."""

    step: Draft
    field: str

    def scopes(self) -> list[Draft]:
        """The blocks whose steps can be named here, innermost first."""
        inside = self.step.steps is not None and self.field in ("output", "success", "stop_when")
        return [self.step] * inside + self.step.ancestors()


class Writer:
    """Writes one plan, once. `places` then has the Python line of each step's data, by the `id()` of that data.

    YAML has no dates or decimals. With `for_yaml`, they are written as the expressions that make them.
    """

    def __init__(self, plan: Draft, inputs: Mapping[str, Any], for_yaml: bool = False) -> None:
        self._plan, self._inputs, self._for_yaml = plan, inputs, for_yaml
        self.places: dict[int, Place] = {}
        drafts = list(_descendants(plan))
        self._taken = {str(step.fields["id"]) for step in drafts if "id" in step.fields}
        self._uses: Counter[str] = Counter()
        self._ids = {
            step: str(step.fields["id"]) if "id" in step.fields else self._new_id(step.name) for step in drafts
        }
        self._siblings = {(step.parent, self._ids[step]) for step in drafts}
        self._variables: dict[Variable, str] = {}
        self._copies: dict[Draft, dict[str, dict[str, Any]]] = {}
        """For each loop, the value steps that hold its `item`, `index` or `previous` for the loops inside it."""
        self._room = 0
        """How many more nodes the expression that is being written may have."""

    def data(self) -> dict[str, Any]:
        return self._write(self._plan)

    def _write(self, step: Draft) -> dict[str, Any]:
        data: dict[str, Any] = {}
        if step.parent:
            data["id"] = self._ids[step]
        elif self._inputs:
            data["inputs"] = {name: self._default(value) for name, value in self._inputs.items()}
        try:
            data |= {name: self._field(value, _Site(step, name)) for name, value in step.fields.items()}
        except RecursionError:
            raise _too_long(step) from None
        if step.steps is not None:
            written = [self._write(inner) for inner in step.steps]
            data["steps"] = [*self._copies.get(step, {}).values(), *written]
        order = ("id", "description", "for_each", "when", *Step.model_fields) if step.parent else Plan.model_fields
        data = {name: data[name] for name in order if name in data}
        self.places[id(data)] = step.place
        return data

    def _default(self, value: Any) -> Any:
        return jsonable(value) if self._for_yaml and type(value) in _CONVERTERS and _is_exact(value) else value

    def _field(self, value: Any, site: _Site) -> Any:
        if site.field == "depends_on":
            return [self._id_in_reach(step, site) for step in value]
        if site.field in CALLS:
            return value | ({"args": self._template(value["args"], site)} if "args" in value else {})
        if site.field in TEMPLATES:
            return self._template(value, site)
        if site.field in (*CONDITIONS, "success", "stop_when") and isinstance(value, Reference):
            return self._source(value, site)
        return value

    def _template(self, value: Any, site: _Site) -> Any:
        if isinstance(value, str):
            return value.replace("${", "$${")
        if isinstance(value, list):
            return [self._template(member, site) for member in value]
        if isinstance(value, dict):
            return {self._template(k, site) if type(k) is str else k: self._template(v, site) for k, v in value.items()}
        if not isinstance(value, Reference):
            if not (self._for_yaml and _needs_an_expression(value) and _is_exact(value)):
                return value
        elif isinstance(value._tree, Text):
            return self._text(value._tree.pieces, site)
        elif isinstance(value._tree, Literal) and value._tree.data is not None:
            return self._template(value._tree.data, site)
        return f"${{{self._source(value, site)}}}"

    def _text(self, pieces: list[str | Reference], site: _Site) -> str:
        text = ""
        for is_text, group in groupby(pieces, lambda piece: isinstance(piece, str)):
            if is_text:
                text += self._template("".join(map(str, group)), site)
                continue
            # `$${` is the escape for `${`, so a dollar sign that stands before an expression must be one too.
            kept = text.rstrip("$")
            text = kept + (f"${{{text[len(kept) :]!r}}}" if kept != text else "")
            text += "".join(f"${{{self._source(piece, site)}}}" for piece in group)
        return text

    def _source(self, value: Any, site: _Site) -> str:
        self._room = MAX_EXPRESSION_LENGTH
        return ast.unparse(self._resolve(tree(value), site))

    def _resolve(self, node: Any, site: _Site) -> Any:
        """A copy of a reference's tree, with Python's own nodes in place of its symbols."""
        if isinstance(node, list):
            return [self._resolve(member, site) for member in node]
        if not isinstance(node, ast.AST):
            return node
        self._room -= isinstance(node, ast.expr)
        if self._room < 0:
            raise _too_long(site.step)
        match node:
            case OutputOf():
                name = self._id_in_reach(node.step, site)
                return ast.Name(name) if _is_word(name) and name not in RESERVED else _member(ast.Name("steps"), name)
            case Given():
                return self._given(node, site)
            case Variable():
                return ast.Name(self._variable(node))
            case Literal():
                return self._literal(node.data, site)
            case Text():
                return self._resolve(Reference(Literal("")).join(node.pieces)._tree, site)
            case ast.Attribute():
                return _member(self._resolve(node.value, site), node.attr)
            case ast.Lambda():
                names = [ast.arg(name.id) for name in self._resolve(node.args.args, site)]
                return ast.Lambda(ast.arguments([], names, None, [], [], None, []), self._resolve(node.body, site))
        return type(node)(**{name: self._resolve(value, site) for name, value in ast.iter_fields(node)})

    def _literal(self, value: Any, site: _Site) -> Any:
        if isinstance(value, Reference):
            return self._resolve(value._tree, site)
        if isinstance(value, list):
            return ast.List([self._literal(member, site) for member in value])
        if isinstance(value, dict):
            return ast.Dict(*([self._literal(each, site) for each in part] for part in (value, value.values())))
        if source := _source_of(value):
            return ast.parse(source, mode="eval").body
        cure = "give it a step of its own with steps.value"
        raise mistake(f"a {type(value).__name__} cannot be written inside an expression", cure, site.step.place)

    def _id_in_reach(self, step: Draft, site: _Site) -> str:
        step = step.current()
        for scope in site.scopes() if step in self._ids else ():
            if step.parent is scope:
                return self._ids[step]
            if (scope, self._ids[step]) in self._siblings:
                message = f"this names the step on line {step.place.line}, which a nearer step's id hides"
                raise mistake(message, f"give one of them an id other than {self._ids[step]!r}", site.step.place)
        raise _out_of_reach(f"the step on line {step.place.line}", site)

    def _given(self, given: Given, site: _Site) -> ast.expr:
        owner = given.owner.current()
        if given.word == "inputs" and owner is self._plan:
            read, value = _member(ast.Name("inputs"), given.name), self._inputs.get(given.name)
            if self._default(value) is value:
                return read
            return ast.Call(ast.Name(_CONVERTERS[type(value)]), [read], [])
        if given.word == "output" and owner is site.step:
            return ast.Name("output")
        around = site.step.ancestors() if site.field == "for_each" else [site.step, *site.step.ancestors()]
        loops = [step for step in around if _LOOP_FIELDS.get(given.word) in step.fields]
        if owner not in loops:
            raise _out_of_reach(f"`{given.name}`", site)
        if owner is loops[0]:
            return ast.Name(given.word)
        # An inner loop hides the outer one's names, so the outer loop gets a value step that repeats this one.
        copies = self._copies.setdefault(owner, {})
        if given.word not in copies:
            copies[given.word] = {"id": self._new_id(given.name), "output": f"${{{given.word}}}"}
        return ast.Name(copies[given.word]["id"])

    def _new_id(self, name: str) -> str:
        """An id that no other step in the plan has, so that none can hide it: `name`, then `name_2`, and so on."""
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "step"
        name = f"step_{name}" if name[0].isdigit() else f"{name}_step" if name in RESERVED else name
        while True:
            self._uses[name] += 1
            chosen = name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"
            if chosen not in self._taken:
                self._taken.add(chosen)
                return chosen

    def _variable(self, variable: Variable) -> str:
        if variable not in self._variables:
            word = variable.name if _is_word(variable.name) else "each"
            names = (f"{word}{number or ''}" for number in count())
            free = (name for name in names if name not in self._taken and name not in RESERVED | FUNCTIONS.keys())
            self._variables[variable] = next(free)
            self._taken.add(self._variables[variable])
        return self._variables[variable]


def _descendants(block: Draft) -> Iterator[Draft]:
    for step in block.steps or ():
        yield step
        yield from _descendants(step)


def _is_word(name: str) -> bool:
    return name.isidentifier() and name.isascii() and not keyword.iskeyword(name)


def _member(owner: ast.expr, name: str) -> ast.expr:
    by_dot = _is_word(name) and getattr(owner, "id", None) != "steps"
    return ast.Attribute(owner, name) if by_dot else ast.Subscript(owner, ast.Constant(name))


def _source_of(value: Any) -> str | None:
    """An expression for a single value, if the language has one."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, str) and value.startswith("${"):
        # The language refuses "${name}" in quotes, which is nearly always a slip.
        return f"'$' + {value[1:]!r}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, str | int | float | bytes):
        return repr(value)
    if isinstance(value, timedelta):
        return f"timedelta({value.days}, {value.seconds}, {value.microseconds})"
    return f"{_CONVERTERS[type(value)]}({jsonable(value)!r})" if type(value) in _CONVERTERS else None


def _needs_an_expression(value: Any) -> bool:
    return not (value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)))


def _is_exact(value: Any) -> bool:
    """Whether the expression for `value` gives just that. For a time with no zone, or a named one, it does not."""
    source = _source_of(value)
    return source is not None and pack(evaluate(source, MappingLookup({}))) == pack(value)


def _out_of_reach(what: str, site: _Site) -> InvalidPlan:
    cure = "return it from the function that it was made in"
    return mistake(f"{what} belongs to another block or plan, out of reach from here", cure, site.step.place)


def _too_long(step: Draft) -> InvalidPlan:
    return mistake("an expression is too long", "name its parts with steps.value, or use steps.total", step.place)
