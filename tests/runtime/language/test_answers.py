"""The Orchestrator checks signals and answers, so no schema and no value may make a check long."""

import pytest

from planray import PlanrayError
from planray.runtime.language import answers
from planray.runtime.language.answers import fitted
from planray.runtime.language.validator import validate

ITSELF = {"$ref": "#"}


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(answers, "MOST_WORK", 1000, raising=False)


@pytest.mark.parametrize(
    ("returns", "value"),
    [
        ({"items": {"minimum": 0}}, [1] * 2000),
        ({"uniqueItems": True}, [{"a": n} for n in range(100)]),
        ({"type": "array", "anyOf": [{"items": ITSELF}] * 3}, [[[[[[1]]]]]]),
    ],
)
def test_a_costly_check_is_a_refusal(returns, value):
    with pytest.raises(PlanrayError, match="too long to check"):
        fitted(returns, value, "invalid_signal")


def test_the_parts_of_which_the_schema_says_nothing_cost_nothing():
    returns = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}}
    assert fitted(returns, {"n": "1", "rest": [1] * 2000}, "invalid_signal") == {"n": 1, "rest": [1] * 2000}


def test_texts_are_cheap_to_tell_apart():
    texts = [str(n) for n in range(200)]
    assert fitted({"uniqueItems": True}, texts, "invalid_signal") == texts


def test_a_pattern_does_not_backtrack():
    assert fitted({"pattern": "(a+)+$"}, "baa", "invalid_signal") == "baa"
    with pytest.raises(PlanrayError, match="does not match"):
        fitted({"pattern": "(a+)+$"}, "a" * 100 + "!", "invalid_signal")


@pytest.mark.parametrize(
    "inner",
    [
        {"pattern": "(?=a)"},
        {"patternProperties": {"a": True}},
        {"$schema": "https://json-schema.org/draft/2020-12/schema"},
    ],
)
def test_a_schema_whose_work_cannot_be_bounded_is_refused_with_its_plan(inner):
    with pytest.raises(PlanrayError, match=r"returns\.items"):
        validate([{"id": "a", "wait_for": "go", "returns": {"items": inner}}], {})
