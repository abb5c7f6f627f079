"""The process that keeps an embedded Ray cluster: it prints the address, and ends the cluster when its input closes.

So the cluster goes when the runtime's process does, however that ends. Only Ray's control store and its raylet are
started. The dashboard asks cloud metadata addresses where it is, and nothing here needs it, the agents or the monitors.
"""

import contextlib
import os
import sys
import tempfile
from typing import Any

import psutil
from ray import _raylet
from ray._private import services
from ray._private.node import Node
from ray._private.parameter import RayParams

OBJECT_STORE_BYTES = 300 * 2**20
"""Room for the largest value. Ray puts on disk what does not fit."""

IDLE = 'sh -c "exec cat"'
"""The raylet insists on running its two agents. This does nothing in their place, until the raylet closes its input."""

RAYLET_FLAGS = {
    "--dashboard_agent_command": IDLE,
    "--runtime_env_agent_command": IDLE,
    "--num_prestart_python_workers": "4",
}
AGENT_PORTS = (
    _raylet.METRICS_AGENT_PORT_NAME,
    _raylet.METRICS_EXPORT_PORT_NAME,
    _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
    _raylet.RUNTIME_ENV_AGENT_PORT_NAME,
)


class _BareNode(Node):  # type: ignore[misc]
    def start_api_server(self, **options: Any) -> None:
        """Ray starts the dashboard's process even when told to include no dashboard."""

    def start_ray_processes(self) -> None:
        # The raylet waits for the agents to name their ports. This is how they say that they have none.
        for name in AGENT_PORTS:
            _raylet.persist_port(self.get_session_dir_path(), self.node_id, name, -1)
        super().start_ray_processes()


def _start(folder: str) -> Node:
    start_process = services.start_ray_process

    def without_agents(command: list[str], *args: Any, **options: Any) -> Any:
        flags = [(word, word.partition("=")[0]) for word in command]
        command = [f"{flag}={RAYLET_FLAGS[flag]}" if flag in RAYLET_FLAGS else word for word, flag in flags]
        return start_process(command, *args, **options)

    services.start_ray_process = without_agents
    parameters = RayParams(
        temp_dir=folder,
        object_store_memory=OBJECT_STORE_BYTES,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        # Ray's own niceness for workers would let any busy process starve the Orchestrator.
        _system_config={"enable_metrics_collection": False, "task_events_report_interval_ms": 0, "worker_niceness": 0},
    )
    return _BareNode(parameters, head=True, shutdown_at_exit=False)


def _end_descendants() -> None:
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    for process in psutil.Process().children():
        process.wait()


def main() -> None:
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # The folder holds sockets, whose paths must be short. TMPDIR often is not.
    parent = os.environ.get("RAY_TMPDIR", "/tmp")
    with tempfile.TemporaryDirectory(prefix="planray-", dir=parent, ignore_cleanup_errors=True) as folder:
        try:
            print(_start(folder).address, file=answer, flush=True)
            sys.stdin.readline()
        finally:
            _end_descendants()
    os._exit(0)


if __name__ == "__main__":
    main()
