"""The crash job on LangGraph: each side effect is a task, with the SQLite checkpointer and `durability="sync"`."""

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task

from benchmarks.crash.service import LANES
from benchmarks.peers.crash_launcher import DATABASE, send, serve

write = task(send)


@task
def lane(folder: str, names: list[str]) -> list[str]:
    return [write(folder, name).result() for name in names]


def flow(folder: str) -> list[list[str]]:
    return [future.result() for future in [lane(folder, names) for names in LANES]]


def job(folder: str, resuming: bool) -> list[list[str]]:
    # A lane holds one thread, and its write another.
    config = {"configurable": {"thread_id": folder}, "max_concurrency": 2 * len(LANES) + 4}
    with SqliteSaver.from_conn_string(DATABASE) as saver:
        return entrypoint(checkpointer=saver)(flow).invoke(None if resuming else folder, config, durability="sync")


serve(job)
