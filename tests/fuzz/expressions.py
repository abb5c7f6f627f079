"""Expressions: any text gives a storable value or an ExpressionError, and the value is the one that Python gives."""

import copy
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

from fuzz import python
from planray.contracts.values import pack, plain
from planray.runtime.language.expressions import ExpressionError, MappingLookup, evaluate
from planray.runtime.language.functions import FUNCTIONS, METHOD_NAMES

# Python is not given these two, since arithmetic on them is documented to differ.
DATA = python.DATA | {"price": Decimal("19.99"), "now": datetime(2026, 3, 1, 12, tzinfo=UTC)}
SEEDS = [
    "item.items[::-1][0] + 1 if n > 2 else null",
    "sorted(rows, key=lambda row: row.name, reverse=true)[0].n",
    "{r.name: [r.n, *item.items] for r in rows if r.n > 2} | {**item}",
    "f'{s!r:>{n}} {n:05.1f} {price:,} {now:%Y}'",
    "'%s %5.2f' % (s, n) + ', '.join(set(s.split(',')) - {'a'})",
    "(date('2026-01-02') + duration('36h')).isoformat()",
    "[a * b for a, b in zip(range(n), (1, 2.5, huge))]",
    "from_json(to_json(item)).get('id', 0) is not null and error(n)",
]
ATOMS = [*DATA, "x", "item.items", "0", "1", "-3", "1.5", "1e308", "10**9", "null", "true", "{1}", "()", "[]", "{}"]
ATOMS += ["''", "'a%s'", "'%(id)c'", "b'x'", "'9'", "'>9'", "'nan'", "'1e9999999'", "'\\ud800'", "decimal('sNaN')"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "<", ">=", "==", "!=", "in", "and", "or"]
FORMS = ["(@)[@]", "(@)[@:@]", "[@ for x in @]", "{@: @ for x in @ if @}", "(@ for x, n in @)", "[@, *@]", "(@, @)"]
FORMS += ["{@, @}", "{@: @}", "-@", "~@", "(not @)", "(@ if @ else @)", "(@ < @ <= @)", "max(@, key=lambda x: @)"]
FORMS += ['f"{@}"', 'f"{@!a}"', 'f"{@!r:{@}}"', "sorted(@, key=len)", "dict(@, **@)", "(@).days"]
WORDS = [*"()[]{}.,:'\"\\#=!*\n µ", *ATOMS, *OPERATORS, *FUNCTIONS, *METHOD_NAMES, " for ", " if ", "lambda ", "steps"]


def piece(random, depth=2):
    """A random expression that is likely to parse."""
    if not depth or random.random() < 0.25:
        return random.choice(ATOMS)
    arguments = ", ".join("@" * random.choice([0, 1, 1, 1, 2, 2, 3]))
    calls = [f"{random.choice(list(FUNCTIONS))}({arguments})", f"(@).{random.choice(METHOD_NAMES)}({arguments})"]
    first, *rest = random.choice([*calls, f"(@ {random.choice(OPERATORS)} @)", random.choice(FORMS)]).split("@")
    return first + "".join(piece(random, depth - 1) + after for after in rest)


def check(text):
    data = copy.deepcopy(DATA)
    try:
        value = evaluate(text, MappingLookup(data))
    except ExpressionError:
        return
    assert data == DATA, "the expression changed its data"
    assert pack(plain(value)) == pack(value), "the result is not plain data"
    with suppress(python.NoAnswer):
        expected = python.evaluate(text)
        assert pack(value) == pack(plain(expected)) or repr(value) == repr(expected), f"{value!r}, not {expected!r}"
