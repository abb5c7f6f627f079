import os
from pathlib import Path

import pytest

from planray.contracts.errors import NOT_APPLIED, PlanrayError
from planray.specialists.tools.tool import Context
from support.workbench import Workbench, refused


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    (root / "notes").mkdir(parents=True)
    (root / "notes" / "a.md").write_bytes("\ufeffFirst\r\nCafé (open)\r\n".encode())
    (root / "b.bin").write_bytes(b"\xff\xfe")
    (root / ".git").mkdir()
    (root / ".git" / "config").write_text("café")
    (tmp_path / "root-2").mkdir()
    (tmp_path / "root-2" / "secret").write_text("café")
    (root / "door").symlink_to(tmp_path / "root-2")
    (root / "window").symlink_to(tmp_path / "root-2" / "secret")
    (root / "dangling").symlink_to(tmp_path / "root-2" / "new")
    (root / "loop").symlink_to("loop")
    return root


@pytest.fixture
async def call(root):
    async with Workbench(builtin={"files": {"root": str(root), "write": True, "max_bytes": 1000}}) as bench:
        yield bench


def reconcile(call, key):
    return call.tools["files.write"].reconciler({}, Context(key=key))


async def test_nothing_is_on_until_configured_and_writing_must_be_asked_for(root):
    async with Workbench() as nothing, Workbench(builtin={"files": {"root": str(root)}}) as reading:
        assert nothing.tools == {}
        assert reading.effects() == {"files.list": "read", "files.read": "read", "files.search": "read"}
        assert all(tool.spec.untrusted for tool in reading.tools.values())
    with pytest.raises(PlanrayError, match="not a folder"):
        await Workbench(builtin={"files": {"root": str(root / "absent")}}).__aenter__()


async def test_list_read_and_search_see_only_what_is_inside(call):
    assert await call("files.list") == ["b.bin", "notes/a.md"]
    for pattern in ("*.md", "**/*.md", "a.md", "notes/*"):
        assert await call("files.list", pattern=pattern) == ["notes/a.md"]
    assert await call("files.read", path="notes/../notes/a.md") == "First\r\nCafé (open)\r\n"
    assert await call("files.search", text="CAFÉ (") == {
        "matches": [{"path": "notes/a.md", "line": 2, "text": "Café (open)"}],
        "truncated": False,
        "skipped": ["b.bin"],
    }


async def test_search_says_when_it_left_matches_out(call, root):
    (root / "many").write_text("z\n" * 201)
    found = await call("files.search", text="z")
    assert (len(found["matches"]), found["truncated"]) == (200, True)


@pytest.mark.parametrize(
    "path",
    [
        "../root-2/secret",
        "{outside}/secret",
        "door/secret",
        "window",
        "dangling",
        "loop/../door/secret",
        ".git/config",
        ".planray/x",
    ],
)
async def test_no_path_leads_out(call, root, path):
    outside = root.with_name("root-2")
    for tool, args in [("read", {}), ("list", {}), ("search", {"text": "c"}), ("write", {"content": "x"})]:
        with refused("out_of_bounds"):
            await call(f"files.{tool}", path=path.format(outside=outside), **args)
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"secret": "café"}


async def test_what_cannot_be_read_or_written_is_refused_with_its_cause(call, root):
    os.mkfifo(root / "pipe")
    (root / "big").write_text("x" * 1001)
    causes = {"absent": "not_found", "b.bin": "not_text", "pipe": "not_a_file", "big": "too_large", "\0": "tool_error"}
    for path, code in causes.items():
        with refused(code):
            await call("files.read", path=path)
    with refused("too_large"):
        await call("files.write", path="new", content="é" * 501)
    with refused("not_a_file"):
        await call("files.write", path="notes", content="")


async def test_undo_brings_back_the_bytes_and_the_mode(call, root):
    (root / "b.bin").chmod(0o750)
    writes = [await call("files.write", path=path, content=text) for path in ("b.bin", "x/new") for text in "12"]
    assert ((root / "b.bin").read_text(), (root / "b.bin").stat().st_mode & 0o777) == ("2", 0o750)
    for written in reversed(writes):
        for _ in range(2):
            await call("files.write/undo", result=written)
    assert ((root / "b.bin").read_bytes(), (root / "b.bin").stat().st_mode & 0o777) == (b"\xff\xfe", 0o750)
    assert not (root / "x" / "new").exists()


async def test_undo_leaves_a_file_that_someone_changed_since(call, root):
    written = await call("files.write", path="b.bin", content="ours")
    (root / "b.bin").write_text("theirs")
    with refused("conflict"):
        await call("files.write/undo", result=written)
    assert (root / "b.bin").read_text() == "theirs"


async def test_reconcile_finds_a_write_even_after_the_file_changed_again(call, root):
    assert reconcile(call, "k") is NOT_APPLIED
    written = await call("files.write", key="k", path="new", content="ours")
    (root / "new").write_text("theirs")
    assert reconcile(call, "k") == written


async def test_a_write_cut_short_leaves_the_old_file_and_is_not_applied(call, root, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", lambda *_: 1 / 0)
        await call("files.write", key="k", path="b.bin", content="new")
    assert (root / "b.bin").read_bytes() == b"\xff\xfe"
    assert reconcile(call, "k") is NOT_APPLIED
    assert await call("files.write", key="k", path="b.bin", content="new") == reconcile(call, "k")
