"""What the Orchestrator keeps, and loads, follows the work that it has in hand."""

import gc
import weakref
from itertools import count

from planray.contracts.decisions import Cancel
from planray.contracts.protocol import HOST, Barrier
from planray.contracts.usage import Budget
from planray.contracts.values import Ref
from planray.runtime.journal.interface import InboxEntry
from support.core_harness import CoreHarness


def test_an_ended_run_is_not_kept_by_the_alarm_of_its_time_budget():
    harness = CoreHarness({"id": "pay", "tool": "pay"}, budget=Budget(time=3600))
    scope = weakref.ref(harness.run.state.scope)
    harness.call_all()
    harness.run = None
    gc.collect()
    assert (harness.core.runs, scope()) == ({}, None)


def test_a_run_that_is_cancelled_in_the_middle_of_its_output_is_not_kept():
    costly = "${len([i * i for i in range(200000)])}"
    harness = CoreHarness({"id": "a", "output": 1}, output=costly, stopwatch=map((0.001).__mul__, count()).__next__)
    harness.turn()
    harness.core.decide([InboxEntry(1, "r", Cancel(by="ada"))], 0)
    harness.core.handle(HOST, Barrier(token=1), 0)
    harness.turn()
    assert harness.result.status == "cancelled"
    scope, harness.run = weakref.ref(harness.run.state.scope), None
    gc.collect()
    assert (harness.core.runs, scope()) == ({}, None)


def test_a_report_loads_no_large_value():
    harness = CoreHarness({"id": "pages", "for_each": [1, 2], "tool": "pay"})
    pages = [Ref("not stored", 10**6), Ref("nor this", 10**6)]
    for index, page in enumerate(pages):
        harness.finish(harness.claim(f"pages[{index}]"), output=page)
    assert harness.result.output == {"pages": pages} == {"pages": harness.result.steps["pages"].output}
