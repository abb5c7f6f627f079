"""The process that keeps an embedded Ray cluster: it prints the address, and ends the cluster when its input closes.

So the cluster goes when the runtime's process does, however that ends. Only Ray's control store and its raylet are
started. The dashboard asks cloud metadata addresses where it is, and nothing here needs it, the agents or the monitors.
"""

import contextlib
import os
import sys
import tempfile

import psutil

from planray.actors.ray.private_api import start_bare_node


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
            print(start_bare_node(folder), file=answer, flush=True)
            sys.stdin.readline()
        finally:
            _end_descendants()
    os._exit(0)


if __name__ == "__main__":
    main()
