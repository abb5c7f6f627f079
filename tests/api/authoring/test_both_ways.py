"""Random plans, each written as data and in Python, do the same. So does the YAML that the Python one prints.

The data is written here by hand, with an id and a block for everything. Python is left to choose ids, to merge blocks
with their only step, to reach outer items and to escape text.
"""

import operator
from collections import Counter
from collections.abc import Callable
from itertools import count
from random import Random
from typing import NamedTuple

import pytest

import planray
from planray import ToolError, steps, testing, tool
from planray.runtime.language.source import read

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
COMPARISONS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
TEXTS = ["", "plain", "${inputs.n}", "$${x}", "$", "{", "}", "a: b", "'\"", "é\n", "\\", "no", "007", " #"]


@tool(effect="read")
async def add(a: int, b: int) -> dict[str, int]:
    return {"sum": a + b, "items": a}


@tool
async def odd(n: int) -> int:
    if n % 3 == 0:
        raise ToolError("a multiple of three")
    return n


@tool(effect="read")
async def size(text: str) -> int:
    return len(text)


class Both(NamedTuple):
    """A part of a plan: as a file has it, and as a function from the references in scope to a reference."""

    data: object
    python: Callable


class Generator:
    def __init__(self, seed):
        self.random = Random(seed)
        self.ids = (f"s{n}" for n in count())

    def number(self, scope, depth=2):
        kind = self.random.choice(["name", "name", "name", "literal", *["binary", "choose", "total"] * (depth > 0)])
        if kind == "name":
            return self.random.choice(scope[-4:] + scope)
        if kind == "literal":
            value = self.random.randint(-3, 9)
            return Both(f"({value})", lambda _: value)
        a, b = self.random.choice(scope), self.number(scope, depth - 1)
        if kind == "binary":
            sign = self.random.choice(list(OPERATORS))
            a, b = self.random.sample([a, b], 2)
            return Both(f"({a.data} {sign} {b.data})", lambda refs: OPERATORS[sign](a.python(refs), b.python(refs)))
        if kind == "total":
            source = f"sum([n + {a.data} for n in [1, {b.data}]])"
            return Both(
                source, lambda refs: steps.total(steps.select([1, b.python(refs)], lambda n: n + a.python(refs)))
            )
        test = self.test(scope)
        source = f"({a.data} if {test.data} else {b.data})"
        return Both(source, lambda refs: steps.choose(test.python(refs), a.python(refs), b.python(refs)))

    def test(self, scope):
        a, b, sign = self.random.choice(scope), self.number(scope, 0), self.random.choice(list(COMPARISONS))
        return Both(f"{a.data} {sign} {b.data}", lambda refs: COMPARISONS[sign](a.python(refs), b.python(refs)))

    def body(self, scope, depth):
        """Some steps, and an output."""
        scope, made = list(scope), {}
        for _ in range(self.random.choice([1, 1, 2, 3]) + (depth == 0)):
            id = next(self.ids)
            kinds = [self.call, self.call, self.text, self.value]
            kinds += [self.each, self.each, self.when, self.either, self.repeat, self.inner_plan] * (depth < 3)
            made[id], last = self.random.choice(kinds)(id, list(scope), depth + 1)
            scope.append(last)
        whole = self.random.random() < 0.7
        output = last if whole else self.number(scope)

        def python(refs):
            refs = dict(refs)
            for id, step in made.items():
                refs[id] = step.python(refs)
            return output.python(refs)

        return Both(
            {"steps": [{"id": id, **step.data} for id, step in made.items()], "output": template(output)}, python
        )

    def call(self, id, scope, depth):
        a, b, test = self.number(scope), self.number(scope), self.test(scope)
        kind = self.random.choice(["add", "fallback", "when", "continue"])
        if kind == "add":
            data, key = (
                {"tool": "add", "args": {"a": template(a), "b": template(b)}},
                self.random.choice(["sum", "items"]),
            )
            step = Both(data, lambda refs: add.step(a.python(refs), b=b.python(refs)))
            return step, Both(f"{id}.{key}", lambda refs: getattr(refs[id], key))
        fields = {
            "fallback": Both(
                {"fallback": {"tool": "size", "args": {"text": "$${"}}},
                lambda refs: {"fallback": lambda: size.step(text="${")},
            ),
            "when": Both({"when": test.data}, lambda refs: {"when": test.python(refs)}),
            "continue": Both({}, lambda refs: {}),
        }[kind]
        data = {"tool": "odd", "args": {"n": template(a)}, "on_failure": "continue", **fields.data}
        step = Both(data, lambda refs: odd.options(on_failure="continue", **fields.python(refs)).step(a.python(refs)))
        return step, named(id)

    def text(self, id, scope, depth):
        before, after, value = self.random.choice(TEXTS), self.random.choice(TEXTS), self.number(scope)
        data = {"tool": "size", "args": {"text": f"${{{spelt(before)} + str({value.data}) + {spelt(after)}}}"}}
        return Both(data, lambda refs: size.step(steps.text("{}{}{}", before, value.python(refs), after))), named(id)

    def value(self, id, scope, depth):
        value = self.number(scope)
        return Both({"output": template(value)}, lambda refs: steps.value(value.python(refs))), named(id)

    def each(self, id, scope, depth):
        items = [self.number(scope, 0) for _ in range(self.random.randint(0, 2))]
        item, index = next(self.ids), next(self.ids)
        body = self.body([*scope, named(index), named(item)], depth)
        names = [{"id": item, "output": "${item}"}, {"id": index, "output": "${index}"}]
        data = {**body.data, "for_each": [template(each) for each in items], "steps": names + body.data["steps"]}

        def python(refs):
            values = [each.python(refs) for each in items]
            return steps.each(values, lambda item_: body.python(refs | {item: item_, index: steps.index(item_)}))

        source = f"sum([n for n in {id} if n])"
        return Both(data, python), Both(source, lambda refs: steps.total(steps.select(refs[id], same, where=same)))

    def when(self, id, scope, depth):
        test, body = self.test(scope), self.body(scope, depth)
        step = Both(
            {**body.data, "when": test.data}, lambda refs: steps.when(test.python(refs), lambda: body.python(refs))
        )
        return step, named(id)

    def either(self, id, scope, depth):
        test, yes, no = self.test(scope), self.body(scope, depth), self.body(scope, depth)
        branches = [{"id": "yes", "when": test.data, **yes.data}, {"id": "no", "when": f"not {test.data}", **no.data}]
        data = {"steps": branches, "output": f"${{yes if {test.data} else no}}"}

        def python(refs):
            return steps.when(test.python(refs), lambda: yes.python(refs), otherwise=lambda: no.python(refs))

        return Both(data, python), named(id)

    def repeat(self, id, scope, depth):
        done = next(self.ids)
        body = self.body([*scope, named(done)], depth)
        inner = [{"id": done, "output": "${len(previous)}"}, *body.data["steps"]]

        def python(refs):
            return steps.repeat(
                lambda: body.python(refs | {done: steps.length(steps.previous())}),
                until=lambda _: steps.length(steps.previous()) == 1,
            )

        return Both({**body.data, "steps": inner, "until": "len(previous) == 1"}, python), named(id)

    def inner_plan(self, id, scope, depth):
        argument, parameter = self.number(scope), next(self.ids)
        body = self.body([Both(argument.data, lambda refs: refs[parameter])], depth)

        @planray.plan
        def inner(n):
            return body.python({parameter: n})

        return Both(body.data, lambda refs: inner(argument.python(refs))), named(id)


def same(value):
    return value


def named(id):
    return Both(id, lambda refs: refs[id])


def template(value):
    return f"${{{value.data}}}"


def spelt(text):
    """An expression for `text`. The language refuses a quoted "${…}", so it is split after each dollar sign."""
    return "'" + "".join(f"\\u{ord(character):04x}" for character in text).replace("\\u0024", "$' + '") + "'"


def outcome(plan):
    result = testing.run(plan, tools=[add, odd, size])
    return result.status, result.output, Counter(str((call.tool, call.args)) for call in result.calls)


@pytest.mark.parametrize("seed", range(25))
def test_a_random_plan_does_the_same_as_data_in_python_and_printed(seed):
    body = Generator(seed).body([Both("inputs.n", lambda refs: refs["n"])], 0)

    @planray.plan
    def random_plan(n: int = 2):
        return body.python({"n": n})

    built = random_plan(n=4)
    expected = outcome({"inputs": {"n": 4}, **body.data})
    assert outcome(built) == expected, built.yaml()
    assert outcome(read(built.yaml())) == expected
