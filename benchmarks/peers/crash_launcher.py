"""What the peers' crash scripts share. Each runs in the peers' own environment, as `-m MODULE DATABASE lookup|blind`.

For each line of input, `start FOLDER` or `resume FOLDER`, it forks a process and prints its id, then its exit status.
Forking only saves importing the library again: the launcher opens no database, and a child inherits no state.
"""

import multiprocessing
import sys
from collections.abc import Callable

from benchmarks.crash.service import WRITES, Service

DATABASE, LOOKUP = sys.argv[1], sys.argv[2] == "lookup"


def send(folder: str, write: str) -> str:
    """Both peers ask for idempotent steps. With a lookup, this is one; without, the service allows none."""
    service = Service(folder)
    return (LOOKUP and service.look_up(write)) or service.send(write)


def serve(job: Callable[[str, bool], list[list[str]]]) -> None:
    """`job(folder, resuming)` returns each lane's receipts."""

    def checked(folder: str, resuming: bool) -> None:
        if sum(map(len, job(folder, resuming))) != len(WRITES):
            sys.exit("the job did not return a receipt for every write")

    for line in sys.stdin:
        verb, folder = line.rstrip("\n").split(" ", 1)
        child = multiprocessing.get_context("fork").Process(target=checked, args=(folder, verb == "resume"))
        child.start()
        print(child.pid, flush=True)
        child.join()
        print(child.exitcode, flush=True)
