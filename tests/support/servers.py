"""Servers on loopback for tests: one in the test's own loop, and one that is a process."""

import contextlib
import hashlib
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import get_args

import httpx

import planray
from planray.contracts.settings.server import Action
from planray.control.options import RuntimeOptions
from planray.server.listening import listening
from planray.server.service import Service, open_service
from support.probes import TOOLS

EVERYTHING = list(get_args(Action))
WITHIN_A_TENANT = [action for action in EVERYTHING if action != "monitor"]

PEOPLE = {
    "ann": {"tenant": "acme", "may": WITHIN_A_TENANT, "permissions": ["*"]},
    "sam": {"tenant": "acme"},
    "eve": {"tenant": "rival", "may": WITHIN_A_TENANT, "permissions": ["*"]},
}


def token_of(name):
    return f"the-token-that-belongs-to-{name}"


@dataclass
class Server:
    service: Service
    url: str
    _exits: contextlib.AsyncExitStack

    def client(self, name=None, **options):
        """A `planray.Client` with the token of `name`, or with the home's."""
        client = planray.Client(self.url, name and token_of(name), **options)
        self._exits.push_async_exit(client)
        return client

    def http(self, name=None):
        """Plain HTTP with the token of `name`, or with none."""
        headers = {"Authorization": f"Bearer {token_of(name)}"} if name else {}
        http = httpx.AsyncClient(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self._exits.push_async_callback(http.aclose)
        return http


@contextlib.asynccontextmanager
async def serving(people=PEOPLE, tools=TOOLS, planner=None, port=0, server=None, **config):
    tokens = {
        name: {"sha256": hashlib.sha256(token_of(name).encode()).hexdigest(), **rights}
        for name, rights in people.items()
    }
    config["server"] = {"tokens": tokens, **(server or {})}
    async with (
        open_service(RuntimeOptions.from_arguments(tools, planner=planner, in_process=True, config=config)) as service,
        listening(service, "127.0.0.1", port) as listener,
        contextlib.AsyncExitStack() as exits,
    ):
        yield Server(service, listener.url, exits)


class ServerProcess:
    """`planray` with these words, as the leader of a process group, from the moment that it listens."""

    def __init__(self, log, *words, **options):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "planray", *map(str, words)],
                stdin=subprocess.DEVNULL,
                stderr=output,
                start_new_session=True,
                **options,
            )

    def __enter__(self):
        deadline = time.monotonic() + 120
        while not (found := re.search(r"Listening on (\S+)\n", self.log)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise AssertionError(self.log)
            time.sleep(0.05)
        self.url = found[1]
        self.port = int(self.url.rpartition(":")[2])
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def stop(self):
        self.process.terminate()
        return self.process.wait(120)
