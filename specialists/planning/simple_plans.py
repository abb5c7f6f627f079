"""Plans for a very small local model, which writes calls as in Python:

    send_email(to=find_order(id="A7").email, body="It has shipped.")

Such a model cannot keep ids and references straight. Here it needs none, because a call that uses another's result has
that call inside it. So a grammar can hold decoding to known tools, their parameters, and fields that exist and have the
right type, and can bound the reply's length. The price is that there are no loops, conditions or computed values.
"""

import ast
import json
import keyword
import re
from collections.abc import Iterable, Iterator
from typing import Any

from planray.contracts.planning import PlanRequest, Proposal
from planray.contracts.tools import ToolSpec
from planray.runtime.language.functions import FUNCTIONS
from planray.runtime.language.syntax import RESERVED
from planray.specialists.models.messages import ChatMessage, ModelReply, Prompt, compact
from planray.specialists.models.model_name import ModelName
from planray.specialists.planning.tool_summary import shape

Schema = dict[str, Any]

MOST_CALLS = 4
"""Lines in a reply."""
DEEPEST = 2
"""Levels of calls inside a call."""

_SMALL_BILLIONS = 3
_LITERALS = r"""
string ::= "\"" [^"\\\x00-\x1f]{0,300} "\""
email ::= "\"" [^"\\\x00-\x20@]{1,64} "@" [^"\\\x00-\x20@]{1,64} "\""
date ::= "\"" [0-9]{4} "-" [0-9]{2} "-" [0-9]{2} "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,14})
number ::= integer ("." [0-9]{1,9})?
boolean ::= "True" | "False"
scalar ::= string | number | boolean
object ::= "{" (string ": " scalar (", " string ": " scalar){0,9})? "}"
"""
_RULES = """\
Write the Python calls that reach the goal, one on each line. To use a function's result, put its call inside the \
other call. Never make up a value that a function can look up. If no function can do it, write impossible()."""
_EXAMPLE_TOOLS = """\
find_book(title: str) -> {book_id: str, author: str, shelf: int}  # Look a book up.
find_member(name: str) -> {member_id: str, phone: str}  # Look a member up.
lend(book_id: str, member_id: str) -> str  # Lend a book.
send_text(phone: str, message: str) -> str  # Send a text message.
renew(book_id: str, days: int) -> str  # Extend a loan."""
_EXAMPLES = {
    "Who wrote Orlando?": 'find_book(title="Orlando").author',
    "Text Mia that we are closed.": 'send_text(phone=find_member(name="Mia").phone, message="We are closed.")',
    "Renew books B4 and B9 for 7 days.": 'renew(book_id="B4", days=7)\nrenew(book_id="B9", days=7)',
    "Lend Emma to Raj.": 'lend(book_id=find_book(title="Emma").book_id, member_id=find_member(name="Raj").member_id)',
}


def suits(model: ModelName) -> bool:
    """Whether the model writes simple plans: as it is set, or else if its name gives it under 3 billion parameters."""
    if model.options.simple_plans is not None:
        return model.local and model.options.simple_plans
    size = re.search(r"(?<![a-z\d.])(\d+(?:\.\d+)?)([bm])(?![a-z\d])", model.name.rpartition("/")[2].lower())
    return bool(model.local and size and (size[2] == "m" or float(size[1]) < _SMALL_BILLIONS))


