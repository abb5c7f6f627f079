import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
FOLDERS = PYPROJECT["tool"]["setuptools"]["package-dir"]


def names(lines):
    return {canonicalize_name(Requirement(line).name) for line in lines}


def imported():
    for path in (path for folder in FOLDERS.values() for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_what_is_imported_is_declared_and_nothing_else():
    optional = [line for extra, lines in EXTRAS.items() if extra != "dev" for line in lines]
    declared = names(PYPROJECT["project"]["dependencies"] + optional)
    providers = packages_distributions()
    used = {module: names(providers[module]) for module in set(imported()) - {"planray", *sys.stdlib_module_names}}
    used["pydantic_monty"] = {"pydantic-monty"}  # It has no files, and requires the package that has them.
    assert [module for module, packages in used.items() if not packages & declared] == []
    assert declared - set().union(*used.values()) == {"uvloop", "python-multipart"}  # Ray and Starlette import these.


def test_every_package_is_listed_for_the_wheel():
    found = {
        ".".join([package, *init.parent.relative_to(ROOT / folder).parts])
        for package, folder in FOLDERS.items()
        for init in (ROOT / folder).rglob("__init__.py")
    }
    assert found == set(PYPROJECT["tool"]["setuptools"]["packages"])


def test_all_that_development_needs_is_pinned_and_with_no_address():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[\w.!]+", line)] == []
    seen, todo = set(), [("planray", ""), ("planray", "dev")]
    while todo:
        package, extra = wanted = todo.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        for need in map(Requirement, requires(package) or []):
            if not need.marker or need.marker.evaluate({"extra": extra}):
                todo += [(canonicalize_name(need.name), each) for each in ("", *need.extras)]
    assert {package for package, _ in seen} - names(lines) == {"planray"}
