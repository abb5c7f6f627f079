from decimal import Decimal

import pytest

from support.workbench import Workbench, refused


@pytest.fixture
async def call():
    async with Workbench(builtin={"python": {"memory_mb": 16}}) as bench:
        yield bench


async def test_code_gets_its_inputs_and_gives_its_last_value(call):
    result = await call("python.run", code="print('n', len(xs))\n{'sum': sum(xs)}", inputs={"xs": [1, 2, 2**70]})
    assert result == {"value": {"sum": 2**70 + 3}, "printed": "n 3\n"}


async def test_amounts_from_a_database_stay_exact(call):
    result = await call("python.run", code="rows[0]['a'] * 3", inputs={"rows": [{"a": Decimal("0.10")}]})
    assert result["value"] == Decimal("0.30")


async def test_nothing_is_kept_between_calls_and_an_error_gives_its_line(call):
    await call("python.run", code="kept = 1")
    with refused("python_error", "(?s)line 2.*NameError"):
        await call("python.run", code="x = 1\nkept")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("open(path).read()", "PermissionError"),
        ("from pathlib import Path\nPath(path).write_text('changed')", "PermissionError"),
        ("import os\nos.environ['HOME']", "not supported|PermissionError"),
        ("import socket", "ModuleNotFoundError"),
        ("import subprocess", "ModuleNotFoundError"),
        ("'x' * 10**8", "MemoryError"),
        ("for _ in range(1000): print('x' * 10**4)", "MemoryError"),
        ("def f(): f()\nf()", "RecursionError"),
    ],
)
async def test_code_cannot_step_outside_the_sandbox(call, tmp_path, code, cause):
    (tmp_path / "file").write_text("mine")
    with refused("python_error", cause):
        await call("python.run", code=code, inputs={"path": str(tmp_path / "file")})
    assert (tmp_path / "file").read_text() == "mine"
    assert (await call("python.run", code="1 + 1"))["value"] == 2


async def test_endless_code_is_stopped():
    async with Workbench(builtin={"python": {"timeout": 0.2}}) as call:
        with refused("python_error", "(?i)time"):
            await call("python.run", code="while True: pass")
