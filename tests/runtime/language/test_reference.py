import json
import re
from pathlib import Path

from planray.contracts.plan import Plan, Step
from planray.contracts.tools import ToolSpec
from planray.runtime.language.expressions import MappingLookup, evaluate
from planray.runtime.language.functions import FUNCTIONS, METHOD_NAMES
from planray.runtime.language.source import read
from planray.runtime.language.validator import validate

PAGE = (Path(__file__).parents[3] / "docs" / "plans.md").read_text("utf-8")


def test_reference_names_every_field_function_and_method():
    names = [*Plan.model_fields, *Step.model_fields, *FUNCTIONS, *METHOD_NAMES]
    assert [name for name in names if f"`{name}`" not in PAGE] == []


def test_example_plan_is_valid():
    catalog = {name: ToolSpec(name=name) for name in ("find_late_orders", "refund", "send_email")}
    plan = validate(read(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1]), catalog)
    assert [step.kind for step in plan.steps] == ["tool", "block"]


def test_example_expressions_give_the_results_shown():
    table = PAGE.split("| Expression | Result |")[1].split("\n\n")[0]
    rows = re.findall(r"^\| `(.*?)` \| `(.*?)` \|", table, re.MULTILINE)
    assert rows
    assert [evaluate(source, MappingLookup({})) for source, _ in rows] == [json.loads(result) for _, result in rows]
