"""The model is scripted. Both MCP servers, git and the project's own tests are real."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import planray
from support.mcp_programs import FILESYSTEM, GIT, git, needs_git, needs_node
from support.model_server import MODEL, ModelServer

EXAMPLE = Path(__file__).parents[2] / "examples" / "migration"

pytestmark = [needs_git, needs_node]


@pytest.fixture
def work(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "migration", ignore=shutil.ignore_patterns("work"))
    subprocess.run([sys.executable, folder / "seed.py"], check=True)
    return folder / "work"


@pytest.fixture
def migrate(work, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([str(GIT.parent), str(FILESYSTEM.parent), os.environ["PATH"]]))

    def migrate(now, approved):
        def script(request):
            if "Does this diff" in request.text:
                return {"approved": approved and now in request.text, "reason": "As scripted."}
            source = (work / ("audit.py" if "def entry" in request.text else "sessions.py")).read_text()
            return {"source": source.replace("import datetime", "import UTC, datetime").replace("utcnow()", now)}

        with ModelServer(script) as model:
            for name, value in model.environment().items():
                monkeypatch.setenv(name, value)
            folder = work.parent
            return planray.run(folder / "plan.yaml", config=folder / "planray.toml", model=MODEL, in_process=True)

    return migrate


def test_a_good_migration_is_committed(migrate, work):
    result = migrate("now(UTC)", approved=True)
    assert result.status == "succeeded", result.error
    assert git(work, "show", "--name-only", "--format=").split() == ["audit.py", "sessions.py"]
    assert git(work, "status", "--short") == ""


@pytest.mark.parametrize(("now", "approved", "culprit"), [("now()", True, "tests"), ("now(UTC)", False, "review")])
def test_a_migration_that_fails_is_undone(migrate, work, now, approved, culprit):
    result = migrate(now, approved)
    assert (result.status, result.steps[f"migration.{culprit}"].status) == ("failed", "failed")
    saves = [step.effect for name, step in result.steps.items() if name.endswith(".save")]
    assert sorted(saves) == ["compensated", "compensated", "none"]
    assert (git(work, "status", "--short"), git(work, "log", "--format=%s")) == ("", "Start\n")