class SimplePlans:
    """The prompt, the grammar and the reader for one request."""

    def __init__(self, request: PlanRequest, tools: list[ToolSpec]) -> None:
        self._request = request
        self._tools = _identifiers((tool.name, tool) for tool in tools)

    def prompt(self) -> Prompt:
        messages: list[ChatMessage] = []
        for goal, calls in _EXAMPLES.items():
            tools = "" if messages else f"Functions:\n{_EXAMPLE_TOOLS}\n\n"
            messages += [ChatMessage("user", f"{tools}Goal: {goal}"), ChatMessage("assistant", calls)]
        lines = ["New functions:", *(_signature(name, tool) for name, tool in self._tools.items()), "", *self._goal()]
        system = "\n".join(filter(None, [_RULES, self._request.instructions]))
        return Prompt(system, [*messages, ChatMessage("user", "\n".join(lines))], grammar=self.grammar())

    def _goal(self) -> Iterator[str]:
        request = self._request
        yield from (*request.advice.preferences, *request.goal.constraints)
        yield from (f"inputs.{name} = {compact(value)}" for name, value in request.inputs.items())
        for step in (*request.effects, *request.failures):
            done = "was done" if step.effect == "applied" else "may have been done"
            end = f"failed: {compact(step.error.message)}" if step.error else done
            yield f"Earlier, {step.tool} with {step.args} {end}" if step.args else f"Earlier, {step.tool} {end}"
        yield from (f"Mend this: {problem}" for rejection in request.rejections for problem in rejection.problems)
        yield " ".join(["Goal:", request.goal.objective, *request.goal.success])

    def grammar(self) -> str:
        """In llama.cpp's GBNF. The rule `call-T-D` is a call to the tool T, with D levels of calls inside at most."""
        lines, rules = [], []
        for number, (name, tool) in enumerate(self._tools.items()):
            call, paths = f"call-{number}-{DEEPEST}", [_text(path) for path, _ in _results(tool) if path]
            lines.append(f"{call} ({' | '.join(paths)})?" if paths else call)
            if any(not path and schema.get("type") == "array" for path, schema in _results(tool)):
                lines.append(f'"len(" {call} ")"')
            for depth in range(DEEPEST + 1):
                rules.append(f'call-{number}-{depth} ::= {_text(name + "(")} {self._arguments(tool, depth)} ")"')
        calls = f'line ("\\n" line){{0,{MOST_CALLS - 1}}} | ' if lines else ""
        rules += [f"line ::= {' | '.join(lines)}"] if lines else []
        return "\n".join([f'root ::= {calls}"impossible()"', *rules]) + _LITERALS

    def _arguments(self, tool: ToolSpec, depth: int) -> str:
        required, optional = list[str](), list[str]()
        for name, (written, schema) in _parameters(tool).items():
            values = " | ".join([_literal(schema, tool.parameters), *self._sources(tool, schema, depth)])
            group = required if written in tool.parameters.get("required", ()) else optional
            group.append(f"{_text(name + '=')} ({values})")
        later = [f'(", " {argument})?' for argument in optional]
        if required or not optional:
            return " ".join([' ", " '.join(required), *later])
        # Any of the optional ones may come first, and that one has no comma before it.
        return f"({' | '.join(' '.join([first, *later[at + 1 :]]) for at, first in enumerate(optional))})?"

    def _sources(self, user: ToolSpec, wanted: Schema, depth: int) -> Iterator[str]:
        """The inputs, and the results of other tools, that can be given for a parameter."""
        yield from (_text(f"inputs.{name}") for name in self._request.inputs if _is_name(name))
        for number, tool in enumerate(self._tools.values() if depth else ()):
            paths = [path for path, found in _results(tool) if _fits(found, wanted)]
            # What a write returns as a whole is a receipt, such as "sent", and no argument for anything.
            paths = [path for path in paths if path or tool.effect == "read"]
            if paths and tool is not user:
                yield f"call-{number}-{depth - 1} ({' | '.join(map(_text, paths))})"

    def read(self, reply: ModelReply) -> Proposal:
        if reply.text.strip() == "impossible()":
            return Proposal(kind="impossible", reason="the planner found no tool for this goal")
        try:
            if reply.cut:
                raise ValueError("it was cut off at the limit on tokens; write a shorter one")
            steps: dict[str, Any] = {}
            lines = [ast.parse(line.strip(), mode="eval").body for line in reply.text.strip().split("\n")]
            results = list(dict.fromkeys(self._expression(line, steps) for line in lines))
        except (ValueError, SyntaxError, TypeError, RecursionError) as error:
            return Proposal(kind="unreadable", body=reply.text, reason=f"The reply could not be read: {error}")
        output = results[0] if len(results) == 1 else f"[{', '.join(results)}]"
        return Proposal(kind="plan", body={"steps": list(steps.values()), "output": f"${{{output}}}"})

    def _expression(self, node: ast.expr, steps: dict[str, Any]) -> str:
        """`node` in the plan language. Its calls are added to `steps`, where equal ones are one step."""
        match node:
            case ast.Name(id="inputs"):
                return "inputs"
            case ast.Attribute(value=value, attr=field):
                return f"{self._expression(value, steps)}.{field}"
            case ast.Subscript(value=value, slice=ast.Constant(value=key)):
                return f"{self._expression(value, steps)}[{key!r}]"
            case ast.Call(func=ast.Name(id="len"), args=[value]):
                return f"len({self._expression(value, steps)})"
            case ast.Call(func=ast.Name(id=name), args=[]) if name in self._tools:
                if (key := ast.dump(node)) not in steps:
                    steps[key] = self._step(name, node, steps)
                return str(steps[key]["id"])
        raise ValueError(f"{ast.unparse(node)[:80]} is not a call of a function with named arguments")

    def _step(self, name: str, call: ast.Call, steps: dict[str, Any]) -> dict[str, Any]:
        tool, args = self._tools[name], {}
        written = {name: original for name, (original, _) in _parameters(tool).items()}
        for argument in call.keywords:
            computed = isinstance(argument.value, ast.Call | ast.Attribute | ast.Subscript)
            args[written.get(str(argument.arg), argument.arg)] = (
                f"${{{self._expression(argument.value, steps)}}}"
                if computed
                else _escaped(ast.literal_eval(argument.value))
            )
        step = {"id": f"{name}_{len(steps) + 1}", "tool": tool.name, "args": args}
        # The model wrote a program, so nothing that follows a write may overtake it, and a write overtakes nothing.
        reads = {tool.name for tool in self._tools.values() if tool.effect == "read"}
        earlier = [other["id"] for other in steps.values() if not {tool.name, other["tool"]} <= reads]
        return step | ({"depends_on": earlier} if earlier else {})


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escaped(key): _escaped(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_escaped(member) for member in value]
    return value.replace("${", "$${") if isinstance(value, str) else value


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _identifiers(
    named: Iterable[tuple[str, Any]], taken: Iterable[str] = (*RESERVED, *FUNCTIONS, "impossible")
) -> dict[str, Any]:
    """The values under distinct names that Python can read."""
    found: dict[str, Any] = {}
    for name, value in named:
        name = re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)
        while name in found or name in taken:
            name += "_"
        found[name] = value
    return found


