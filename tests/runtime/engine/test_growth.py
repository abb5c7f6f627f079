"""Ten times the writes take ten times the work. Work is counted in function calls, which no load can change."""

import cProfile
import pstats

import pytest

from planray.contracts.decisions import Resume, Rollback
from planray.contracts.tools import ToolSpec
from support.core_harness import CoreHarness

CATALOG = {"pay": ToolSpec(name="pay"), "refund": ToolSpec(name="refund")}
HOLD = {"id": "hold", "ask": "Done?"}
UNDO = {"undo": {"tool": "refund"}}


def items(id, n, **fields):
    return {"id": id, "tool": "pay", "for_each": ["x"] * n, "on_failure": "continue", **fields}


def started(*steps, outcomes=None):
    harness = CoreHarness(*steps, HOLD, catalog=CATALOG, validate=False)
    harness.call_all(outcomes)
    return harness


def new_equal_writes(n):
    harness = started()
    harness.amend(items("a", n), HOLD)
    assert len(harness.call_all()) == n


def restated_writes(n):
    harness = started(items("a", n))
    harness.amend(items("b", 2 * n), HOLD)
    assert len(harness.call_all()) == n


def writes_after_refused_ones(n):
    harness = started(items("a", n), outcomes={f"a[{i}]": "refused" for i in range(n)})
    harness.amend(items("b", n), HOLD)
    assert len(harness.call_all()) == n


def equal_steps_run_again(n):
    steps = [{"id": f"s{i}", "tool": "pay", "on_failure": "continue"} for i in range(2 * n)]
    harness = started(*steps, outcomes={f"s{i}": "refused" for i in range(n)})
    harness.decide(Rollback(by="ada"))
    harness.decide(Resume(by="ada"))
    assert len(harness.call_all()) == n


def failing_undos(n):
    harness = started(items("a", n, **UNDO), items("b", n, depends_on=["a"], **UNDO))
    harness.decide(Rollback(by="ada"))
    assert len(harness.call_all({f"b[{i}]/undo": "refused" for i in range(n)})) == n
    assert len(harness.run.state.not_undone) == 2 * n


def failing_undos_after_a_chain(n):
    chain = [{"id": f"s{i}", "output": i, "depends_on": [f"s{i - 1}"] if i else []} for i in range(n)]
    harness = started(*chain, items("b", n, depends_on=[f"s{n - 1}"], **UNDO))
    harness.decide(Rollback(by="ada"))
    assert len(harness.call_all({f"b[{i}]/undo": "refused" for i in range(n)})) == n


CASES = [new_equal_writes, restated_writes, writes_after_refused_ones, equal_steps_run_again]
CASES += [failing_undos, failing_undos_after_a_chain]


def work(case, n):
    with cProfile.Profile() as profile:
        case(n)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("case", CASES)
def test_work_grows_with_the_writes_and_not_with_their_square(case):
    case(2)
    assert work(case, 200) < 10.5 * work(case, 20)
