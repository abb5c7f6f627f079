"""Writes this release's replay corpus beside this file: PYTHONPATH=tests python tests/release/corpus/write.py

The corpus is a journal of runs from the simulator, and the report that this release gives for each. A run is copied
either when its seed ends or at a random moment before, with the decisions that were then unanswered.
"""

import asyncio
import lzma
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from random import Random

from simulation.world import Simulation

import planray
from planray.contracts.records import encode
from planray.contracts.values import pack
from planray.runtime.journal.interface import NewRun
from planray.runtime.journal.journal import Journal
from planray.runtime.state.fold import replay
from planray.runtime.state.report import report

RUNS = 200
EXAMPLES = 3
"""Past `RUNS`, a run is kept only if it has a kind of event or decision that has fewer examples than this."""
SEEDS = 700
ROOT = Path(__file__).absolute().parents[3]


def portable(event):
    """A traceback's paths are made relative, so that the corpus does not say where it was written."""
    traceback = getattr(event, "traceback", None)
    return event.model_copy(update={"traceback": traceback.replace(f"{ROOT}/", "")}) if traceback else event


def copy_of(seed):
    """The simulated journal, and its rows and inbox as they stood after one of its writes."""
    sim, moments = Simulation(seed), []
    journal, look = sim.journal, sim.journal.look

    def note():
        look()
        moments.append((journal.rows, journal.unanswered))

    journal.look = note
    sim.run()
    random = Random(seed)
    with_decisions = [moment for moment in moments if moment[1]]
    moment = moments and random.choice([random.choice(moments), random.choice(with_decisions or moments), moments[-1]])
    return journal, *(moment or ({}, {}))


async def write(home):
    journal, reports, kinds = await Journal.open(home), {}, []
    for seed in range(SEEDS):
        # A seed has an event loop of its own.
        source, rows, unanswered = await asyncio.to_thread(copy_of, seed)
        for run, row in rows.items():
            events = [portable(event) for event in source.events(run)[: row.length]]
            decisions = [decision for other, decision in unanswered.values() if other == run]
            own = {record.type for record in (*events, *decisions)}
            if len(reports) >= RUNS and all(kinds.count(kind) >= EXAMPLES for kind in own):
                continue
            kinds += own
            id = f"seed{seed}-{run}"
            stored, values = encode(events), source.sqlite.execute("SELECT digest, data FROM blobs")
            blobs = {digest: data for digest, data in values if digest.encode() in stored}
            await journal.create([NewRun(id, events, row.status, None, blobs=blobs, in_doubt=row.in_doubt)])
            for decision in decisions:
                await journal.inbox.post(id, decision)
            reports[id] = report(replay(run, events, source.value)).model_copy(update={"run": id})
    await journal.close()
    return reports


if __name__ == "__main__":
    target = Path(__file__).absolute().with_name(planray.__version__)
    with tempfile.TemporaryDirectory() as folder:
        reports = asyncio.run(write(Path(folder)))
        with closing(sqlite3.connect(Path(folder, "journal.db"))) as database:
            database.execute("VACUUM INTO ?", [f"{folder}/copy.db"])
        Path(f"{target}.db.xz").write_bytes(lzma.compress(Path(folder, "copy.db").read_bytes()))
    Path(f"{target}.reports.xz").write_bytes(lzma.compress(pack(reports)))
