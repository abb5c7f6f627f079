"""What the Orchestrator keeps, and loads, follows the work that it has in hand."""

import gc
import weakref

from planray.contracts.usage import Budget
from planray.contracts.values import Ref
from support.core_harness import CoreHarness


def test_an_ended_run_is_not_kept_by_the_alarm_of_its_time_budget():
    harness = CoreHarness({"id": "pay", "tool": "pay"}, budget=Budget(time=3600))
    scope = weakref.ref(harness.run.state.scope)
    harness.call_all()
    harness.run = None
    gc.collect()
    assert (harness.core.runs, scope()) == ({}, None)


def test_a_report_loads_no_large_value():
    harness = CoreHarness({"id": "pages", "for_each": [1, 2], "tool": "pay"})
    pages = [Ref("not stored", 10**6), Ref("nor this", 10**6)]
    for index, page in enumerate(pages):
        harness.finish(harness.claim(f"pages[{index}]"), output=page)
    assert harness.result.output == {"pages": pages} == {"pages": harness.result.steps["pages"].output}
