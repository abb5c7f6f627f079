"""What mypy and pyright make of the installed package, with no plugin. `make test-wheel` names it in INSTALLED."""

import ast
import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from planray import Budget, Goal, Patch, Plan, Principal, Step

PROGRAM = Path(__file__).with_name("typed") / "program.py"


def report(folder, *words):
    # The pyright package would otherwise ask PyPI whether it has a newer version.
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1", "PYTHONPATH": ""}
    command = [sys.executable, "-m", *words, "program.py"]
    return subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True).stdout


def mypy(folder, python):
    lines = report(folder, "mypy", "--strict", "--output=json", f"--python-executable={python}").splitlines()
    return {each["line"]: each["message"] for each in map(json.loads, lines) if each["severity"] == "error"}


def pyright(folder, python):
    found = json.loads(report(folder, "pyright", "--outputjson", f"--pythonpath={python}"))["generalDiagnostics"]
    return {each["range"]["start"]["line"] + 1: each["message"] for each in found if each["severity"] == "error"}


@pytest.mark.wheel
@pytest.mark.timeout(600)  # With no cache, mypy reads every dependency: a minute of CPU.
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_rejects_the_marked_lines_and_no_others(checker, tmp_path):
    shutil.copy(PROGRAM, tmp_path)
    errors = checker(tmp_path, Path(os.environ["INSTALLED"], "bin", "python"))
    marked = {n: line for n, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith("# rejected")}
    assert {n: message for n, message in errors.items() if n not in marked} == {}
    assert [line for n, line in marked.items() if n not in errors] == []


@pytest.mark.parametrize("model", [Budget, Goal, Patch, Plan, Principal, Step])
def test_the_constructor_that_checkers_see_has_every_field(model):
    functions = [node for node in ast.walk(ast.parse(inspect.getsource(model))) if isinstance(node, ast.FunctionDef)]
    [declared] = [function.args for function in functions if function.name == "__init__"]
    required = {each.arg: not default for each, default in zip(declared.kwonlyargs, declared.kw_defaults, strict=True)}
    assert required == {name: field.is_required() for name, field in model.model_fields.items()}
