"""The tutorial and the README, typed into a shell. The model is scripted."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import FENCE, ROOT, page
from support.model_server import MODEL, ModelServer

PLANNED = {
    "steps": [
        {"id": "late", "tool": "late_orders", "args": {"days": 5}},
        {
            "id": "small",
            "for_each": "${late}",
            "when": "item.total < 100",
            "tool": "refund",
            "args": {"order": "${item.id}", "amount": "${item.total}"},
        },
    ]
}


def follow(text, folder, **variables):
    """Save the page's files, type its commands and compare what they print. Gives their exit codes."""
    variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    codes = []
    for language, body in FENCE.findall(text):
        if body.startswith("# "):
            (folder / body.split()[1]).write_text(body)
        for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body * (language == "console"), re.M):
            done = subprocess.run(line, shell=True, cwd=folder, env=os.environ | variables, **streams)
            pattern = ".*".join(re.escape(part.strip("\n")) for part in shown.split("…"))
            assert re.fullmatch(pattern, done.stdout.rstrip("\n"), re.DOTALL), f"{line}\n{done.stdout}"
            codes.append(done.returncode)
    return codes


@pytest.mark.ray
def test_every_command_prints_what_the_tutorial_shows(tmp_path, ray_address):
    folder = tmp_path / "my shop"
    folder.mkdir()
    with ModelServer([PLANNED]) as model:
        variables = {"PLANRAY_ADDRESS": ray_address, "PLANRAY_MODEL": MODEL, **model.environment()}
        codes = follow(page("tutorial"), folder, **variables)
    assert [code for code in codes if code] == [9, 3]
    refunds = [line.split()[:2] for line in (folder / "refunds.txt").read_text().splitlines()]
    assert refunds == [["A1", "30"], ["C3", "200"], ["A1", "30"]]


@pytest.mark.ray
def test_the_example_in_the_readme_waits_and_outlives_a_denial(tmp_path, ray_address):
    assert follow((ROOT / "README.md").read_text("utf-8"), tmp_path, PLANRAY_ADDRESS=ray_address) == [3, 0, 0, 1]
