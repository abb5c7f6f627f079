import ast
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import planray
from support.probes import TOOLS, echoing

READER = """
import asyncio, sys, planray

async def main():
    async with planray.Home() as home:
        [summary] = await home.runs()
        print((await (await home.get(summary.run)).result()).status)

asyncio.run(main())
heavy = ("ray", "pydantic_ai", "jsonschema", "planray.specialists", "planray.actors")
print([name for name in heavy if name in sys.modules])
"""


def test_reading_a_home_imports_nothing_heavy():
    planray.run([echoing("a", 1)], tools=TOOLS, in_process=True)
    assert subprocess.check_output([sys.executable, "-c", READER], text=True) == "succeeded\n[]\n"


def test_type_checkers_see_exactly_the_names_that_load():
    tree = ast.parse(Path(planray.__file__).read_text())
    declared = {
        name.asname: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for name in node.names
        if name.asname
    }
    assert sorted(declared) == planray.__all__
    for name, module in declared.items():
        assert getattr(planray, name) is getattr(sys.modules[module], name)


def test_the_version_is_the_distributions():
    assert planray.__version__ == version("planray")


def test_the_manuals_examples_run(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    script = tmp_path / "examples.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert "run_created" in subprocess.check_output([sys.executable, script], text=True)
