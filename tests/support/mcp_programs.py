"""The MCP servers that tests talk to: real ones from `make mcp-servers`, and one that fails on request."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

BUILT = Path(__file__).parents[2] / "build" / "mcp"
GIT = BUILT / "venv" / "bin" / "mcp-server-git"
FILESYSTEM = BUILT / "node_modules" / ".bin" / "mcp-server-filesystem"
EVERYTHING = FILESYSTEM.with_name("mcp-server-everything")
INSPECTOR = BUILT / "node_modules" / "@modelcontextprotocol" / "inspector-cli" / "build" / "cli.js"
NOTEPAD = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_notepad.py"))]}

needs_git = pytest.mark.skipif(not (GIT.exists() and shutil.which("git")), reason="needs git and `make mcp-servers`")
needs_node = pytest.mark.skipif(
    not (FILESYSTEM.exists() and shutil.which("node")), reason="needs Node.js and `make mcp-servers`"
)
needs_inspector = pytest.mark.skipif(
    not (INSPECTOR.exists() and shutil.which("node")), reason="needs Node.js and `make mcp-servers`"
)


def git(folder, *args):
    return subprocess.run(["git", "-C", folder, *args], check=True, capture_output=True, text=True).stdout


def running_in(folder):
    """The live processes whose working directory is `folder`."""
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(folder)]
