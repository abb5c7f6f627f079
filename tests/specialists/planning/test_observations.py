from planray.contracts.planning import Goal, Note, Observation, PlanRequest
from planray.contracts.results import Failure
from planray.specialists.planning.observations import MOST_RUNS, SHOWN, ObservationBuffer, relevant

REQUEST = PlanRequest(run="r", goal=Goal(objective="go"), tools=[], max_steps=9)
ERROR = Failure(code="raised", message="no")


def seen(step, run="r", **fields):
    return Observation(run=run, step=step, tool="t", attempt=1, seconds=0, **fields)


def test_a_flood_of_results_leaves_the_failure_the_note_and_the_latest():
    buffer = ObservationBuffer()
    buffer.add(seen("bad", error=ERROR))
    buffer.add(seen("odd", notes=[Note(text="stale")]))
    for n in range(1000):
        buffer.add(seen(f"s{n}"))
    steps = [each.step for each in buffer.for_planner("r", "", REQUEST)]
    assert steps == ["bad", "odd", *(f"s{n}" for n in range(1002 - SHOWN, 1000))]


def test_refutations_and_the_failures_at_hand_outrank_later_errors():
    first = [seen("a", notes=[Note(text="no", refutes="It is so")]), seen("b", error=ERROR)]
    assert relevant([*first, *(seen(f"s{n}", error=ERROR) for n in range(50))], {"b"})[:2] == first


def test_an_error_that_a_retry_got_past_is_left_out():
    assert relevant([seen("a", error=ERROR), seen("a")], ()) == [seen("a")]


def test_a_sub_plan_hears_only_of_its_own_steps():
    buffer = ObservationBuffer()
    for observation in (seen("sub.a"), seen("subject"), seen("sub.b", run="other")):
        buffer.add(observation)
    assert buffer.for_planner("r", "sub@2", REQUEST) == [seen("sub.a")]


def test_the_run_longest_unheard_of_is_forgotten():
    buffer = ObservationBuffer()
    for run in ["kept", "dropped", *map(str, range(MOST_RUNS - 2)), "kept", "new"]:
        buffer.add(seen("a", run=run))
    assert [len(buffer.for_planner(run, "", REQUEST)) for run in ("kept", "dropped")] == [1, 0]
