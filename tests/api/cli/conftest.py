"""Three ways to give a command: in this process, as a process of its own, and at a terminal."""

import contextlib
import json
import os
import pty
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from planray.cli import main

PATIENCE = 120


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise ValueError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)


class Desk:
    """A working folder with a tools file in it."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copy(Path(__file__).with_name("desk.py"), folder / "desk.py")

    def plan(self, plan, name="plan.yaml"):
        (self.folder / name).write_text(plan if isinstance(plan, str) else json.dumps(plan))

    def open(self, gate):
        (self.folder / gate).touch()

    @property
    def log(self):
        path = self.folder / "log"
        return path.read_text().splitlines() if path.exists() else []

    @staticmethod
    def until(condition, process=None):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if process and time.monotonic() >= deadline:
                process.kill()
                process.wait()
            assert not process or process.poll() is None, process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    folder = tmp_path / "my desk"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return Desk(folder)


@pytest.fixture
def cli(capsys):
    def give(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            main(shlex.split(line.removeprefix("planray ")))
        return Outcome(exited.value.code, *capsys.readouterr())

    return give


@pytest.fixture
def run(cli, desk):
    """Runs a plan in process, as the run `r`."""

    def give(plan, flags=""):
        desk.plan(plan)
        return cli(f"run plan.yaml --tools desk.py --in-process --id r {flags}")

    return give


@pytest.fixture
def spawn():
    """Starts a command as the leader of a process group, as a shell does."""
    started = []

    def start(line, before=(), **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        words = [sys.executable, *before, "-m", "planray", *shlex.split(line)]
        started.append(subprocess.Popen(words, text=True, start_new_session=True, **streams))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(ValueError):
            process.communicate()


class Terminal:
    def __init__(self, spawn, line):
        self._keyboard, screen = pty.openpty()
        # The first terminal that a session's leader opens becomes its own, with that process in the foreground.
        name = os.ttyname(screen)
        self.process = spawn(line, stdin=screen, stderr=screen, preexec_fn=lambda: os.open(name, os.O_RDWR))
        os.close(screen)
        self.raw = b""
        self._seen = 0

    def expect(self, text):
        """What has appeared since the last time, up to `text`."""
        deadline = time.monotonic() + PATIENCE
        while (end := self.raw.find(text.encode(), self._seen)) < 0:
            assert time.monotonic() < deadline and self._read(), self.raw.decode()
        shown, self._seen = self.raw[self._seen : end].decode() + text, end + len(text.encode())
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown)

    def type(self, line):
        os.write(self._keyboard, f"{line}\n".encode())

    def finish(self):
        while self._read():
            pass
        os.close(self._keyboard)
        out, _ = self.process.communicate()
        return Outcome(self.process.returncode, out, self.raw[self._seen :].decode())

    def _read(self):
        try:
            if select.select([self._keyboard], [], [], 1)[0]:
                self.raw += os.read(self._keyboard, 65536)
        except OSError:
            return False
        return True


@pytest.fixture
def terminal(spawn, desk, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")

    def start(plan, line="run plan.yaml --tools desk.py --in-process --id r"):
        desk.plan(plan)
        return Terminal(spawn, line)

    return start
