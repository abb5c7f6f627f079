"""Keeps a runtime's actors alive and its pools at their size, and writes the roster.

Every actor is created here. An address is used once, and leaves the roster only when its actor is known to be dead.
"""

import asyncio
import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from planray.contracts.errors import PlanrayError
from planray.contracts.protocol import PLANNER_POOL, Load, Loads, Member, Role, Roster
from planray.contracts.settings.core import Settings
from planray.runtime.scheduling.autoscale import PoolSize

log = logging.getLogger("planray.actors")

SINGLE_ROLES: tuple[Role, ...] = ("orchestrator", "scheduler", "replanner")
PLANNER_SLOTS = 256
MAX_FAILURES = 3
"""Failed starts in a row, after which the error goes to the user."""
SETTLED = 10.0
"""An actor that has lived this many seconds has started well."""
STOP_TIME = 5.0
"""How long an actor may take to close what it holds."""
REFUSAL_TIME = 30.0
"""How long a pool that cannot start refuses its work before it is tried again."""


class ActorFailed(Exception):
    """The actor could not start, or its own code raised."""


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, PlanrayError) else f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class Place:
    pid: int
    node: str


class ActorProcess(Protocol):
    """What an actor runs in: a process or a task."""

    async def start(self) -> Place:
        """Return once the actor is ready. This and `watch` raise `ActorFailed`."""

    async def watch(self) -> None:
        """Return when the actor has died or must be put down."""

    async def stop(self) -> None:
        """Let the actor close what it holds, for a bounded time, then kill it."""

    def kill(self) -> None: ...

    async def bury(self) -> None:
        """Kill it if need be, and return only when it is known to be dead."""


