import shutil
import subprocess
import sys
import threading

import pytest

from planray import PlanrayError, tool
from planray.actors.ray import code_shipping
from planray.contracts.settings.core import Settings
from planray.specialists.tools.registry import Toolbox

HEAD = "from planray import tool\n"
WHO = HEAD + "import {0}\n@tool\ndef who():\n    return {0}.NAME\n"


def folder(path, **files):
    for name, text in files.items():
        file = path / f"{name.replace('__SLASH__', '/')}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return path


async def load(*tools, **settings):
    return await Toolbox.load(tools, Settings(**settings))


def called(toolbox, name="who"):
    return toolbox.pool_tools("default").tools[name]()


def elsewhere(pickled, expression, cwd):
    """What `expression` gives in a fresh process that has only the pickled tools."""
    script = f"import pickle, sys; tools = pickle.load(sys.stdin.buffer).tools; print({expression})"
    done = subprocess.run([sys.executable, "-I", "-c", script], input=pickled, capture_output=True, cwd=cwd)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


async def test_tools_come_from_objects_files_modules_and_settings(tmp_path, monkeypatch):
    folder(
        tmp_path,
        from_file=HEAD + "@tool(specialist='billing')\ndef a(): ...\n@a.compensate\ndef back(result): ...",
        from_module=HEAD + "@tool\ndef b(): ...",
        from_settings=HEAD + "from from_file import a\n@tool\ndef c(): ...",
    )
    monkeypatch.chdir(tmp_path)
    toolbox = await load("from_module", "from_file.py", tool(lambda: 1, name="d"), tools=["from_settings.py"])
    assert sorted(toolbox.catalog) == ["a", "a/undo", "b", "c", "d"]
    assert list(toolbox.pool_tools("billing").tools) == ["a", "a/undo"]


@pytest.mark.parametrize("sibling", ["runtime", "contracts"])
async def test_a_sibling_may_share_a_name_with_a_part_of_planray(tmp_path, sibling):
    folder(tmp_path, mine=WHO.format(sibling), **{sibling: "NAME = 'sibling'"})
    try:
        assert called(await load(tmp_path / "mine.py")) == "sibling"
    finally:
        shutil.rmtree(tmp_path)
        sys.modules.pop(sibling, None)


@pytest.mark.parametrize("name", ["email", "my-tools", "tools.v2"])
async def test_a_file_may_have_any_name_and_hides_nothing(tmp_path, name):
    folder(tmp_path, **{name: HEAD + "import email.utils\n@tool\ndef who():\n    return email.utils.__name__"})
    assert called(await load(tmp_path / f"{name}.py")) == "email.utils"


async def test_each_load_gets_its_own_folders_modules_as_they_are_now(tmp_path):
    for name in ("one", "two"):
        folder(tmp_path / name, same=WHO.format("beside"), beside=f"NAME = '{name}'")
        assert called(await load(tmp_path / name / "same.py")) == name
    folder(tmp_path / "two", beside="NAME = 'new'")
    assert called(await load(tmp_path / "two" / "same.py")) == "new"


async def test_two_files_with_siblings_of_one_name_are_refused(tmp_path):
    for name in ("one", "two"):
        folder(tmp_path / name, rival="", **{f"file_{name}": HEAD + f"import rival\n@tool\ndef {name}(): ..."})
    with pytest.raises(PlanrayError, match="both imported as `rival`"):
        await load(tmp_path / "one" / "file_one.py", tmp_path / "two" / "file_two.py")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = 1\nimport not_installed", r"faulty.py:2: ModuleNotFoundError: No module named 'not_installed'"),
        ("x = 1\ndef f(:", r"faulty.py:2: SyntaxError"),
        ("import json\njson.loads('{')", r"faulty.py:2: JSONDecodeError"),
        ("raise SystemExit(3)", r"faulty.py:1: SystemExit: 3"),
        ("def f(): ...", "has no tools"),
        (
            HEAD + "@tool\ndef a(): ...\n@tool(name='a')\ndef b(): ...",
            r"called a, at \S*faulty.py:2 and \S*faulty.py:4",
        ),
    ],
)
async def test_a_faulty_file_gives_one_line_with_its_place(tmp_path, text, words):
    with pytest.raises(PlanrayError, match=words) as caught:
        await load(folder(tmp_path, faulty=text) / "faulty.py")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("given", "words"),
    [("absent.py", "does not exist"), ("absent_module", "No module named"), (print, "decorate it"), (3, "not a tool")],
)
async def test_what_is_not_a_source_of_tools_is_refused(given, words):
    with pytest.raises(PlanrayError, match=words):
        await load(given)


async def test_a_pools_tools_work_where_the_files_are_absent(tmp_path):
    source = folder(
        tmp_path / "source",
        shipped=HEAD
        + "import sqlite3\ndb = sqlite3.connect(':memory:')\n"
        + "@tool\ndef who():\n    from lazy.inner import NAME\n    return NAME, db.execute('select 1').fetchone()",
        lazy__SLASH__inner="from .deep import NAME",
        lazy__SLASH__deep="NAME = 'deep'",
        pack__SLASH____init__="",
        pack__SLASH__member=HEAD + "from . import name\n@tool\ndef relative():\n    return name.NAME",
        pack__SLASH__name="NAME = 'relative'",
    )
    lock = threading.Lock()

    @tool
    def closure():
        with lock:
            return HEAD.split()[-1]

    toolbox = await load(source / "shipped.py", source / "pack" / "member.py", closure)
    toolbox.pool_tools("default").tools["who"].reconcile(lambda: "added later")
    pickled = code_shipping.dumps(toolbox.pool_tools("default"))
    shutil.rmtree(source)
    answers = elsewhere(pickled, "[each() for each in tools.values()], tools['who'].reconciler.code()", tmp_path)
    assert answers == "[('deep', (1,)), 'relative', 'tool'] added later"


SCRIPT = """
from __future__ import annotations
import asyncio, dataclasses, sys
from planray import tool
from planray.actors.ray import code_shipping
from planray.contracts.settings.core import Settings
from planray.specialists.tools.registry import Toolbox

@tool
def norm(point: Point) -> int:
    import next_door
    return point.x * next_door.SCALE

@dataclasses.dataclass
class Point:
    x: int

sys.stdout.buffer.write(code_shipping.dumps(asyncio.run(Toolbox.load([norm], Settings())).pool_tools("default")))
"""


def test_the_tools_of_a_script_travel_without_running_it_again(tmp_path):
    source = folder(tmp_path / "source", script=SCRIPT, next_door="SCALE = 2")
    pickled = subprocess.run([sys.executable, source / "script.py"], capture_output=True, check=True).stdout
    shutil.rmtree(source)
    assert elsewhere(pickled, "tools['norm'](**tools['norm'].convert({'point': {'x': '21'}}).kwargs)", tmp_path) == "42"


async def test_a_closure_over_an_open_file_is_refused_with_the_cure(tmp_path):
    with (tmp_path / "log").open("w") as log:
        toolbox = await load(tool(lambda: log.write("x"), name="note"))
        with pytest.raises(PlanrayError, match=r"planray\.resource"):
            code_shipping.dumps(toolbox.pool_tools("default"))
