"""Writes this release's replay corpus beside this file: PYTHONPATH=tests python tests/release/corpus/write.py

The corpus is a journal of runs from the simulator, and the report that this release gives for each. A run is copied
either when its seed ends or at a random moment before, with the decisions that were then unanswered.
"""

import asyncio
import copy
import lzma
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from random import Random

from simulation.world import Simulation

import planray
from planray.contracts.records import decode
from planray.contracts.values import pack
from planray.runtime.journal.interface import NewRun
from planray.runtime.journal.sqlite.journal import Journal
from planray.runtime.state.report import report

RUNS = 200
EXAMPLES = 3
"""Past `RUNS`, a run is kept only if it has a kind of event or decision that has fewer examples than this."""
SEEDS = 1500


def copy_of(seed):
    """The simulated journal as it stood after one of its commits."""
    sim, moments = Simulation(seed), []
    on_stored = sim.journal._on_stored

    def note(run, events):
        on_stored(run, events)
        moment = copy.copy(sim.journal)
        moment.rows = {id: copy.copy(row) for id, row in moment.rows.items()}
        for row in moment.rows.values():
            row.batches = list(row.batches)
        moment.unanswered = dict(moment.unanswered)
        moments.append(moment)

    sim.journal._on_stored = note
    sim.run()
    random = Random(seed)
    with_decisions = [moment for moment in moments if moment.unanswered]
    return random.choice([random.choice(moments), random.choice(with_decisions or moments), moments[-1]])


async def write(home):
    journal, reports, kinds = await Journal.open(home), {}, []
    for seed in range(SEEDS):
        source = copy_of(seed)
        for run, row in source.rows.items():
            if not row.length:
                continue
            events = source.events(run)
            decisions = [decode(data)[0] for other, data in source.unanswered.values() if other == run]
            own = {record.type for record in (*events, *decisions)}
            if len(reports) >= RUNS and all(kinds.count(kind) >= EXAMPLES for kind in own):
                continue
            kinds += own
            id = f"seed{seed}-{run}"
            stored = b"".join(row.batches)
            blobs = {digest: data for digest, data in source._blobs.items() if digest.encode() in stored}
            await journal.create([NewRun(id, events, row.status, None, blobs=blobs, in_doubt=row.in_doubt)])
            for decision in decisions:
                await journal.inbox.post(id, decision)
            reports[id] = report(source.state(run)).model_copy(update={"run": id})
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
