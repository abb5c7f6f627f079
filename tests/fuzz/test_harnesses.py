import importlib
from random import Random

import pytest

from fuzz import expressions, plans, templates
from fuzz.mutation import TARGETS, WORK, mutate
from planray.runtime.language import meter
from planray.runtime.language.source import Source


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TARGETS)
def test_changed_seeds_are_read_as_the_reference_reads_them_or_refused(name, monkeypatch):
    monkeypatch.setattr(meter, "MAX_EXPRESSION_WORK", WORK)
    target, random = importlib.import_module(f"fuzz.{name}"), Random(0)
    for _ in range(300):
        text = random.choice(target.SEEDS)
        for _ in range(3):
            target.check(text := mutate(target, text, random))


@pytest.mark.parametrize(
    ("target", "function", "wrong", "text"),
    [
        (plans, "read", lambda text: Source({"a": 1}, text), '"<<": {a: 1}'),
        (plans, "read", lambda text: Source(["1"], text), "- 1"),
        (expressions, "evaluate", lambda text, names: "'ö'", "f\"{'ö'!a}\""),
        (expressions, "evaluate", lambda text, names: 2, "4 / 2"),
        (templates, "render", lambda text, names: text.replace("$${", "${") if type(text) is str else text, "a${n}"),
    ],
)
def test_harness_notices_a_wrong_value(target, function, wrong, text, monkeypatch):
    target.check(text)
    monkeypatch.setattr(target, function, wrong)
    with pytest.raises(AssertionError, match=", not "):
        target.check(text)
