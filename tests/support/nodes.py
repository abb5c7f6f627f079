"""A Ray cluster of several nodes on loopback, with the Jobs API. It lives in a process of its own: this file."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil


class Nodes:
    """A head and `workers` more nodes. Each worker has 100 of the resource `worker`."""

    def __init__(self, workers):
        self._folder = tempfile.TemporaryDirectory(prefix="nodes-", dir="/tmp", ignore_cleanup_errors=True)
        folder = self._folder.name
        # Ray's dashboard asks cloud metadata addresses which cloud it is on, unless this file exists.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = os.environ | {
            "HOME": folder,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": folder,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", __file__, str(workers)],
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address, self.jobs_url, self._raylets = json.loads(self._keeper.stdout.readline())
        self.workers = list(self._raylets)

    def kill(self, node):
        _kill_tree(psutil.Process(self._raylets[node]))

    def silence(self, node):
        """Pause the node's raylet alone. Ray declares the node dead, while its actors go on."""
        psutil.Process(self._raylets[node]).suspend()

    def close(self):
        self._keeper.communicate()
        self._folder.cleanup()


def _kill_tree(root):
    for process in [root, *root.children(recursive=True)]:
        if process.pid != os.getpid():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _keep(workers):
    from ray.cluster_utils import Cluster

    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    health = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 3}
    # By default workers are nice, and on a busy machine the dashboard then starves them.
    config = health | {"worker_niceness": 0}
    head = {"dashboard_port": free_port(), "dashboard_agent_listen_port": free_port(), "include_dashboard": True}
    try:
        cluster = Cluster(True, head_node_args={**head, "no_monitor": True, "_system_config": config})
        # Nodes that shared a folder would each unpack a job's files over the others'.
        folders = [f"{os.environ['RAY_TMPDIR']}/{number}" for number in range(workers)]
        nodes = [cluster.add_node(resources={"worker": 100}, temp_dir=folder) for folder in folders]
        raylets = {node.node_id: node.all_processes["raylet"][0].process.pid for node in nodes}
        print(json.dumps([cluster.address, f"http://{cluster.webui_url}", raylets]), flush=True)
        sys.stdin.read()
    finally:
        _kill_tree(psutil.Process())


if __name__ == "__main__":
    _keep(int(sys.argv[1]))