def _parameters(tool: ToolSpec) -> dict[str, tuple[str, Schema]]:
    """Each parameter's own name and schema, by the name that the model writes."""
    properties = tool.parameters.get("properties", {}).items()
    return _identifiers(
        ((name, (name, _opened(schema, tool.parameters))) for name, schema in properties), keyword.kwlist
    )


def _signature(name: str, tool: ToolSpec) -> str:
    required = tool.parameters.get("required", ())
    parameters = ", ".join(
        f"{shown}: {shape(schema, tool.parameters)}{'' if written in required else ' = None'}"
        for shown, (written, schema) in _parameters(tool).items()
    )
    returns = shape(tool.returns, tool.returns) if tool.returns else "any"
    return f"{name}({parameters}) -> {returns}  # {' '.join(tool.description.split())[:300]}"


def _opened(schema: Any, root: Schema) -> Schema:
    """The schema behind a `$ref`, and the one that is not null in an optional."""
    if not isinstance(schema, dict):
        return {}
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    schema = options[0] if len(options) == 1 and isinstance(options[0], dict) else schema
    target = root.get("$defs", {}).get(str(schema.get("$ref")).rpartition("/")[2], schema)
    return target if isinstance(target, dict) else {}


def _results(tool: ToolSpec) -> Iterator[tuple[str, Schema]]:
    """What can be read from the tool's result: all of it, a field, or a field of its first item. Each has its path."""
    root = tool.returns or {}
    path, schema = "", _opened(root, root)
    yield path, schema
    if schema.get("type") == "array":
        path, schema = "[0]", _opened(schema.get("items"), root)
        yield path, schema
    for name, field in schema.get("properties", {}).items():
        yield path + (f".{name}" if _is_name(name) else f"[{name!r}]"), _opened(field, root)


def _fits(found: Schema, wanted: Schema) -> bool:
    """A result with no declared type fits anywhere."""
    kinds = found.get("type"), wanted.get("type")
    return None in kinds or kinds[0] == kinds[1] or kinds == ("integer", "number")


def _literal(schema: Schema, root: Schema, depth: int = 0) -> str:
    kind = schema.get("type")
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return " | ".join(_text(compact(choice) if isinstance(choice, str) else repr(choice)) for choice in choices)
    if kind == "array" and depth < DEEPEST:
        item = f"({_literal(_opened(schema.get('items'), root), root, depth + 1)})"
        return f'"[" ({item} (", " {item}){{0,19}})? "]"'
    if kind == "string" and schema.get("format") in ("email", "date"):
        return str(schema["format"])
    return str(kind) if kind in ("string", "integer", "number", "boolean", "object") else "scalar"


def _text(text: str) -> str:
    """A GBNF literal, whose escapes are JSON's."""
    return json.dumps(text, ensure_ascii=False)
