import json
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planray.runtime.language.expressions import ExpressionError, MappingLookup
from planray.runtime.language.templates import render

TEXT = st.text(alphabet="${}a'\"\\ é\n")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("${n}", 5),
        ("${ n }!", "5!"),
        ("${n}${n}", "55"),
        ("${[true, null]} ${true} ${null}", "[true, null] true null"),
        ("${price} on ${day}", "1.50 on 2026-01-02"),
        ("${ {'a': '}'} }", {"a": "}"}),
        ("$5 {n} $n $${n} ${n}", "$5 {n} $n ${n} 5"),
        ({"k${n}": [{"deep": "${n + 1}"}, 2]}, {"k5": [{"deep": 6}, 2]}),
    ],
)
def test_template_is_filled_in(template, expected):
    assert render(template, MappingLookup({"n": 5, "price": Decimal("1.50"), "day": date(2026, 1, 2)})) == expected


def test_unclosed_template_says_how_to_escape_it():
    with pytest.raises(ExpressionError, match=r"write \$\$\{"):
        render("cost: ${n", MappingLookup({"n": 1}))


def test_naming_a_large_value_very_many_times_is_refused():
    with pytest.raises(ExpressionError, match="operations"):
        render(["${big}"] * 1000, MappingLookup({"big": "x" * 10**6}))


@given(JSON)
def test_whole_template_gives_the_same_object(value):
    assert render({"a": ["${x}"]}, MappingLookup({"x": value}))["a"][0] is value


@given(JSON)
def test_value_in_text_goes_in_as_text_or_json_and_is_not_scanned_again(value):
    written = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    assert render("<${x}>", MappingLookup({"x": value})) == f"<{written}>"


@given(TEXT)
def test_escaped_text_comes_back_as_it_was(text):
    assert render(text.replace("${", "$${"), MappingLookup({})) == text


@given(TEXT)
def test_any_string_can_be_a_literal_inside_a_template(text):
    assert render(f"${{{'<' + text!r}}}", MappingLookup({})) == f"<{text}"
