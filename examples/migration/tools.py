"""The one tool that neither MCP server has."""

import subprocess
import sys
from pathlib import Path

from planray import tool

WORK = Path(__file__).resolve().with_name("work")


@tool(effect="read")
def run_tests() -> dict:
    """Run the project's tests."""
    command = [sys.executable, "-B", "-m", "unittest"]
    done = subprocess.run(command, cwd=WORK, capture_output=True, text=True, timeout=120)
    return {"passed": done.returncode == 0, "log": done.stderr[-2000:]}
