"""Checks that every name in a plan's expressions means something where it stands, and explains the likely mistakes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from planray.contracts.limits import MAX_EXPRESSION_LENGTH
from planray.contracts.tools import Catalog, ToolSpec
from planray.runtime.language.functions import FUNCTIONS
from planray.runtime.language.meter import ExpressionError
from planray.runtime.language.problems import Problems
from planray.runtime.language.spelling import choice, nearest, quoted
from planray.runtime.language.syntax import CONTEXT, STRING, parse
from planray.runtime.language.templates import Path, split, templated

_PLACES = {
    "item": "in a step with for_each, and in the steps inside it",
    "index": "in a step with for_each, and in the steps inside it",
    "previous": "in the rounds of a step with `until`",
    "output": "in `ensures`, `until` and the args of `undo`",
}
_VARIABLE = "environment variables are not read: pass an input, or write $${…} to keep the text as it is"


@dataclass(frozen=True, slots=True)
class NameScope:
    """What can be named at one place in a plan."""

    levels: tuple[Collection[str], ...] = ()
    """The ids of each enclosing list of steps, innermost first."""
    context: frozenset[str] = frozenset({"inputs", "now"})

    def __contains__(self, step: str) -> bool:
        return any(step in level for level in self.levels)

    def inside(self, ids: Collection[str]) -> "NameScope":
        return NameScope((ids, *self.levels), self.context)

    def given(self, *names: str) -> "NameScope":
        return NameScope(self.levels, self.context.union(names))


class References:
    """Checks the names in expressions. Each `in_` method adds to `problems`, and returns the steps named."""

    def __init__(self, problems: Problems, inputs: Collection[str], blocks: dict[str, str], tools: Catalog) -> None:
        self._problems = problems
        self._inputs = inputs
        self._tools = tools
        self._blocks = blocks
        """For each step that is inside a block, the block."""

    def in_template(self, template: Any, scope: NameScope, path: Path) -> list[str]:
        named: list[str] = []
        for place, text in templated(template, path):
            try:
                for is_source, piece in split(text):
                    named += self.in_expression(piece, scope, place) if is_source else ()
            except ExpressionError as error:
                self._problems.add(error.code, error.fault, place, error.cure)
        return named

    def in_expression(self, source: str, scope: NameScope, path: Path) -> list[str]:
        if misread := _misread_id(source, scope):
            cure = f'write steps["{misread}"]'
            self._problems.add("misread_id", f"{quoted(misread)} is not read as a step's id here", path, cure)
            return [misread]
        try:
            expression = parse(source)
        except ExpressionError as error:
            if tool := self._called_tool(source, scope):
                self._problems.add(
                    error.code, f"{tool.name} is a tool, which no expression can call", path, _as_step(tool)
                )
                return []
            shell = re.match(r"\s*(?:[A-Z_][A-Z\d_]*:|env:)", source)
            self._problems.add(error.code, error.fault, path, _VARIABLE if shell else error.cure)
            return []
        if expression.source.isdecimal():
            cure = f"name a step, or write {expression.source} without ${{}}; $${{…}} keeps the text as it is"
            self._problems.add("misread_id", f"${{{expression.source}}} is only a number", path, cure)
        for name in sorted(expression.context - scope.context):
            self._problems.add("misplaced_name", f"`{name}` means nothing here", path, f"it exists {_PLACES[name]}")
        for name in expression.inputs:
            if name not in self._inputs:
                cure = nearest(name, self._inputs) or f"give it with --input {name}=VALUE, or a default under `inputs`"
                self._problems.add("unknown_input", f"there is no input {quoted(name)}", path, cure)
        for name in expression.steps:
            if name in scope:
                continue
            # `http.get(url)` parses, as a method of a step called http.
            if (tool := self._called_tool(source, scope)) and tool.name.startswith(f"{name}."):
                message = f"{tool.name} is a tool, which no expression can call"
                self._problems.add("unknown_reference", message, path, _as_step(tool))
            else:
                self.unknown_step("unknown_reference", name, scope, path)
        return [name for name in expression.steps if name in scope]

    def _tool(self, name: str) -> ToolSpec | None:
        return spec if (spec := self._tools.get(name)) and not spec.hidden else None

    def _called_tool(self, source: str, scope: NameScope) -> ToolSpec | None:
        """The first tool that the expression calls as if it were a function."""
        called = re.findall(r"(?<![\w.-])([\w.-]++)\s*+\(", re.sub(STRING, "", source[:MAX_EXPRESSION_LENGTH]))
        others = (
            name for name in called if name not in FUNCTIONS and not ("." in name and name.split(".")[0] in scope)
        )
        return next(filter(None, map(self._tool, others)), None)

    def unknown_step(self, code: str, name: str, scope: NameScope, path: Path) -> None:
        if name in self._blocks:
            block = self._blocks[name]
            message = f"the step {quoted(name)} is inside the block {quoted(block)}, out of reach from here"
            self._problems.add("out_of_scope", message, path, f"name {quoted(block)}, and give it an `output`")
        else:
            self._problems.add(code, f"there is no step {quoted(name)}", path, self._cure(name, scope))

    def _cure(self, name: str, scope: NameScope) -> str:
        if name in self._inputs:
            return f"did you mean inputs.{name}?"
        if tool := self._tool(name):
            return f"that is a tool, and a result is named by its step's id; if no step calls it, {_as_step(tool)}"
        if name == "args":
            return "only a policy rule sees `args`; name what the argument is made from, such as item.total"
        if name.lower() in ("yes", "no", "on", "off", "true", "false"):
            return "write true or false"
        ids = [step for level in scope.levels for step in level]
        close = nearest(name, [*CONTEXT & scope.context, *ids])
        return close or (_VARIABLE if name.isupper() or name == "env" else choice(name, ids, "steps in reach"))


def _as_step(tool: ToolSpec) -> str:
    id = re.sub(r"\W", "_", tool.name.rpartition(".")[2]) + "_result"
    args = ", ".join(f'"{name}": …' for name in tool.parameters.get("required", ()))
    return f'add the step {{"id": "{id}", "tool": "{tool.name}", "args": {{{args}}}}}, and write {id} here'


def _misread_id(source: str, scope: NameScope) -> str | None:
    """The id of a step that Python would read as a subtraction, a number or a mistake."""
    if source.replace(".", "_").isidentifier():
        return None
    bare = re.sub(STRING, "", source.strip().removeprefix("${")).strip()
    leading = re.match(r"[^.\[}]*", bare)
    words = re.findall(r"(?<![\w.-])\w++(?:-\w++)+", bare) if "-" in bare else []
    if leading and not leading[0].isidentifier() and not re.match(r"\d+\.\d", bare):
        words.append(leading[0])
    return next((word for word in words if word in scope), None)
