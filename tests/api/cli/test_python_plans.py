"""`flows.py:refunds` in the place of a plan file."""

import shutil
from pathlib import Path

import pytest

from support import flows


@pytest.fixture(autouse=True)
def flows_file(desk):
    shutil.copy(flows.__file__, desk.folder / "flows.py")


def test_a_plan_runs_with_its_own_tools_and_is_resumed_with_no_flags(cli):
    assert cli("run flows.py:refunds --input days=7 --input limit=100 --id r --in-process").code == 3
    assert cli("approve r 'refund[0]'").code == 0
    resumed = cli("resume r --in-process --json --input days=7")
    assert resumed.json["output"] == [{"order": "A7", "amount": "139.30"}]


def test_a_named_plan_may_be_in_python(cli):
    Path("planray.toml").write_text('[plans]\nby_file = "flows.py:refunds"\nby_module = "flows:refunds"')
    for name in ("by_file", "by_module"):
        assert cli(f"run {name} --input days=7 --in-process --json").json["output"][0]["order"] == "A7"


def test_check_names_the_python_file_and_line(cli, desk):
    assert cli("check flows.py:refunds").code == cli("check flows:refunds").code == 0
    line = 1 + Path("flows.py").read_text().partition("amont")[0].count("\n")
    refused = cli("check flows.py:misspelt")
    assert refused.code == 2 and f"flows.py, line {line}: " in refused.err
    problem = cli("check flows.py:misspelt --json").json["problems"][0]
    assert (problem["file"], problem["line"]) == (str(desk.folder / "flows.py"), line)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("flows.py:refnds", "did you mean 'refunds'"),
        ("flows.py", "as in flows.py:NAME"),
        ("flaws.py:refunds", "cannot read flaws.py"),
        ("flows.py:refunds --input days=soon", "--input days"),
        ("flows.py:refunds --input day=1", "no input day"),
    ],
)
def test_a_wrong_name_or_input_is_bad_input(cli, words, said):
    refused = cli(f"run {words} --in-process")
    assert refused.code == 2 and said in refused.err


@pytest.mark.parametrize(("body", "said"), [("if n: pass", "use steps.when"), ("1 / 0", "ZeroDivisionError")])
def test_a_mistake_in_the_function_is_reported_at_its_line(cli, body, said):
    Path("bad.py").write_text(f"import planray\n@planray.plan\ndef bad(n=1):\n    print('building')\n    {body}\n")
    refused = cli("check bad.py:bad")
    assert (refused.code, refused.out) == (2, "")
    assert "bad.py, line 5: " in refused.err and said in refused.err
