"""The same traffic and kills, on three DBOS processes with no Conductor. A killed one is started again as itself."""

import argparse
import asyncio
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks.failover import ledger
from benchmarks.failover.clients import WRITES, traffic
from benchmarks.failover.fleet import Fleet, Server, running

DOWNTIME = 15.0
"""Seconds for which the others may take over a killed process's workflows."""
PATIENCE = 90.0


async def pending(fleet: Fleet, server: Server) -> set[str]:
    select = "SELECT workflow_uuid FROM dbos.workflow_status WHERE status = 'PENDING' AND executor_id = %s"
    return {run for (run,) in await fleet.sql(select, str(server.port))}


async def kill(fleet: Fleet, restart_database: bool) -> Counter[str]:
    while not await pending(fleet, victim := fleet.random.choice(fleet.servers)):
        await asyncio.sleep(0.05)
    victim.send(signal.SIGKILL)
    await asyncio.to_thread(victim.process.join)
    await asyncio.sleep(0.2)  # Its last commit may be on its way.
    left = await pending(fleet, victim)
    await asyncio.sleep(DOWNTIME)
    still = await pending(fleet, victim)
    victim.start()
    if restart_database and still:
        while await pending(fleet, victim) >= still:
            await asyncio.sleep(0.003)
        for server in fleet.servers:
            server.link.flowing.clear()
        await fleet.restart_database()
    await fleet.until_ready()
    return Counter({"left": len(left), "taken": len(left - still)})


async def measure(scratch: Path, options: argparse.Namespace) -> None:
    python, counts = options.dbos.absolute(), Counter[str]()

    def command(port: int, url: str) -> list[object]:
        return [python, "-m", "benchmarks.peers.failover_dbos", port, url]

    async with running(scratch, Random(options.seed), command) as fleet:
        async with traffic(fleet) as runs:
            for number in range(options.faults):
                counts += await asyncio.wait_for(kill(fleet, restart_database=bool(number % 2)), 300)
                print(f"{time.strftime('%X')} {number + 1}: kill", file=sys.stderr, flush=True)
        deadline = time.monotonic() + PATIENCE
        unfinished = "SELECT status, count(*) FROM dbos.workflow_status WHERE status != 'SUCCESS' GROUP BY 1"
        while (stranded := await fleet.sql(unfinished)) and time.monotonic() < deadline:
            await asyncio.sleep(1)

    receipts = ledger.receipts()
    repeated = Counter(name[-1] == "b" for name, made in receipts.items() if len(made) > 1)
    print(f"{options.faults} kills, {options.faults // 2} with a restart of the database during the recovery")
    print(f"{len(runs):,} runs and {len(runs) * len(WRITES):,} writes")
    print(f"Of the {counts['left']} runs of killed processes, others took {counts['taken']} within {DOWNTIME:g} s")
    print(f"Repeated: {repeated[True]} with no lookup, {repeated[False]} with one")
    print(f"Never made: {sum(run + step not in receipts for run in runs for step in WRITES)}")
    print(f"Runs that had not succeeded after {PATIENCE:g} s: {dict(stranded) or 0}")
