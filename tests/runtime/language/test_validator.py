import copy
import json
import subprocess
import sys
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field

from planray.contracts.errors import InvalidPlan
from planray.contracts.limits import MAX_NESTING, MAX_STEPS
from planray.contracts.plan import Plan, Step
from planray.contracts.tools import ToolSpec
from planray.runtime.language.arguments import converted
from planray.runtime.language.expressions import MappingLookup
from planray.runtime.language.graph import build, in_order
from planray.runtime.language.source import read
from planray.runtime.language.templates import render
from planray.runtime.language.validator import check_arguments, validate


class Address(BaseModel):
    model_config = ConfigDict(extra="forbid")
    zip: str


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str
    count: int = Field(1, ge=1)
    amount: Decimal | None = None
    day: date | None = None
    rush: bool = False
    size: Literal["small", "large"] = "small"
    tags: list[str] = []
    to: Address | None = None


ORDER = Order.model_json_schema()
CATALOG = {
    "t": ToolSpec(name="t"),
    "order": ToolSpec(name="order", parameters=ORDER),
    "order/undo": ToolSpec(name="order/undo", hidden=True),
}


def problems(plan, **options):
    try:
        validate(read(plan) if isinstance(plan, str) else plan, CATALOG, **options)
    except InvalidPlan as error:
        return error.problems
    return []


def test_wrong_argument_and_missing_dependency_are_reported_together_and_a_nested_reference_resolves():
    text = """
steps:
  - {id: first, tool: t}
  - id: second
    tool: order
    depends_on: [frist]
    args:
      name: a
      tgas: [x, "${first.tag}"]
"""
    assert [(p.code, p.line, p.path, p.suggestion) for p in problems(text)] == [
        ("missing_dependency", 6, "steps[1].depends_on[0]", "did you mean 'first'?"),
        ("unknown_argument", 9, "steps[1].args.tgas", "did you mean 'tags'?"),
    ]
    plan = validate(read(text.replace("frist", "first").replace("tgas", "tags")), CATALOG)
    assert render(plan.steps[1].args, MappingLookup({"first": {"tag": "y"}}))["tags"] == ["x", "y"]


def test_malformed_steps_hide_no_other_problem():
    text = (
        "- just text\n- {tool: t, timeout: soon}\n- {id: a, tool: nope, retry: {tries: 2}}\n- {id: b, output: '${c}'}"
    )
    assert {(p.line, p.code) for p in problems(text)} == {
        (1, "invalid_field"),
        (2, "missing_field"),
        (2, "invalid_field"),
        (3, "unknown_tool"),
        (3, "unknown_field"),
        (4, "unknown_reference"),
    }


