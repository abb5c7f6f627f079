"""What the peers' crash scripts share. Each runs in the peers' own environment, as `-m MODULE DATABASE MODE`.

For each line of input, `start FOLDER` or `resume FOLDER`, it forks a process and prints its id, then its exit status.
Forking only saves importing the library again: the launcher opens no database, and a child inherits no state.
"""

import multiprocessing
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing

from benchmarks.crash.service import WRITES, Service

DATABASE, MODE = sys.argv[1:3]


def send(folder: str, write: str) -> str:
    """Both peers ask for idempotent steps. In the mode `lookup` this is one; in `blind` the service allows none.

    `intent` is what a careful user would then write: it stores that it will send, and asks a person if it has before.
    """
    service = Service(folder)
    if MODE == "intent" and not _store_intent(service, write):
        return service.ask_a_person(write) or service.send(write)
    return (MODE == "lookup" and service.look_up(write)) or service.send(write)


def _store_intent(service: Service, write: str) -> bool:
    """False if it was stored before."""
    with closing(sqlite3.connect(service.folder / "intents.db", timeout=60, isolation_level=None)) as intents:
        intents.execute("CREATE TABLE IF NOT EXISTS intents (write TEXT PRIMARY KEY)")
        return intents.execute("INSERT OR IGNORE INTO intents VALUES (?)", [write]).rowcount == 1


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