@dataclass(eq=False)
class ActorRecord:
    member: Member
    body: ActorProcess
    refusing: bool
    place: Place | None = None
    dismissed: bool = False
    born: float = field(default_factory=time.monotonic)


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        pools: list[str],
        embody: Callable[[Member, str | None], ActorProcess],
        publish: Callable[[Roster], None],
        give_up: Callable[[PlanrayError], None],
    ) -> None:
        self._settings = settings
        self._embody = embody
        self._publish = publish
        self._give_up = give_up
        self.sizes = {pool: PoolSize(settings.specialist(pool)) for pool in pools}
        self.seats: dict[str, ActorRecord] = {}
        self.loads = Loads(pools={}, busy={})
        self.restarts: Counter[str] = Counter()
        self.failure: PlanrayError | None = None
        self.ready = asyncio.Event()
        """Set when the Orchestrator, the Scheduler and the Replanner have all started, or cannot."""
        self._roster = Roster(version=0, generation=0, members=[])
        self._failures: Counter[str] = Counter()
        self._refusals: dict[str, tuple[str, float]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._alarm: asyncio.TimerHandle | None = None
        self._open = False

    def start(self) -> None:
        """Start the actors; after a failure, try again."""
        self._open, self.failure = True, None
        self._adjust()

    async def close(self, gently: bool) -> None:
        self._open = False
        if self._alarm:
            self._alarm.cancel()
        try:
            if gently:
                await asyncio.gather(*(seat.body.stop() for seat in self.seats.values()))
        finally:
            for seat in self.seats.values():
                seat.body.kill()
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=SETTLED)
            for task in late:
                task.cancel()

    def observe(self, loads: Loads) -> None:
        self.loads = loads
        for pool in loads.pools.keys() - self.sizes.keys() - {PLANNER_POOL}:
            self.sizes[pool] = PoolSize(self._settings.specialist(pool))
        self._adjust()

    def scale(self, pool: str, executors: int) -> None:
        self.sizes[pool].fix(executors)
        self._adjust()

    def replace(self, address: str) -> None:
        """Drain an executor, and start another in its place. The one Replanner is just stopped."""
        if (seat := self.seats.get(address)) and not seat.member.draining:
            self.restarts[seat.member.role] += 1
            if seat.member.role == "executor":
                self._drain(seat)
                self._adjust()
            else:
                self.dismiss(address)

    def dismiss(self, address: str) -> None:
        if (seat := self.seats.get(address)) and not seat.dismissed:
            seat.dismissed = True
            self._keep(asyncio.create_task(seat.body.stop()))

    def _adjust(self) -> None:
        if not self._open or self.failure:
            return
        present = {seat.member.role for seat in self.seats.values()}
        for role in SINGLE_ROLES:
            if role not in present:
                self._spawn(role, *((PLANNER_POOL, PLANNER_SLOTS) if role == "replanner" else (None, 0)))
        now = time.monotonic()
        self._refusals = {pool: refusal for pool, refusal in self._refusals.items() if refusal[1] > now}
        for pool, size in self.sizes.items():
            size.follow(self.loads.pools.get(pool) or Load(), now)
            self._resize(pool, size.wanted)
        self._announce()
        moments = [size.shrink_at for size in self.sizes.values() if size.shrink_at is not None]
        moments += [until for _, until in self._refusals.values()]
        if self._alarm:
            self._alarm.cancel()
        self._alarm = asyncio.get_running_loop().call_later(min(moments) - now, self._adjust) if moments else None

    def _resize(self, pool: str, wanted: int) -> None:
        seats = [seat for seat in self.seats.values() if seat.member.pool == pool and not seat.member.draining]
        slots = self._settings.specialist(pool).concurrency
        if pool in self._refusals:
            if not seats:
                self._spawn("executor", pool, slots, self._refusals[pool][0])
            return
        working = [seat for seat in seats if not seat.refusing]
        working.sort(key=lambda seat: (seat.place is None, -self.loads.busy.get(seat.member.address, 0)))
        for seat in [*working[wanted:], *(seat for seat in seats if seat.refusing)]:
            self._drain(seat)
        for _ in range(wanted - len(working)):
            self._spawn("executor", pool, slots)

    def _drain(self, seat: ActorRecord) -> None:
        seat.member = seat.member.model_copy(update={"draining": True})
        if seat.place is None:
            self.dismiss(seat.member.address)

    def _announce(self) -> None:
        # Messages to the three single actors wait for them. An executor is given work only once it can do it.
        members = [seat.member for seat in self.seats.values() if seat.place or seat.member.role != "executor"]
        if members == self._roster.members:
            return
        roster = Roster(version=self._roster.version + 1, generation=self._roster.generation, members=members)
        if any(roster.address(role) != self._roster.address(role) for role in ("orchestrator", "scheduler")):
            roster.generation += 1
        self._roster = roster
        self._publish(roster)

    def _spawn(self, role: Role, pool: str | None, slots: int, refusal: str | None = None) -> None:
        member = Member(address=f"{role}-{uuid.uuid4().hex[:20]}", role=role, pool=pool, slots=slots)
        seat = self.seats[member.address] = ActorRecord(
            member, self._embody(member, refusal), refusing=refusal is not None
        )
        self._keep(asyncio.create_task(self._attend(seat), name=member.address))

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _attend(self, seat: ActorRecord) -> None:
        error = None
        try:
            place = await seat.body.start()
            if not seat.dismissed:
                seat.place, seat.born = place, time.monotonic()
                if all(other.place for other in self.seats.values() if other.member.role != "executor"):
                    self.ready.set()
                self._adjust()
            await seat.body.watch()
        except ActorFailed as failure:
            error = str(failure)
        await seat.body.bury()
        del self.seats[seat.member.address]
        if self._open and not seat.dismissed:
            self._mourn(seat, error)
        self._adjust()

    def _mourn(self, seat: ActorRecord, error: str | None) -> None:
        member = seat.member
        log.info("%s died%s", member.address, f": {error}" if error else "")
        self.restarts[member.role] += not member.draining
        kind = member.pool or member.role
        if seat.place and (error is None or time.monotonic() - seat.born > SETTLED):
            del self._failures[kind]
            return
        self._failures[kind] += 1
        if self._failures[kind] < MAX_FAILURES:
            return
        del self._failures[kind]
        if member.role == "executor":
            reason = f"The executors of specialist {kind!r} cannot start: {error}"
            self._refusals[kind] = reason, time.monotonic() + REFUSAL_TIME
            log.warning("%s", reason)
        else:
            self.failure = PlanrayError("actor_failed", f"The {member.role.capitalize()} keeps failing: {error}")
            self.ready.set()
            self._give_up(self.failure)