@pytest.mark.parametrize(
    ("steps", "code", "words"),
    [
        ("{id: a, tool: t, depend_on: b}", "unknown_field", "did you mean 'depends_on'"),
        ("{id: a, tool: ordr}", "unknown_tool", "did you mean 'order'"),
        ("{id: a, tool: order/undo}", "unknown_tool", "no tool"),
        ("{id: a, tool: t, fallback: {tool: x}}", "unknown_tool", "fallback.tool"),
        ("{id: a, tool: t, undo: {tool: order}}", "missing_argument", "undo.args"),
        ("{id: a, task: x, tools: [t, x]}", "unknown_tool", "tools[1]"),
        ("{id: 1, tool: t}, {id: '1', tool: t}", "duplicate_id", "steps[0]"),
        ("{id: item, tool: t}", "reserved_id", "item_step"),
        ("{id: for, tool: t}", "reserved_id", "for_step"),
        ("{id: null, tool: t}", "missing_field", "`id`"),
        ("{id: 1.10, tool: t}", "invalid_id", "'1.10'"),
        ("{id: a}", "step_kind", "does nothing"),
        ("{id: a, tool: t, task: x}", "step_kind", "tool, task"),
        ("{id: a, tool: t, output: 1}", "misplaced_field", "block, value"),
        ("{id: a, output: 1, retry: {attempts: 2}}", "misplaced_field", "tool, task"),
        ("{id: a, task: x, undo: {tool: t}}", "misplaced_field", "`undo`"),
        ("{id: a, tool: t, interval: 5}", "misplaced_field", "`until`"),
        ("{id: a, steps: [{id: b, tool: t, checkpoint: true}]}", "misplaced_field", "top-level"),
        ("{id: a, steps: []}", "no_steps", "add a step"),
        ("{id: a, tool: t, after: b}", "invalid_field", "use depends_on"),
        ("{id: a, tool: t, when: [1]}", "invalid_field", "steps[0].when:"),
        ("{id: a, tool: t}, {id: b, tool: t, for_each: a}", "invalid_field", '"${a}"'),
        ("{id: a, output: '${b}'}, {id: b, tool: t, depends_on: c}, {id: c, ask: '${a}'}", "cycle", "a -> b -> c -> a"),
        ("{id: a, steps: [{id: b, output: '${a}'}]}", "cycle", "a -> a"),
        ("{id: a, steps: [{id: b, tool: t}]}, {id: c, output: '${b}'}", "out_of_scope", "block 'a'"),
        ("{id: a, steps: [{id: b, tool: t}], ensures: b}", "out_of_scope", "`output`"),
        ("{id: a, output: '${item}'}", "misplaced_name", "for_each"),
        ("{id: a, tool: t, for_each: '${item}'}", "misplaced_name", "for_each"),
        ("{id: a, tool: t, requires: output}", "misplaced_name", "ensures"),
        ("{id: a, goal: '${previous}'}", "misplaced_name", "until"),
        ("{id: a, output: '${inputs.n}'}", "unknown_input", "--input n="),
        ("{id: 1, tool: t}, {id: b, output: '${1}'}", "misread_id", 'steps["1"]'),
        ("{id: 1, tool: t}, {id: b, output: '${1.id}'}", "misread_id", 'steps["1"]'),
        ("{id: a, output: 'echo ${1}'}", "misread_id", "only a number"),
        ("{id: find-user, tool: t}, {id: b, output: '${len(find-user.id)}'}", "misread_id", 'steps["find-user"]'),
        ("{id: a, output: '${HOME}/x'}", "unknown_reference", "environment variables"),
        ("{id: a, output: '${HOME:-/}'}", "invalid_expression", "environment variables"),
        ("{id: a, tool: t, approval: yes}", "unknown_reference", "true or false"),
        ("{id: a, tool: t, approval: args.n > 1}", "unknown_reference", "only a policy rule"),
        ("{id: a, output: '${a'}", "invalid_expression", "not closed"),
        ("{id: a, task: x, returns: {type: text}}", "invalid_schema", "returns.type"),
        ("{id: a, task: x, returns: {name: string}}", "invalid_schema", "properties"),
        ("{id: a, task: x, returns: {$ref: other.json}}", "invalid_schema", "#/$defs"),
        ("{id: a, tool: order, args: {name: a, count: many}}", "invalid_argument", "a whole number"),
        ("{id: a, tool: order, args: {name: a, count: '0'}}", "invalid_argument", "minimum"),
        ("{id: a, tool: order, args: {name: a, size: smal}}", "invalid_argument", "did you mean 'small'"),
        ("{id: a, tool: order, args: {name: a, day: 2026-13-01}}", "invalid_argument", "not a date"),
        ("{id: a, tool: order, args: {name: a, to: {zip: '${now}', x: 1}}}", "unknown_argument", "args.to.x"),
        ("{id: a, tool: order, args: {name: Hello, world}}", "unknown_argument", "comma needs quotes"),
    ],
)
def test_fault_is_one_problem_with_its_line_and_cure(steps, code, words):
    [problem] = problems(f"# a plan\n[{steps}]")
    assert (problem.code, problem.line) == (code, 2)
    assert words in str(problem)


