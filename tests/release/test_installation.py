"""Planray as a user installs it. `make test-wheel` makes the environment, and names it in INSTALLED."""

import json
import os
import shlex
import subprocess
from importlib.metadata import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.wheel

ROOT = Path(__file__).parents[2]
FOLDERS = ["api", "actors", "contracts", "observability", "runtime", "specialists"]

TOOLS = '''
import os

import contracts
import runtime
from planray import tool


@tool(effect="read")
def price(net: int) -> dict:
    """Add the tax."""
    return {"gross": net + contracts.TAX, "currency": runtime.CURRENCY, "process": os.getpid()}
'''

IMPORT_ALL = """
import importlib, pkgutil, planray
for module in pkgutil.walk_packages(planray.__path__, "planray."):
    try:
        module.name.endswith("__main__") or importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        print(error.name)
"""


@pytest.fixture
def venv():
    return Path(os.environ["INSTALLED"])


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "contracts.py").write_text("TAX = 20")
    (folder / "runtime.py").write_text("CURRENCY = 'EUR'")
    (folder / "tools.py").write_text(TOOLS)
    (folder / "plan.yaml").write_text("- {id: total, tool: price, args: {net: 100}}")
    monkeypatch.chdir(folder)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return folder


@pytest.mark.ray
@pytest.mark.parametrize("program", ["planray", "python -m planray"])
def test_a_plan_runs_on_ray_beside_the_users_own_runtime_and_contracts(venv, project, program):
    name, *words = f"{program} run plan.yaml --tools tools.py --json".split()
    with subprocess.Popen([venv / "bin" / name, *words], stdout=subprocess.PIPE) as command:
        total = json.load(command.stdout)["output"]["total"]
    assert command.returncode == 0
    assert total.pop("process") != command.pid
    assert total == {"gross": 120, "currency": "EUR"}


def test_every_source_file_is_installed_and_all_under_one_name(venv):
    [record] = venv.glob("lib/*/site-packages/planray-*.dist-info/RECORD")
    paths = [line.split(",")[0] for line in record.read_text().splitlines()]
    installed = {path for path in paths if not path.startswith(("../", record.parent.name)) and ".pyc" not in path}
    tracked = subprocess.check_output(["git", "ls-files", *FOLDERS], cwd=ROOT, text=True).split()
    assert installed == {f"planray/{path.removeprefix('api/')}" for path in tracked}


def test_only_the_extras_packages_are_missing(venv, project):
    absent = subprocess.check_output([venv / "bin" / "python", "-c", IMPORT_ALL], text=True).split()
    extras = [Requirement(line) for line in metadata("planray").get_all("Requires-Dist") if "extra ==" in line]
    optional = {each.name.replace("-", "_") for each in extras if not each.marker.evaluate({"extra": "dev"})}
    packages = {{"ag_ui": "ag_ui_protocol"}.get(module, module) for module in absent}
    assert packages and packages <= optional


@pytest.mark.parametrize(
    ("settings", "line", "package"),
    [
        ("[builtin.python]", "tools", "pydantic-monty"),
        ("[builtin.sql]\nurl = 'sqlite:///shop.db'", "tools", "sqlalchemy"),
        ("", "plan --goal hello --model local:", "xllamacpp"),
    ],
)
def test_a_missing_extra_names_this_environments_pip_and_the_packages(venv, project, settings, line, package):
    (project / "planray.toml").write_text(settings)
    refused = subprocess.run([venv / "bin" / "planray", *line.split()], capture_output=True, text=True)
    assert refused.returncode == 2
    python, *words = shlex.split(refused.stderr.partition(" extra: ")[2])
    assert (Path(python).parent, words[:3]) == (venv / "bin", ["-m", "pip", "install"])
    assert package in [Requirement(word).name for word in words[3:]]
