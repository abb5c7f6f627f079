"""What can be checked of every page without a provider, a cluster or a service."""

import ast
import json
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from decimal import Decimal

import opentelemetry.trace
import pytest
from typer.main import get_command

import planray
from planray.cli import application
from planray.config import load_settings
from planray.contracts import limits
from planray.evaluation.suite import SuiteFile
from planray.runtime.language.source import read
from support.manual import FENCE, PAGES, ROOT, examples, page
from support.probes import Scripted, echo, echoing
from support.servers import serving, token_of

every_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))


def prose(path):
    return FENCE.sub("", path.read_text("utf-8"))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


async def execute(block, **names):
    """The names that an example leaves behind."""
    names |= {"__name__": __name__, "planray": planray, "Decimal": Decimal}
    if pending := eval(compile(block, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
        await pending
    return names


@every_page
def test_links_lead_somewhere(path):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(path))):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@every_page
def test_commands_parse_and_name_files_that_exist(path):
    program = get_command(application())
    for block in examples(path.read_text("utf-8"), "sh", "console"):
        for line in re.findall(r"(?:^|\$ |-- |bin/|^\w+=.* )planray (.*)", block.replace("\\\n", " "), re.MULTILINE):
            words = shlex.split(re.split(r" [<>|&]", line)[0], comments=True)
            command = program
            while hasattr(command, "commands") and not words[0].startswith("-"):
                command = command.commands[words.pop(0)]
            assert [
                word
                for word in words
                if re.match("(examples|benchmarks)/", word) and not (ROOT / word.partition(":")[0]).exists()
            ] == []
            if "--help" not in words:
                command.make_context("planray", words)


@every_page
def test_settings_plans_and_code_can_be_read(path):
    text = path.read_text("utf-8")
    for block in examples(text, "toml"):
        load_settings(tomllib.loads(block))
    for block in examples(text, "yaml"):
        data = read(block).data
        model = SuiteFile if "tasks" in data else planray.Plan
        model.model_validate({"steps": data} if isinstance(data, list) else data)
    for block in examples(text, "json"):
        json.loads(block)
    for block in examples(text, "python", "py"):
        compile(block, path.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


async def test_the_goal_in_the_planning_page_reaches_the_planner():
    [block] = examples(page("planning"), "python")
    planner = Scripted({"steps": [echoing("days", "${inputs.min_days}")]})
    async with planray.Runtime([echo], planner=planner, in_process=True) as runtime:
        names = await execute(block, runtime=runtime)
        assert (await names["run"].result()).output == {"days": 5}
    assert planner.requests[0].goal == names["goal"]


async def test_the_client_in_the_server_page_approves_a_call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plan.yaml").write_text(json.dumps([echoing("limit", "${inputs.limit}", approval=True)]))
    [block] = examples(page("server"), "python")
    async with serving() as server:
        await execute(block.replace("http://127.0.0.1:8000", server.url), token=token_of("ann"))
        run = await server.client("ann").get("refunds")
        assert (await run.result()).output == {"limit": Decimal("99.50")}


@pytest.mark.parametrize("name", ["tools", "policy", "observability"])
async def test_the_tools_in_a_page_are_accepted(name):
    for block in examples(page(name), "python", "py"):
        names = await execute(block, tool=planray.tool, opentelemetry=opentelemetry)
        tools = [each for each in names.values() if isinstance(each, planray.Tool)]
        assert tools and all(each.spec.parameters["properties"] for each in tools)


def test_the_plan_in_python_runs_and_passes_the_tests_of_the_testing_page(tmp_path):
    def python(*words):
        return subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True).stdout

    for file, name in {"flows.py": "python-plans", "test_flows.py": "testing"}.items():
        (tmp_path / file).write_text("\n".join(examples(page(name), "python")))
    assert "for_each: ${late_orders}" in python("flows.py")
    assert "3 passed" in python("-m", "pytest", "-q", "test_flows.py")


def test_the_table_of_limits_has_each_limit():
    table = page("plans").partition("## Limits")[2]
    for name, limit in vars(limits).items():
        if name.startswith("MAX_"):
            stated = f"{limit // 2**20} MB" if name.endswith("_BYTES") else f"{limit:,}"
            assert re.search(rf"^\|.* {stated}[ ,]", table, re.MULTILINE), name


def test_the_reference_for_settings_and_commands_is_what_the_code_says():
    for path, text in runpy.run_path(ROOT / "docs" / "generate.py")["pages"]():
        assert path.read_text("utf-8") == text, f"{path.name} is stale: run `make reference`"