@pytest.mark.parametrize(
    "steps",
    [
        "{id: sum, tool: t}, {id: list, output: '${sum(sum)}'}, {id: date, output: '${list(list)}'}",
        "{id: 订单, tool: t}, {id: b, output: '${订单}', depends_on: 订单, on_failure: CONTINUE}",
        "{id: a-b, tool: t}, {id: c, output: '${steps[\"a-b\"]}'}",
        "{id: 1, tool: t}, {id: c, output: '${1 + 1.5}', depends_on: 1}",
        "{id: a, tool: t}, {id: z, tool: t}, {id: b, steps: [{id: a, tool: t, depends_on: z}], output: '${a}'}",
        "{id: a, for_each: [[1]], steps: [{id: b, for_each: '${item}', output: '${item + index}'}]}",
        "{id: a, tool: t, until: output or previous, args: {page: '${len(previous)}'}}",
        "{id: a, tool: t, undo: {tool: t, args: {id: '${output.id}'}}}",
        "{id: a, tool: t, args: , depends_on: }",
        "{id: a, output: null}",
        "{id: a, tool: order, args: {name: '${now}', count: '5', rush: yes, amount: 1.10, to: '${now}'}}",
    ],
)
def test_sound_plan_is_accepted(steps):
    assert problems(f"[{steps}]") == []


def test_inputs_come_from_defaults_and_from_the_caller():
    text = "inputs: {a: 1}\nsteps: [{id: s, output: '${inputs.a + inputs[\"b\"]}'}]"
    assert problems(text, inputs=["b"]) == []
    assert [p.code for p in problems(text)] == ["unknown_input"]


@pytest.mark.parametrize(
    ("specialists", "codes"), [(None, []), (["coder"], []), (["writer"], ["unknown_specialist"]), ([], ["no_model"])]
)
def test_task_needs_a_model_and_a_known_specialist(specialists, codes):
    found = problems([{"id": "a", "task": "x", "specialist": "coder"}], specialists=specialists)
    assert [p.code for p in found] == codes


def test_scalar_meant_as_text_keeps_its_source_text():
    text = "- {id: 007, description: 3.10, tool: order, args: {name: 3.10, tags: [1e3, true], to: {zip: 00479}}}"
    step = validate(read(text), CATALOG).steps[0]
    assert (step.id, step.description) == ("007", "3.10")
    assert step.args == {"name": "3.10", "tags": ["1e3", "true"], "to": {"zip": "00479"}}
    as_json = validate(read('[{"id": 1, "tool": "order", "args": {"name": 3.10}}]'), CATALOG)
    assert as_json.steps[0].args == {"name": "3.10"}


def test_python_plan_may_hold_decimals_dates_and_tuples_but_only_plain_data():
    args = {"name": "a", "amount": Decimal("1.10"), "day": date(2026, 1, 2), "tags": ("x",), "count": Decimal(2)}
    plan = validate(Plan(steps=[Step(id="a", tool="order", args=args)]), CATALOG)
    assert plan.data() == {"steps": [{"id": "a", "tool": "order", "args": args | {"tags": ["x"]}}]}
    assert problems(plan.model_dump()) == []
    [problem] = problems([{"id": "a", "output": {"x": object()}}])
    assert "plan.steps[0].output.x" in problem.message


def test_resolved_arguments_are_checked_and_converted_with_no_templates():
    assert [p.path for p in check_arguments(ORDER, {"name": "a", "count": "${x}"})] == ["count"]
    assert converted(ORDER, {"name": "5", "count": "5", "rush": "true"}) == {"name": "5", "count": 5, "rush": True}


@pytest.mark.parametrize("sloppy", [{"required": True}, {"type": "dict"}, {"properties": {"b": {"pattern": r"\p{L}"}}}])
def test_fault_in_a_tools_schema_is_not_blamed_on_the_plan(sloppy):
    assert check_arguments({"properties": {"a": sloppy}}, {"a": {"b": "x"}}) == []


def test_schema_that_refers_to_another_file_is_not_followed(tmp_path):
    (tmp_path / "other.json").write_text('{"type": "integer"}')
    schema = {"properties": {"a": {"$ref": (tmp_path / "other.json").as_uri()}}}
    assert check_arguments(schema, {"a": "text"}) == []


