from planray.contracts.settings.core import Settings
from planray.contracts.tools import Principal, ToolSpec
from planray.runtime.engine.preflight import preflight
from planray.runtime.language.source import read
from planray.runtime.language.validator import validate

CATALOG = {
    "find": ToolSpec(name="find", effect="read"),
    "mail": ToolSpec(name="mail"),
    "refund": ToolSpec(name="refund", risk="high", permissions=["refunds"]),
}


def report(text, permissions="*", **settings):
    plan = validate(read(text), CATALOG)
    return preflight(plan, CATALOG, Settings(**settings), Principal(permissions=permissions))


def listed(calls):
    return [(call.step, call.tool, call.certain) for call in calls]


def test_writes_include_items_fallbacks_undos_and_what_agents_may_call():
    found = report("""
- {id: orders, tool: find, fallback: {tool: mail}}
- {id: each, for_each: "${orders}", steps: [{id: pay, tool: refund, undo: {tool: mail}}]}
- {id: agent, task: x, tools: [find, mail]}
- {id: later, goal: x}
""")
    assert [(call.step, call.tool, call.use, call.per_item) for call in found.writes] == [
        ("orders", "mail", "fallback", False),
        ("each[*].pay", "refund", "call", True),
        ("each[*].pay", "mail", "undo", True),
        ("agent", "mail", "agent", False),
    ]
    assert (found.steps, found.sub_plans, found.open_ended) == (5, ["later"], ["each[*]", "agent", "later"])


def test_missing_permission_and_denying_rule_are_denials_not_writes():
    found = report("[{id: a, tool: refund}, {id: b, tool: mail}]", [], policy=[{"tool": "mail", "action": "deny"}])
    assert found.missing_permissions == ["refunds"]
    assert listed(found.denials) == [("a", "refund", True), ("b", "mail", True)]
    assert found.writes == found.approvals == []


def test_approvals_are_certain_or_possible():
    text = """
- {id: risky, tool: refund}
- {id: raised, risk: high, steps: [{id: a, tool: find}]}
- {id: gated, approval: true, steps: [{id: a, tool: mail, approval: false}]}
- {id: maybe, tool: mail, approval: risky > 1}
- {id: again, tool: mail, repeat: true}
"""
    expected = [
        ("risky", "refund", True),
        ("raised.a", "find", True),
        ("gated.a", "mail", True),
        ("maybe", "mail", False),
    ]
    assert listed(report(text).approvals) == expected
    policy = [{"tool": "refund", "when": "args.amount < 100", "action": "allow"}]
    assert listed(report(text, policy=policy).approvals)[0] == ("risky", "refund", False)


def test_an_undo_is_judged_by_its_own_tool_and_not_by_its_steps_safeguards():
    found = report("""
- {id: gated, tool: mail, approval: true, undo: {tool: mail}}
- {id: raised, tool: mail, risk: high, undo: {tool: mail}}
- {id: plain, tool: mail, undo: {tool: refund}}
""")
    assert [(call.step, call.use) for call in found.approvals] == [
        ("gated", "call"),
        ("raised", "call"),
        ("plain", "undo"),
    ]


def test_estimate_is_held_against_the_tighter_budget():
    text = """
budget: {tool_calls: 100, cost: 1, time: 20}
steps:
- {id: a, tool: find, for_each: [1, 2, 3], estimate: {cost: 0.5, time: 10}}
- {id: b, task: x, depends_on: a, estimate: {tokens: 500, time: 5}}
- {id: c, tool: find, estimate: {time: 12}}
"""
    found = report(text, budget={"tool_calls": 3})
    assert dict(found.estimate) == {"tool_calls": 4, "model_calls": 1, "tokens": 500, "cost": 1.5}
    assert (found.seconds, found.over_budget) == (15, ["tool_calls", "cost"])


def test_read_is_unused_only_if_nothing_sees_its_result():
    found = report("""
steps:
- {id: idle, tool: find}
- {id: shadowed, tool: find}
- {id: checked, tool: find, ensures: output}
- {id: context, tool: find}
- {id: inside, tool: find}
- {id: judged, tool: find}
- {id: agent, task: x, depends_on: context}
- id: block
  steps: [{id: shadowed, tool: find}, {id: spare, tool: find}]
  output: ${shadowed + inside}
success: judged
output: ${block}
""")
    assert sorted(found.unused_reads) == ["block.spare", "idle", "shadowed"]
    assert report("[{id: last, tool: find}]").unused_reads == []
