import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import planray

EXAMPLE = Path(__file__).parents[2] / "examples" / "licences"


@pytest.mark.ray
def test_the_demo_audits_every_installed_package_on_ray(tmp_path):
    words = [sys.executable, "-m", "planray", "run", EXAMPLE / "plan.yaml", "--tools", EXAMPLE / "tools.py"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    assert done.returncode == 0, done.stderr
    report = Path(done.stdout.split("The report is in ")[1].strip())
    assert report == tmp_path.resolve() / "build" / "licences.md"
    rows = dict(
        re.findall(r"^\| (\S+) \| \S+ \| (.+?) \|", report.read_text().split("## All packages")[1], re.MULTILINE)
    )
    assert rows.keys() >= {package.name for package in metadata.distributions()}
    assert rows["pydantic"] == "MIT"


async def test_a_package_that_declares_no_licence_is_judged_by_its_files(tmp_path, monkeypatch):
    for name, text in {
        "shy": "GNU LESSER\n  GENERAL PUBLIC LICENSE, after the GNU General Public License",
        "mute": "",
    }.items():
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (info / "COPYING").write_text(text)
        (info / "RECORD").write_text(f"{info.name}/COPYING,,\n")
    monkeypatch.syspath_prepend(tmp_path)

    async with planray.Runtime([EXAMPLE / "tools.py"], in_process=True) as runtime:
        run = await runtime.submit(EXAMPLE / "plan.yaml", inputs={"report": str(tmp_path / "report.md")})
        assert (await run.result()).status == "succeeded"

    doubtful = (tmp_path / "report.md").read_text().split("## By licence")[0]
    assert "| shy | 1.0 | LGPL | wording of COPYING |" in doubtful
    assert "| mute | 1.0 | unknown |" in doubtful
