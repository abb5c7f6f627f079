import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planray.contracts.usage import Usage
from planray.specialists.models.messages import ModelReply
from planray.specialists.planning.parse_reply import StepStream, read_proposal
from support.model_requests import PLAN, STEP

TEXT = json.dumps(PLAN)


def read(reply, replanning=False, cut=False):
    text = reply if isinstance(reply, str) else json.dumps(reply)
    return read_proposal(ModelReply(text, [], cut, Usage(), 0), replanning)


def flat(id, tool="", args=None, **more):
    def pairs(fields):
        return [{"name": name, "value": value} for name, value in fields.items()]

    return {"id": id, "tool": tool, "args": pairs(args or {}), "more": pairs(more)}


FLAT = {
    "kind": "plan",
    "steps": [
        flat("late", "find", {"days": 5, "zip": "00479", "tags": ["a"], "where": "${{'n': [1, 2]}}", "note": ""}),
        flat("each", for_each="${late}", when="item.total > 0", output="${pay}"),
        flat("each.pay", "refund", {"order": "${item.id}"}, retry='{"attempts": 2}', fallback='${{"tool": "credit"}}'),
        flat("each.after", depends_on=["pay"]),
        flat("each.after.mail", "send", {"body": '{"a": "}]"}', "to": "${{'name': item.name}}"}),
        flat("note", task="Sum up ${each}", tools=[], returns='{"type": "string"}'),
        flat("total", output="${len(each)}"),
    ],
    "output": "${total}",
    "text": "",
    "more": [{"name": "assumptions", "value": ["The table is current"]}],
}
STEPS = [
    {
        "id": "late",
        "tool": "find",
        "args": {"days": 5, "zip": "00479", "tags": ["a"], "where": {"n": [1, 2]}, "note": ""},
    },
    {
        "id": "each",
        "for_each": "${late}",
        "when": "item.total > 0",
        "output": "${pay}",
        "steps": [
            {
                "id": "pay",
                "tool": "refund",
                "args": {"order": "${item.id}"},
                "retry": {"attempts": 2},
                "fallback": {"tool": "credit"},
            },
            {
                "id": "after",
                "depends_on": ["pay"],
                "steps": [
                    {"id": "mail", "tool": "send", "args": {"body": '{"a": "}]"}', "to": "${{'name': item.name}}"}}
                ],
            },
        ],
    },
    {"id": "note", "task": "Sum up ${each}", "tools": [], "returns": {"type": "string"}},
    {"id": "total", "output": "${len(each)}"},
]


def test_the_flat_form_reaches_blocks_conditions_and_objects():
    assert read(FLAT).body == {"steps": STEPS, "output": "${total}", "assumptions": ["The table is current"]}


@pytest.mark.parametrize(
    "reply",
    [
        TEXT,
        [STEP],
        f"```json\n{TEXT}\n```",
        f"Here is [my] plan:\r\n```\r\n{TEXT}\r\n```\r\nEnjoy.",
        f"Plan: {TEXT} Done.",
    ],
)
def test_a_plan_is_read_bare_fenced_or_among_words(reply):
    assert (read(reply).kind, read(reply).body) == ("plan", PLAN)


def test_a_fence_inside_an_argument_is_text():
    plan = {"steps": [STEP | {"args": {"city": "```json\n[1]\n```"}}]}
    assert read(f"```json\n{json.dumps(plan, indent=1)}\n```").body == plan


def test_no_part_of_a_reply_that_was_cut_short_passes_for_a_plan():
    text = json.dumps({"steps": STEPS}, indent=1)
    assert {read(text[:end]).kind for end in range(len(text))} == {"unreadable"}
    assert "cut off" in read(TEXT, cut=True).reason


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("I would check the weather.", "not complete, valid JSON"),
        ("42", "expected a JSON object"),
        ({"plan": PLAN}, "expected a list in `steps`"),
        ({"kind": "carry_on"}, "`kind` cannot be 'carry_on'"),
        ({"kind": "question"}, "needs `text`"),
        ([{"id": "a", "tool": "t", "args": ["Oslo"]}], "expected pairs"),
        ([flat("a", "t", retry="twice")], "`retry` must hold an object"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_an_unreadable_reply_says_why(reply, why):
    assert read(reply).kind == "unreadable" and why in read(reply).reason


def test_verdicts_and_patches():
    empty = {"steps": [], "output": "", "more": []}
    assert read(empty | {"kind": "carry_on", "text": ""}, replanning=True).kind == "carry_on"
    assert read(empty | {"kind": "impossible", "text": "No mail tool"}).reason == "No mail tool"
    question = empty | {"kind": "question", "text": "Which?", "more": [{"name": "choices", "value": ["a", "b"]}]}
    assert read(question).body == {"text": "Which?", "choices": ["a", "b"]}
    patch = empty | {"kind": "patch", "text": "Done", "more": [{"name": "drop", "value": ["a"]}]}
    assert read(patch, replanning=True).body == {"steps": [], "drop": ["a"], "reason": "Done"}
    assert read({"kind": "patch", "steps": [STEP]}).kind == "plan"


@pytest.mark.parametrize("reply", [FLAT, {"assumptions": ["steps"], "output": [{"id": "no"}], "steps": STEPS}, STEPS])
@given(size=st.integers(1, 80))
def test_streamed_steps_are_the_plans_however_the_text_is_split(reply, size):
    text, steps = f"```json\n{json.dumps(reply)}\n```", []
    stream = StepStream(steps.append)
    for start in range(0, len(text), size):
        stream.feed(text[start : start + size])
    assert steps == STEPS


def test_a_call_is_passed_on_at_its_closing_brace():
    steps = []
    stream = StepStream(steps.append)
    stream.feed('{"steps": [' + json.dumps(STEP)[:-1])
    assert steps == []
    stream.feed("}")
    assert steps == [STEP]


def test_a_step_with_a_raw_newline_or_a_brace_in_its_text_is_passed_on():
    steps = []
    StepStream(steps.append).feed('Here: {"steps": [{"id": "a", "task": "one}]\ntwo"}, {"id": "b", "task": "}"}')
    assert steps == [{"id": "a", "task": "one}]\ntwo"}, {"id": "b", "task": "}"}]


def test_a_malformed_step_is_not_passed_on():
    steps = []
    StepStream(steps.append).feed('{"steps": [{"id": "a", "tool": "t", "args": {"x": [1}}')
    assert steps == []


def test_streaming_stops_at_a_huge_block_but_not_in_a_long_plan():
    many = [{"id": f"s{n}", "tool": "t", "args": {"n": n}} for n in range(2000)]
    for plan, streamed in ((many, many), ([STEP, {"id": "block", "steps": many}], [STEP])):
        steps = []
        StepStream(steps.append).feed(json.dumps({"steps": plan}))
        assert steps == streamed
        assert read({"steps": plan}).body["steps"] == plan


NAMES = st.sampled_from(["kind", "steps", "id", "args", "more", "name", "value", "text", "drop", "output", "retry"])
DATA = st.recursive(
    st.sampled_from([None, 1, "a", "a.b", "plan", "patch", "question", "${[}"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
)


@given(DATA, st.booleans())
def test_any_json_gives_a_proposal_and_never_an_exception(data, replanning):
    StepStream(lambda step: None).feed(json.dumps(data))
    proposal = read(json.dumps(data), replanning)
    assert proposal.kind != "unreadable" or proposal.reason
