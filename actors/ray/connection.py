"""Which Ray cluster this process uses. Ray allows one at a time, so runtimes share it and the last one disconnects.

In order: the cluster that the program has already joined, the address given, `RAY_ADDRESS`, or else an embedded one. No
cluster is ever joined merely because it is running on this machine.
"""

import contextlib
import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from typing import ClassVar

from planray.actors.ray import private_api
from planray.contracts.errors import PlanrayError

EMBEDDED = "local"
"""The address that asks for an embedded cluster, as it does of Ray itself."""

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the working directory and build a new environment for every worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Ray would answer SIGTERM with a stack dump.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
# After 60 seconds Ray would kill a worker that is still starting, so on a starved machine none might ever start.
_PATIENT = {"RAY_worker_register_timeout_seconds": "180"}


class EmbeddedCluster:
    """A one-node cluster on loopback, in a session of its own so that a terminal's Ctrl-C does not reach the actors."""

    def __init__(self) -> None:
        self.environment = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps every listener on loopback.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Given none, Ray writes one into the user's home.
        }
        """What a process needs in order to join."""
        inherited = {
            name: value for name, value in os.environ.items() if name not in ("RAY_ADDRESS", "RAY_REDIS_ADDRESS")
        }
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "planray.actors.ray.embedded_cluster"],
            env=_PATIENT | inherited | _QUIET | self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            start_new_session=True,
        )

    def wait(self) -> str:
        """The cluster's address, once it is up."""
        assert self._process.stdout
        if address := self._process.stdout.readline().strip():
            return address
        self._process.wait()
        self._errors.seek(0)
        cause = self._errors.read().strip().rpartition("\n")[2]
        raise PlanrayError("cluster_failed", f"The embedded Ray cluster did not start: {cause} (try --in-process).")

    def close(self) -> None:
        self._process.communicate("\n")
        self._errors.close()


class ClusterConnection:
    """One runtime's share in this process's connection to Ray. Both methods block."""

    _lock: ClassVar = threading.Lock()
    _users: ClassVar[set["ClusterConnection"]] = set()
    """The connections in this process that are open."""
    _teardown: ClassVar = contextlib.ExitStack()
    _joined: ClassVar[str | None] = None

    def __init__(self, address: str | None) -> None:
        self._address = address
        self._closed = False

    def open(self) -> None:
        with self._lock:
            if self._closed or self in self._users:
                return
            if "ray" in sys.modules and sys.modules["ray"].is_initialized():
                self._check_same_cluster()
            else:
                address = self._address or os.environ.get("RAY_ADDRESS") or EMBEDDED
                with contextlib.ExitStack() as stack:
                    if address == EMBEDDED:
                        _embed(stack)
                    else:
                        _join(address, stack)
                    self._teardown.push(stack.pop_all())
                ClusterConnection._joined = address
            self._users.add(self)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._users.discard(self)
            if not self._users:
                ClusterConnection._joined = None
                self._teardown.close()

    def _check_same_cluster(self) -> None:
        import ray

        current = ray.get_runtime_context().gcs_address
        if self._address not in (None, "auto", self._joined, current):
            raise PlanrayError(
                "cluster_conflict",
                f"This process already uses the Ray cluster at {current}, so it cannot also use {self._address}.",
            )


def _embed(stack: contextlib.ExitStack) -> None:
    cluster = EmbeddedCluster()
    stack.callback(cluster.close)
    stack.callback(private_api.reread_token)
    stack.enter_context(_environment(_QUIET | cluster.environment))
    private_api.stay_on_loopback(stack)
    _init(cluster.wait(), stack)


def _join(address: str, stack: contextlib.ExitStack) -> None:
    if address != "auto":
        _check_reachable(address)
    stack.enter_context(_environment(_QUIET))
    _init(address, stack)


def _check_reachable(address: str) -> None:
    """Fail at once on a wrong address, which Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise PlanrayError(
            "bad_address",
            f"A Ray address is HOST:PORT or auto, not {address!r}. Planray must run on one of the cluster's nodes; "
            "from elsewhere, use `ray job submit` or `planray serve`.",
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, UnicodeError) as error:
        raise PlanrayError("cluster_unreachable", f"No Ray cluster answers at {address}: {error}") from None


def _init(address: str, stack: contextlib.ExitStack) -> None:
    import ray

    private_api.reread_token()
    private_api.silence_worker_errors(stack)
    stack.callback(ray.shutdown)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise PlanrayError("cluster_unreachable", f"Cannot join the Ray cluster at {address}: {error}") from None


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
