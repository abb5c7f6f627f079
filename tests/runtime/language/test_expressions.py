import copy
import pickle
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planray.contracts.values import pack, plain
from planray.runtime.language import meter
from planray.runtime.language.expressions import ExpressionError, MappingLookup, evaluate, holds
from planray.runtime.language.functions import FUNCTIONS, METHOD_NAMES
from planray.runtime.language.syntax import parse

DATA = {
    "item": {"id": 7, "items": [3, 1, 2], "_id": "x", "format": "pdf", "from": "a@b", "µs": 4, "none": None},
    "rows": [{"name": "b", "n": 2}, {"name": "a", "n": 5}],
    "price": Decimal("19.99"),
    "now": datetime(2026, 3, 1, 12, tzinfo=UTC),
    "find-user": {"id": 1},
    "订单": [1, 2],
    "sum": 10,
    "list": [1, 2],
    "huge": 10**40,
}


def run(source, **names):
    return evaluate(source, MappingLookup(DATA | names))


def refusal(source, **names):
    with pytest.raises(ExpressionError) as caught:
        run(source, **names)
    return caught.value


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("item.items", [3, 1, 2]),
        ("item.items[::-1][0] + 1", 3),
        ("[item._id, item.format, item.from, item.µs]", ["x", "pdf", "a@b", 4]),
        ("rows[0].items()", [["name", "b"], ["n", 2]]),
        ("steps['find-user'].id + len(订单)", 3),
        ("sum(list) + sum", 13),
        ("[true, false, null, None]", [True, False, None, None]),
        ("sorted(rows, key=lambda row: row.name)[0].n", 5),
        ("sorted(['bb', 'C', 'a'], key=str.lower, reverse=True)", ["C", "bb", "a"]),
        ("max(['bb', 'a'], key=len)", "bb"),
        ("[max(d, key=d.get) for d in [{'a': 1, 'b': 2}]]", ["b"]),
        ("min([], default=0)", 0),
        ("f'{订单!a} {item!a}'.isascii() and f'{\"ö\"!a}'", r"'\xf6'"),
        ("{r.name: r.n for r in rows if r.n > 2}", {"a": 5}),
        ("[[a, b] for a in range(2) for b in range(a + 1)]", [[0, 0], [1, 0], [1, 1]]),
        ("[[rows for rows in [1]], len(rows)]", [[1], 2]),
        ("[steps['sum'] for sum in [1]]", [10]),
        ("{x % 3 for x in [5, 4, 3, 2]}", [0, 1, 2]),
        ("', '.join(set(['b', 'c', 'a']) - {'c'})", "a, b"),
        ("{**rows[0], 'n': 0} | {'k': (1, *list)}", {"name": "b", "n": 0, "k": [1, 1, 2]}),
        ("dict(zip('ab', list), c=3)", {"a": 1, "b": 2, "c": 3}),
        ("sum([[1], [2, 3]], [])", [1, 2, 3]),
        ("next((r.name for r in rows if r.n > 9), null)", None),
        ("item.get('missing', 4) if item.none is None else 0", 4),
        ("price * 1.1", Decimal("21.989")),
        ("sum([price, 0.01])", Decimal("20.00")),
        ("[price == 19.99, price in [19.99], 0.1 < price]", [True, True, True]),
        ("price + huge", Decimal("10000000000000000000000000000000000000019.99")),
        ("round(price / 3, 2)", Decimal("6.66")),
        ("huge + 1", 10**40 + 1),
        ("f'{price:>8.1f}|{list}|{item._id!r}'", "    20.0|[1, 2]|'x'"),
        ("'%05d %s' % (7, 'a') + '%(n)s' % rows[0]", "00007 a2"),
        ("' A,b '.strip().lower().replace('a', 'c').split(',')", ["c", "b"]),
        ("(now - duration('36h')).date()", date(2026, 2, 28)),
        ("date('2026-03-05') - date(now)", timedelta(days=4)),
        ("now > datetime('2026-03-01T11:00') and now.year", 2026),
        ("(now + timedelta(days=1)).strftime('%d.%m')", "02.03"),
        ("from_json(to_json(rows))[1].name", "a"),
        ("1 <\n  2 <= 2", True),
    ],
)
def test_expression_gives_its_value(source, expected):
    assert pack(run(source)) == pack(expected)


