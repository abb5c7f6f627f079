import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import planray

EXAMPLE = Path(__file__).parents[2] / "examples" / "sales"


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "sales", ignore=shutil.ignore_patterns("report.md", ".planray"))
    subprocess.run([sys.executable, folder / "seed.py"], check=True)
    return folder


@pytest.mark.ray
def test_the_command_writes_the_report_on_ray(folder, ray_address):
    command = [Path(sys.executable).with_name("planray"), "run", "plan.yaml", "--json", "--address", ray_address]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["output"] == "report.md"
    assert (folder / "report.md").read_text().splitlines()[-4:] == [
        "| East | 5,535.00 | 5,985.00 | +8.1% |",
        "| North | 8,505.00 | 9,960.00 | +17.1% |",
        "| South | 7,680.00 | 6,660.00 | -13.3% |",
        "| West | 7,785.00 | 7,785.00 | +0.0% |",
    ]


def test_a_quarter_with_no_orders_gives_no_report(folder):
    result = planray.run(
        folder / "plan.yaml", inputs={"after": "2031-Q1"}, config=folder / "planray.toml", in_process=True
    )
    assert (result.status, result.steps["quarters[1]"].error.code) == ("failed", "postcondition_failed")
    assert not (folder / "report.md").exists()