def test_plain_arguments_are_checked_without_importing_jsonschema():
    script = """
import sys
from planray.runtime.language.validator import ToolSpec, validate
schema = {"type": "object", "properties": {"n": {"type": "integer"}, "day": {"type": "string", "format": "date"}}}
validate([{"id": "a", "tool": "t", "args": {"n": 1, "day": "${now}"}}], {"t": ToolSpec(name="t", parameters=schema)})
print(sorted({"jsonschema", "ruamel.yaml"} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_limits_on_steps_and_nesting_are_exact():
    def nested(levels):
        return [{"id": "a", "steps": nested(levels - 1)} if levels else {"id": "a", "tool": "t"}]

    assert problems(nested(MAX_NESTING)) == problems(nested(2), max_steps=3) == []
    assert [p.code for p in problems(nested(MAX_NESTING + 1))] == ["too_deep"]
    assert [p.code for p in problems(nested(3), max_steps=3)] == ["too_many_steps"]
    assert [p.code for p in problems([{}] * (MAX_STEPS + 1))] == ["too_many_steps"]


def test_long_chain_needs_no_recursion():
    steps = [{"id": f"s{n}", "output": f"${{s{n + 1}}}"} for n in range(5000)]
    plan = validate(read(json.dumps([*steps, {"id": "s5000", "output": 1}])), CATALOG)
    assert build(plan.steps).vertices["s5000"].rank == 5001
    [cycle] = problems([*steps, {"id": "s5000", "output": "${s0}"}])
    assert cycle.code == "cycle"
    assert len(str(cycle)) < 300


def test_flood_of_problems_is_cut_short_and_says_so():
    found = problems([{"id": n, "tool": "nope"} for n in range(500)])
    assert (len(found), found[-1].code) == (101, "too_many_problems")


WORDS = st.sampled_from(["a", "b", "t", "order", "${a}", "${b.x}", "${item}", "${", "item", "", "name", "type"])
JUNK = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(-1, 3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(WORDS | st.just("tool") | st.just(1), inner, max_size=2)
    ),
    max_leaves=3,
)
MANGLED = st.dictionaries(st.sampled_from(list(Step.model_fields)), JUNK, max_size=2)


@given(MANGLED, MANGLED, st.dictionaries(st.sampled_from(list(Plan.model_fields)), JUNK, max_size=1))
def test_any_data_is_refused_with_problems_or_is_a_plan_that_can_be_built(first, second, top):
    steps = [{"id": "a", "tool": "t"} | first, {"id": "b", "steps": [{"id": "c", "task": "x"} | second]}]
    data = {"steps": steps} | top
    before = copy.deepcopy(data)
    try:
        plan = validate(data, CATALOG)
    except InvalidPlan as error:
        assert all(problem.message for problem in error.problems)
    else:
        assert len(in_order(build(plan.steps, plan.output))) == len(plan.steps)
        assert validate(plan, CATALOG) == plan
    assert data == before


@given(st.lists(st.sets(st.integers(0, 4), max_size=2), min_size=5, max_size=5))
def test_cycle_is_reported_exactly_when_there_is_one(needs):
    done = set()
    for _ in needs:
        done |= {n for n, need in enumerate(needs) if need <= done}
    found = problems([{"id": f"s{n}", "output": [f"${{s{m}}}" for m in need]} for n, need in enumerate(needs)])
    assert {p.code for p in found} == (set() if len(done) == len(needs) else {"cycle"})


LITERALS = st.sampled_from(["5", "0", "x", "yes", "2026-01-02", "small", 0, 1, 5.0, 1.5, True, None, ["a"], [1], {}])


# Pydantic's schema for a Decimal allows any text, so only the tool can refuse a wrong one.
@given(st.sampled_from(sorted(Order.model_fields.keys() - {"amount"})), LITERALS)
def test_literal_is_accepted_exactly_when_pydantic_would_convert_it(name, value):
    args = {"name": "a", name: value}
    try:
        converts = bool(Order(**args))
    except ValueError:
        converts = False
    assert (problems([{"id": "a", "tool": "order", "args": args}]) == []) == converts
