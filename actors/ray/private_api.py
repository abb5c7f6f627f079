"""Every import of Ray's private modules, and every monkeypatch of Ray. Check this file when Ray's version changes.

Each function imports what it needs when it is called, because Ray reads environment variables as it is imported, and
the callers set those first.
"""

from contextlib import ExitStack
from types import ModuleType
from typing import Any

OBJECT_STORE_BYTES = 300 * 2**20
"""Room for the largest value. Ray puts on disk what does not fit."""

IDLE = 'sh -c "exec cat"'
"""The raylet insists on running its two agents. This does nothing in their place, until the raylet closes its input."""

RAYLET_FLAGS = {
    "--dashboard_agent_command": IDLE,
    "--runtime_env_agent_command": IDLE,
    # `ray.init` would wait for workers that are started ahead, and for ever if they died or were too slow to register.
    "--num_prestart_python_workers": "0",
}


def stay_on_loopback(stack: ExitStack) -> None:
    """Until `stack` closes, have this process listen on loopback only.

    An environment variable sets this too, but the program may have imported Ray before that was set.
    """
    from ray._private import ray_constants

    _patch(ray_constants, "ENABLE_RAY_CLUSTER", False, stack)


def silence_worker_errors(stack: ExitStack) -> None:
    """Until `stack` closes, stop Ray reporting dead workers on standard output, where results go. It has no option."""
    from ray._private import worker

    _patch(worker, "listen_error_messages", lambda *_: None, stack)


def reread_token() -> None:
    """Make Ray read its authentication token again. It caches the first, and each embedded cluster has its own."""
    from ray._raylet import AuthenticationTokenLoader, Config

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def raylet_address() -> tuple[str, int]:
    """Where the raylet that this process is connected to listens."""
    from ray._private.worker import global_worker

    return global_worker.node.node_ip_address, global_worker.node.node_manager_port


async def is_alive(timeout: float) -> bool:
    """Whether the GCS counts this process's node as alive. `ray.nodes` would block, and with no timeout."""
    from ray._private.worker import global_worker

    [alive] = await global_worker.gcs_client.async_check_alive([global_worker.current_node_id], timeout=timeout)
    return bool(alive)


def start_bare_node(folder: str) -> str:
    """Start a head node with no dashboard, agents or monitors, and return its address.

    This patches Ray for good, so only the embedded cluster's own process calls it.
    """
    from ray import _raylet
    from ray._private import services
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    agent_ports = (
        _raylet.METRICS_AGENT_PORT_NAME,
        _raylet.METRICS_EXPORT_PORT_NAME,
        _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
        _raylet.RUNTIME_ENV_AGENT_PORT_NAME,
    )

    class BareNode(Node):  # type: ignore[misc]
        def start_api_server(self, **options: Any) -> None:
            """Ray starts the dashboard's process even when told to include no dashboard."""

        def start_ray_processes(self) -> None:
            # The raylet waits for the agents to name their ports. This is how they say that they have none.
            for name in agent_ports:
                _raylet.persist_port(self.get_session_dir_path(), self.node_id, name, -1)
            super().start_ray_processes()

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
    return str(BareNode(parameters, head=True, shutdown_at_exit=False).address)


def _patch(module: ModuleType, name: str, value: object, stack: ExitStack) -> None:
    stack.callback(setattr, module, name, getattr(module, name))
    setattr(module, name, value)
