"""The tracker reads events without the core, so it is held to the core's own fold over the simulator's journals."""

import pytest
from simulation.world import Simulation

from planray.contracts.records import decode
from planray.contracts.settings.core import Settings
from planray.contracts.values import unpack
from planray.observability.counters import Counters
from planray.observability.logs import Logs
from planray.observability.open_spans import RunTracker
from planray.observability.spans import Spans
from planray.runtime.state.fold import replay

SEEDS = range(40)


@pytest.fixture(scope="module")
def histories():
    journals = [Simulation(seed).run().journal for seed in SEEDS]
    return [(run, journal.batches(run), journal.value) for journal in journals for run in journal.rows]


def followed(run, batches, listener):
    tracker = RunTracker(run)
    for batch in batches:
        tracker.extend(unpack(batch), listener)
    return tracker


def test_what_is_open_is_what_the_core_says_is_open(histories, capsys):
    for run, batches, load in histories:
        for cut in (len(batches) // 2 + 1, len(batches)):
            state = replay(run, [event for batch in batches[:cut] for event in decode(batch)], load)
            tracker = followed(run, batches[:cut], Logs("debug"))
            assert tracker.waits.keys() == state.waits.keys()
            assert tracker.unknown == {node.key for node in state.unknown()}
            assert tracker.attempts.keys() == {
                key for key, node in state.nodes.items() if node.call and node.call.current_attempt
            }
            assert (tracker.uid, len(capsys.readouterr().err.splitlines())) == (state.uid, state.event_count)


def test_all_that_the_budget_was_charged_is_counted(histories):
    for run, batches, load in histories:
        counters = Counters(Settings(), {})
        tracker = followed(run, batches, counters)
        if tracker.forked_from or tracker.attempts:
            continue
        usage = replay(run, [event for batch in batches for event in decode(batch)], load).account.usage()
        totals = {family.name: sum(sample.value for sample in family.samples) for family in counters.families()}
        assert totals["planray_model_tokens"] == usage.tokens
        assert totals["planray_attempts"] >= usage.tool_calls


def test_the_spans_of_a_run_that_has_ended_are_one_tree(histories):
    trees = 0
    for run, batches, _ in histories:
        spans = Spans(content=True)
        tracker = followed(run, batches, spans)
        if tracker.over and not tracker.forked_from:
            ids = {span.context.span_id for span in spans.ended}
            orphans = [span.name for span in spans.ended if not span.parent or span.parent.span_id not in ids]
            assert orphans == ["run"] and len(ids) == len(spans.ended)
            trees += 1
    assert trees >= len(SEEDS)
