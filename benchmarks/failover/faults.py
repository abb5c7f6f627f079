"""The faults. Each is made, waits until the runs go on, is undone, and returns the seconds until they went on."""

import asyncio
import secrets
import signal
import time
from collections.abc import Awaitable, Callable

from benchmarks.failover.fleet import Fleet, Server
from benchmarks.failover.limits import Span

_RUNNING = "SELECT id FROM runs WHERE status = 'running' AND owner LIKE %s"
_NOT_CARRIED_ON = (
    "SELECT count(*) FROM runs WHERE status = 'running' AND "
    "(owner LIKE %s OR id = ANY(%s) AND (owner IS NULL OR NOT adopted))"
)


class Faults:
    def __init__(self, fleet: Fleet, lease: float) -> None:
        self._fleet, self._lease = fleet, lease
        self._calm_at = 0.0
        """After trouble with the database, servers take nobody's runs for one lease."""
        self.during_takeover = 0
        """How many restarts found a run that had been taken, and that its new Orchestrator did not have yet."""
        self.pauses: list[Span] = []
        self.kinds: dict[str, Callable[[], Awaitable[float]]] = {
            "kill": self.kill,
            "pause": self.pause,
            "stall": self.stall,
            "restart": self.restart,
            "restart-in-takeover": self.restart_in_takeover,
            "promote": self.promote,
            "stop": self.stop,
        }

    async def kill(self) -> float:
        victim = await self._victim()
        victim.send(signal.SIGKILL)
        return await self._until_carried_on(victim)

    async def stop(self) -> float:
        """Not a fault: the server is told to stop."""
        victim = await self._victim()
        victim.process.terminate()
        took = await self._until_carried_on(victim)
        await asyncio.to_thread(victim.process.join)
        return took

    async def pause(self) -> float:
        victim = await self._victim()
        began = time.monotonic()
        victim.send(signal.SIGSTOP)
        took = await self._until_carried_on(victim)
        await self._linger()
        victim.send(signal.SIGCONT)
        self.pauses.append(Span(began, time.monotonic(), victim.log.stem))
        return took

    async def stall(self) -> float:
        """In both directions or, so that commits are stored with no answer, at first in one."""
        victim = await self._victim()
        self._fleet.random.choice([victim.link.flowing, victim.link.answering]).clear()
        took = await self._until_carried_on(victim)
        await self._linger()
        victim.link.mend()
        return took

    async def restart(self) -> float:
        await self._fleet.restart_database()
        return await self._until_all_work()

    async def promote(self) -> float:
        await self._fleet.promote_standby()
        return await self._until_all_work()

    async def restart_in_takeover(self) -> float:
        fleet, victim = self._fleet, await self._victim()
        victim.send(signal.SIGKILL)
        began, runs = time.monotonic(), await self._running(victim)
        await asyncio.sleep(0.75 * self._lease)
        while runs and len(await self._running(victim)) >= len(runs):
            await asyncio.sleep(0.003)
        for server in fleet.servers:
            server.link.flowing.clear()
        self.during_takeover += bool(await fleet.sql("SELECT 1 FROM runs WHERE id = ANY(%s) AND NOT adopted", runs))
        await fleet.restart_database()
        await self._until_carried_on(victim, runs)
        self._calm_at = time.monotonic() + 1.2 * self._lease
        return time.monotonic() - began

    async def _victim(self) -> Server:
        """One with a run under way, at a moment that may fall anywhere in a write."""
        await asyncio.sleep(self._calm_at - time.monotonic())
        while not await self._running(victim := self._fleet.random.choice(self._fleet.servers)):
            await asyncio.sleep(0.05)
        return victim

    async def _running(self, server: Server) -> list[str]:
        return [run for (run,) in await self._fleet.sql(_RUNNING, f"{server.process.pid}-%")]

    async def _until_carried_on(self, victim: Server, runs: list[str] | None = None) -> float:
        """Until each active run of the victim's is with another Orchestrator, or has come to rest."""
        began, runs = time.monotonic(), runs or await self._running(victim)
        while await self._fleet.sql(_NOT_CARRIED_ON, f"{victim.process.pid}-%", runs) != [(0,)]:
            await asyncio.sleep(0.1)
        return time.monotonic() - began

    async def _linger(self) -> None:
        """Give the new owners time to repeat a write that the victim is about to make, if they would."""
        await asyncio.sleep(1 + self._fleet.random.uniform(0, self._lease / 2))

    async def _until_all_work(self) -> float:
        """From the database's return until each server has accepted a new run and finished it."""
        began = time.monotonic()

        async def works(server: Server) -> None:
            run = f"probe-{secrets.token_hex(6)}"
            wanted = {"id": run, "plan": [{"id": "read", "tool": "statement"}]}
            (await self._fleet.ask("POST", "/v1/runs", wanted, server)).raise_for_status()
            while (await self._fleet.ask("GET", f"/v1/runs/{run}", of=server)).json()["status"] != "succeeded":
                await asyncio.sleep(0.1)

        await asyncio.gather(*map(works, self._fleet.servers))
        self._calm_at = time.monotonic() + 1.2 * self._lease
        return time.monotonic() - began
