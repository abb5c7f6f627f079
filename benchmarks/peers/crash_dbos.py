"""The crash job on DBOS: each side effect is a step, with the SQLite system database. `launch` recovers the run."""

from dbos import DBOS, SetWorkflowID

from benchmarks.crash.service import LANES
from benchmarks.peers.crash_launcher import DATABASE, send, serve

POLL = 0.05

write = DBOS.step()(send)


@DBOS.workflow()
def lane(folder: str, names: list[str]) -> list[str]:
    return [write(folder, name) for name in names]


@DBOS.workflow()
def flow(folder: str) -> list[list[str]]:
    handles = [DBOS.start_workflow(lane, folder, names) for names in LANES]
    return [handle.get_result(polling_interval_sec=POLL) for handle in handles]


def job(folder: str, resuming: bool) -> list[list[str]]:
    DBOS(config={"name": "crash", "system_database_url": f"sqlite:///{DATABASE}", "log_level": "ERROR"})
    DBOS.launch()
    try:
        if resuming:
            return DBOS.retrieve_workflow(folder).get_result(polling_interval_sec=POLL)
        with SetWorkflowID(folder):
            return flow(folder)
    finally:
        DBOS.destroy()


serve(job)