def test_path_gives_the_object_itself():
    assert run("item.items") is DATA["item"]["items"]


def test_condition_may_be_bare_wrapped_or_a_truth_value():
    names = MappingLookup(DATA)
    results = [holds(condition, names) for condition in ("sum > 5", " ${sum > 50} ", "rows", True, False)]
    assert results == [True, False, True, True, False]


def test_error_of_a_step_is_asked_of_the_names():
    class Failed(MappingLookup):
        def error(self, step):
            return {"code": step}

    assert evaluate("[error(a).code, error(steps['b-c']).code, error('d').code]", Failed({})) == ["a", "b-c", "d"]
    assert parse("error(a) or sum(x for x in b)").steps == ("a", "b")


def test_names_may_evaluate_while_an_expression_is_under_way():
    class Lazy(MappingLookup):
        def value(self, name):
            return run("[x * 2 for x in list]")

    assert evaluate("[lazy[0] + x for x in [1, 2]]", Lazy({})) == [3, 4]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("rows[0].nme", "no key 'nme'; the keys are name, n"),
        ("rows.name", "[x.name for x in ...]"),
        ("rows[2]", "the length is 2"),
        ("item.none.id", "test for null first"),
        ("'a' + 1", "convert with str()"),
        ("price / 0", "division by zero"),
        ("nobody", "nothing is called 'nobody'"),
        ("lenn(rows)", "did you mean 'len'"),
        ("len(rows, 2)", "len() does not take these arguments"),
        ("rows.0", "x[0]"),
        ("'%(x)s' % rows[0]", "the keys are name, n"),
        ("a && b", "write and, or, not"),
        ("a = 1", "compare with =="),
        ("${a} > ${b}", "without ${}"),
        ("'${a}' == 'x'", "with no quotes"),
        ("'{}'.format(1)", "f-string"),
        ("sum is 10", "use =="),
        ("steps[item.id]", "takes an id in quotes"),
        ("{(1, 2): 3}", "tuple"),
        ("1 + " * 3000 + "1", "longer than 10,000"),
        ("-" * 5000 + "1", "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_error_says_the_cure(source, words):
    assert words in str(refusal(source))


def test_error_crosses_a_process_boundary():
    error = refusal("rows[2]")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize(
    "source",
    [
        "rows.__class__",
        "''.__class__.__mro__",
        "now.tzinfo",
        "price.real",
        "'a'.upper",
        "len",
        "__import__('os')",
        "getattr(rows, 'append')",
        "rows.append(1)",
        "item.pop('id')",
        "(lambda: 1)()",
        "[lambda: 1]",
        "sorted(rows, key=open)",
        "(x := 1)",
        "[0 for item['id'] in [1]]",
        "(x for x in rows).gi_frame",
        "f'{rows.__class__}'",
        "(-1) ** 0.5",
        "...",
    ],
)
def test_nothing_but_data_is_reachable(source):
    assert refusal(source).code in ("invalid_expression", "expression_failed")


NESTED = "[[[0] * 1000] * 1000] * 1000"
LONG = "('a' * 10**6)"
COLLIDING = "i * (2**61 - 1) for i in range(5000)"


@pytest.mark.parametrize(
    "source",
    [
        NESTED,
        f"str({NESTED})",
        f"to_json({NESTED})",
        f"f'{{{NESTED}}}'",
        f"'%s' % ({NESTED},)",
        f"{NESTED} == {NESTED}",
        f"{NESTED} in [{NESTED}]",
        f"sorted({NESTED})",
        f"max({NESTED})",
        f"[1].count({NESTED})",
        "{(((0,) * 1000,) * 1000,) * 1000}",
        f"[{LONG}] * 1000",
        f"{LONG}.join(['a'] * 1000)",
        f"{LONG}.replace('', {LONG})",
        f"{LONG}.strip('b' * 10**5 + 'a')",
        f"{LONG}.rfind('ab' + 'a' * 10**5)",
        f"{LONG}.split('a')",
        f"list({LONG})",
        "now.strftime('%1000Y' * 10**5)",
        "[f'" + "a" * 9000 + "{n}' for n in range(1000)]",
        "max([1 << 20000] + [price] * 1000)",
        "([1 << 20000] * 1000).count(price)",
        "'a' * 10**10",
        "[0] * 10**10",
        "'a'.ljust(10**8)",
        "'a'.zfill(10**10)",
        "f'{1:{10**9}}'",
        "format(1.0, '.999999999f')",
        "'%999999999d' % 1",
        "'%(a)s' * 1000 % {'a': 'b' * 10**5}",
        "9 ** 9 ** 9",
        "pow(huge, 10**6)",
        "1 << 10**10",
        "[x * x for x in [1 << 10**5] * 100]",
        "int(decimal('1e999999999'))",
        "decimal('1e999999999') + 1",
        "range(10**9)",
        "sum([[0] * 1000] * 1000, [])",
        "[sum(L * 30) for L in [range(1000)] for a in L]",
        "[0 for a in range(1000) for b in range(1000) for c in range(1000)]",
        f"{{{COLLIDING}}}",
        f"set({COLLIDING})",
    ],
    ids=lambda source: source[:50],
)
def test_costly_expression_is_refused(source, monkeypatch):
    monkeypatch.setattr(meter, "MAX_EXPRESSION_WORK", 100_000)
    assert refusal(source).code == "expression_too_costly"


def test_real_limit_refuses_nested_sharing_and_allows_a_hundred_thousand_rows():
    assert refusal(f"str({NESTED})").code == "expression_too_costly"
    rows = run("[{'id': n, 'twice': n * 2} for n in range(100000)]")
    assert run("sum(row.twice for row in rows if row.id >= 0)", rows=rows) == 99_999 * 100_000


def test_passing_large_data_on_costs_nothing(monkeypatch):
    monkeypatch.setattr(meter, "MAX_EXPRESSION_WORK", 100)
    big = [{"text": str(n) * 1000} for n in range(1000)]
    assert run("{'all': big} if big != [] and len(big) else null", big=big) == {"all": big}


ATOMS = ["item", "rows", "price", "now", "list", "huge", "0", "-3", "1.5", "'a%s'", "b'x'", "null", "true", "{1}", "()"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "<", "==", "in", "and"]


def compound(parts):
    arguments = st.lists(parts, max_size=3).map(", ".join)
    return st.one_of(
        st.builds("({} {} {})".format, parts, st.sampled_from(OPERATORS), parts),
        st.builds("{}({})".format, st.sampled_from(sorted(FUNCTIONS)), arguments),
        st.builds("({}).{}({})".format, parts, st.sampled_from(METHOD_NAMES), arguments),
        st.builds("({})[{}]".format, parts, parts),
        st.builds("[{} for x in {}]".format, parts, parts),
    )


@given(st.lists(st.recursive(st.sampled_from(ATOMS), compound, max_leaves=4), min_size=3, max_size=3))
def test_any_expression_gives_plain_data_or_an_expression_error_and_changes_nothing(sources):
    data = copy.deepcopy(DATA)
    for source in sources:
        try:
            result = evaluate(source, MappingLookup(data))
        except ExpressionError as error:
            assert len(str(error)) < 600
        else:
            assert repr(plain(result)) == repr(result)
    assert data == DATA
