from collections import Counter

import pytest

from planray import PlanrayError
from planray.evaluation.checks import against_expected
from planray.evaluation.suite import Task, load_suite, select
from planray.evaluation.summary import wilson


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tasks:\n  - id: a\n    goal: x\n    expct: 1", "line 4.*did you mean expect"),
        ("tasks: [{id: a, goal: x}]", "a cannot fail"),
        ("tasks: [{id: a, goal: x, expect: 1}, {id: A, goal: y, expect: 1}]", "two tasks have the id A"),
        ("tasks: [{id: ../a, goal: x, expect: 1}]", r"tasks\[0\].id"),
        ("tasks: [{id: a, goal: x, check: answer == 1}]", "there is no name answer"),
        ("tasks: [{id: a, goal: x, check: output ==}]", "the check of a"),
        ("name: a\nname: b", "line 2.*already given"),
        ("name: a", "no tasks"),
        ("- a", "a suite is a mapping"),
        ("hooks: absent.py", "does not exist"),
        ("options: {data: null}", "needs --option data=VALUE"),
    ],
)
async def test_a_faulty_suite_is_refused_with_the_cause(tmp_path, text, said):
    (tmp_path / "suite.yaml").write_text(text)
    with pytest.raises(PlanrayError, match=said):
        await load_suite(tmp_path / "suite.yaml")


async def test_a_suite_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "suite.yaml").write_bytes("\ufefftasks:\r\n  - {id: 1, goal: Zoë, expect: 007}\r\n".encode())
    assert (await load_suite(tmp_path / "suite.yaml")).tasks == [Task(id="1", goal="Zoë", expect="007")]


def test_a_sample_is_seeded_nested_and_spread_over_groups():
    tasks = [Task(id=f"t{n}", goal="x", group=str(n // 10)) for n in range(50)]
    small, large = select(tasks, limit=5), select(tasks, limit=12)
    assert small == select(tasks, limit=5) != select(tasks, limit=5, seed=1)
    assert all(task in large for task in small)
    assert sorted(Counter(task.group for task in large).values()) == [2, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("expected", "output", "passed"),
    [
        (40, "There are 40.", True),
        (40, {"count": 40.0}, True),
        (40, "140 or 40.5 or -40", False),
        (0, None, False),
        (1200.5, "$1,200.50", True),
        (["bolt", "washer"], "Washer and BOLT", True),
        ("bolt", "thunderbolt", False),
        (True, "Yes.", True),
        (False, True, False),
    ],
)
def test_an_expected_answer_is_found_in_words_and_in_data_alike(expected, output, passed):
    assert against_expected(expected, output).passed is passed


def test_the_interval_is_wilsons():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
