import pytest
from hypothesis import given
from hypothesis import strategies as st

from planray.contracts.errors import InvalidPlan
from planray.contracts.plan import Change, Plan
from planray.runtime.language.diff import diff, patched, shape


def plan_of(*steps, **fields):
    return Plan.model_validate({"steps": list(steps), **fields})


def tool(id, **fields):
    return {"id": id, "tool": "t", **fields}


def test_patch_replaces_in_place_adds_at_the_end_and_keeps_the_rest():
    old = plan_of(tool("a", args={"x": 1}), tool("b"), output="${b}", constraints=["cheap"])
    assert patched(old, {"steps": [tool("c"), tool("a")]}) == {
        "steps": [tool("a"), tool("b"), tool("c")],
        "output": "${b}",
        "constraints": ["cheap"],
    }


def test_dropped_step_leaves_depends_on_except_where_its_id_is_shadowed():
    shadowed = {"id": "d", "steps": [tool("a"), tool("x", depends_on=["a"])]}
    old = plan_of(
        tool("a"), tool("b", depends_on=["a", "c"]), {"id": "c", "steps": [tool("x", depends_on="a")]}, shadowed
    )
    assert patched(old, {"drop": "a"})["steps"] == [
        tool("b", depends_on=["c"]),
        {"id": "c", "steps": [tool("x", depends_on=[])]},
        shadowed,
    ]


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ({"drop": ["fetc"]}, "did you mean 'fetch'"),
        ({"step": []}, "did you mean 'steps'"),
        ({"budget": {}}, "no field 'budget'"),
        ({"steps": [{"tool": "t"}]}, "`id` is missing"),
        ({"steps": [tool(1), tool("1")]}, "given twice"),
        ("text", "expected a mapping"),
    ],
)
def test_bad_patch_is_refused(patch, words):
    with pytest.raises(InvalidPlan, match=words):
        patched(plan_of(tool("fetch")), patch)


def test_diff_has_whole_steps_changed_fields_and_plan_fields():
    old = plan_of(tool("a"), tool("b", args={"x": 1}, retry={"attempts": 3}))
    new = plan_of(tool("c"), tool("b", args={"x": True}, retry={}, after="success"), output="${c}")
    assert diff(old, new) == [
        Change(action="dropped", step="a", before=tool("a")),
        Change(action="added", step="c", after=tool("c")),
        Change(action="changed", step="b", field="args", before={"x": 1}, after={"x": True}),
        Change(action="changed", field="output", after="${c}"),
    ]


FIELDS = st.fixed_dictionaries(
    {}, optional={"args": st.dictionaries(st.sampled_from("xy"), st.integers(0, 2)), "timeout": st.integers(1, 2)}
)
PLANS = st.dictionaries(st.sampled_from("abcd"), FIELDS).map(
    lambda steps: plan_of(*(tool(id, **fields) for id, fields in steps.items()))
)


def by_id(plan):
    return {step.id: step.model_dump() for step in plan.steps}


@given(PLANS, PLANS)
def test_diff_is_enough_to_rebuild_the_new_plan(old, new):
    steps = {step.id: step.data() for step in old.steps}
    for change in diff(old, new):
        if change.action == "dropped":
            del steps[change.step]
        else:
            steps[change.step] = steps[change.step] | {change.field: change.after} if change.field else change.after
    assert by_id(plan_of(*steps.values())) == by_id(new)


@given(PLANS, PLANS)
def test_patch_of_what_differs_leaves_no_difference(old, new):
    changes = diff(old, new)
    patch = {
        "steps": [step.data() for step in new.steps if step.id in {change.step for change in changes}],
        "drop": [change.step for change in changes if change.action == "dropped"],
    }
    assert diff(Plan.model_validate(patched(old, patch)), new) == []


def pipeline(names, order=range(4), limit=1, source=0, description=None):
    a, b, c, d = names
    inner = [tool(a, args={"x": f"see ${{item}} and ${{steps['{b}'].id}}"})]
    steps = [
        tool(a, args={"limit": limit}, description=description),
        tool(b, depends_on=[a]),
        {"id": c, "for_each": f"${{{names[source]}.rows}}", "steps": inner, "output": f"${{{a}}}"},
        tool(d, when=f"len({c}) > 0 and not error({b})"),
    ]
    return plan_of(*(steps[at] for at in order), output=f"${{{d}}}", objective=description)


@given(st.permutations(["a", "b", "rows", "len"]), st.permutations(range(4)))
def test_shape_ignores_ids_order_and_descriptions(names, order):
    assert shape(pipeline(names, order, description="reworded")) == shape(pipeline("wxyz"))


def test_shape_sees_arguments_and_wiring():
    assert len({shape(pipeline("abcd", **change)) for change in ({}, {"limit": 2}, {"source": 1})}) == 3
