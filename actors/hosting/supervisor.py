"""Keeps a runtime's actors alive and its pools at their size, and writes the roster.

Every actor is created here. An address is used once, and leaves the roster only when its actor is dead. If that
is a report and not proof, as when Ray loses a node, the roster goes on naming the executor as `unproven`.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from planray.contracts.errors import PlanrayError
from planray.contracts.protocol import PLANNER_POOL, Load, Loads, Member, Role, Roster, Unproven
from planray.contracts.settings.core import Settings
from planray.runtime import clock
from planray.runtime.scheduling.autoscale import PoolSize

log = logging.getLogger("planray.actors")

SINGLE_ROLES: tuple[Role, ...] = ("orchestrator", "scheduler", "replanner")
PLANNER_SLOTS = 256
MAX_FAILURES = 3
"""Failed starts in a row, after which the error goes to the user."""
STABLE_TIME = 10.0
"""An actor that has lived this many seconds has started well."""
STOP_TIME = 5.0
"""How long an actor may take to close what it holds."""
POOL_RETRY_TIME = 30.0
"""How long a pool that cannot start refuses its work before it is tried again."""


class ActorFailed(Exception):
    """The actor could not start, or its own code raised."""


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, PlanrayError) else f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class ActorLocation:
    """The process and the node that an actor runs in."""

    pid: int
    node: str


@dataclass(frozen=True)
class Death:
    """What is known of an actor's end."""

    proven: bool
    """Whether its process was seen to be gone. If not, it may still be running."""
    bound: float = math.inf
    """Without proof: in how many seconds from now its lease will have run out."""


class ActorProcess(Protocol):
    """What an actor runs in: a process or a task."""

    async def start(self) -> ActorLocation:
        """Return once the actor is ready. This and `watch` raise `ActorFailed`."""

    async def watch(self) -> None:
        """Return when the actor has died, or has stopped answering and must be killed."""

    async def stop(self) -> None:
        """Let the actor close what it holds, for a bounded time, then kill it."""

    def kill(self) -> None: ...

    async def ensure_dead(self) -> Death:
        """Kill it if need be, and return when it is proven dead or when no proof can be had."""


@dataclass(eq=False)
class ActorRecord:
    """What the supervisor knows of one actor, from its creation until it is known to be dead."""

    member: Member
    process: ActorProcess
    is_failed_pool: bool
    location: ActorLocation | None = None
    """None until the actor has started."""
    retired: bool = False
    """Whether it was stopped on purpose, so that its death is not a failure."""
    started_at: float = field(default_factory=clock.monotonic)


class Supervisor:
    """Starts the actors, replaces those that die, and resizes the pools.

    `publish` is called with each new roster, and `on_failure` when the Orchestrator, the Scheduler or the Replanner has
    failed `MAX_FAILURES` times in a row.
    """

    def __init__(
        self,
        settings: Settings,
        pools: list[str],
        create_process: Callable[[Member, str | None], ActorProcess],
        publish: Callable[[Roster], None],
        on_failure: Callable[[PlanrayError], None],
        mark: str = "",
    ) -> None:
        self._settings = settings
        self._create_process = create_process
        self._publish = publish
        self._on_failure = on_failure
        self._mark = mark
        """Ends each address."""
        self.sizes = {pool: PoolSize(settings.specialist(pool)) for pool in pools}
        """The wanted size of each pool that is configured, has tools, or has been given work."""
        self.actors: dict[str, ActorRecord] = {}
        """By address, every actor that is not known to be dead: starting, serving, draining or being killed."""
        self.loads = Loads(pools={}, busy={})
        """The Scheduler's latest report."""
        self.restarts: Counter[str] = Counter()
        """By role, how many actors have died unasked or been replaced as stuck."""
        self.failure: PlanrayError | None = None
        self.ready = asyncio.Event()
        """Set when the Orchestrator, the Scheduler and the Replanner have all started, or cannot."""
        self._roster = Roster(version=0, generation=0, members=[])
        self._unproven: dict[str, Unproven] = {}
        """For the roster. An entry is never removed, because a run that is loaded later may name that executor."""
        self._failures: Counter[str] = Counter()
        """Failed starts in a row, by pool or, for an actor that has none, by role."""
        self._failed_pools: dict[str, tuple[str, float]] = {}
        """The pools that cannot start, each with the reason and the monotonic time at which to try again."""
        self._tasks: set[asyncio.Task[None]] = set()
        """The unfinished tasks that supervise or stop an actor."""
        self._timer: asyncio.TimerHandle | None = None
        self._open = False
        self._abandoned = False

    def start(self) -> None:
        """Start the actors; after a failure, try again."""
        if not self._abandoned:
            self._open, self.failure = True, None
            self._adjust()

    def abandon(self, error: PlanrayError) -> None:
        """Fail for good, because what the actors run on has gone. Those that are left are killed."""
        self._open, self._abandoned = False, True
        self._fail(error)
        for actor in self.actors.values():
            actor.process.kill()

    def trouble(self) -> str | None:
        started = {actor.member.role for actor in self.actors.values() if actor.location}
        if missing := [role for role in SINGLE_ROLES if role not in started]:
            return f"the {missing[0].capitalize()} is starting"
        return "no executor can be started" if self._failed_pools.keys() >= self.sizes.keys() else None

    async def close(self, graceful: bool) -> None:
        self._open = False
        if self._timer:
            self._timer.cancel()
        try:
            await self._stop_all(graceful)
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=STABLE_TIME)
        finally:
            # Also at a second Ctrl-C: a task that was left might call Ray after its shutdown.
            for task in list(self._tasks):
                task.cancel()

    async def _stop_all(self, graceful: bool) -> None:
        try:
            if graceful:
                await asyncio.gather(*(actor.process.stop() for actor in self.actors.values()))
        finally:
            for actor in self.actors.values():
                actor.process.kill()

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
        if (actor := self.actors.get(address)) and not actor.member.draining:
            self.restarts[actor.member.role] += 1
            if actor.member.role == "executor":
                self._drain(actor)
                self._adjust()
            else:
                self.retire(address)

    def retire(self, address: str) -> None:
        """Stop an actor on purpose."""
        if (actor := self.actors.get(address)) and not actor.retired:
            actor.retired = True
            self._track(asyncio.create_task(actor.process.stop()))

    def note_unproven(self, address: str, bound: float) -> None:
        """Tell the actors that an executor may still be writing, and again when `bound` seconds have passed."""
        if self._unproven.get(address, "unbounded") != "unbounded":
            return
        self._unproven[address] = "unbounded" if bound == math.inf else "within_bound"
        if bound != math.inf:
            asyncio.get_running_loop().call_later(bound, self._assume_stopped, address)
        self._adjust()

    def _assume_stopped(self, address: str) -> None:
        self._unproven[address] = "assumed_stopped"
        self._adjust()

    def _adjust(self) -> None:
        """Start and drain actors until they match what is wanted, and publish the roster if it has changed."""
        if not self._open or self.failure:
            return
        present = {actor.member.role for actor in self.actors.values()}
        for role in SINGLE_ROLES:
            if role not in present:
                self._spawn(role, *((PLANNER_POOL, PLANNER_SLOTS) if role == "replanner" else (None, 0)))
        now = clock.monotonic()
        self._failed_pools = {pool: failed for pool, failed in self._failed_pools.items() if failed[1] > now}
        for pool, size in self.sizes.items():
            size.update(self.loads.pools.get(pool) or Load(), now)
            self._resize(pool, size.wanted)
        self._publish_roster()
        moments = [size.shrink_at for size in self.sizes.values() if size.shrink_at is not None]
        moments += [until for _, until in self._failed_pools.values()]
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(min(moments) - now, self._adjust) if moments else None

    def _resize(self, pool: str, wanted: int) -> None:
        actors = [actor for actor in self.actors.values() if actor.member.pool == pool and not actor.member.draining]
        slots = self._settings.specialist(pool).concurrency
        if pool in self._failed_pools:
            if not actors:
                self._spawn("executor", pool, slots, self._failed_pools[pool][0])
            return
        working = [actor for actor in actors if not actor.is_failed_pool]
        working.sort(key=lambda actor: (actor.location is None, -self.loads.busy.get(actor.member.address, 0)))
        for actor in [*working[wanted:], *(actor for actor in actors if actor.is_failed_pool)]:
            self._drain(actor)
        for _ in range(wanted - len(working)):
            self._spawn("executor", pool, slots)

    def _drain(self, actor: ActorRecord) -> None:
        actor.member = actor.member.model_copy(update={"draining": True})
        if actor.location is None:
            self.retire(actor.member.address)

    def _publish_roster(self) -> None:
        # The Orchestrator, Scheduler and Replanner are listed while they start, since messages to them can wait. An
        # executor is listed only once it has started, so that no attempt is placed on one that may never start.
        members = [actor.member for actor in self.actors.values() if actor.location or actor.member.role != "executor"]
        if (members, self._unproven) == (self._roster.members, self._roster.unproven):
            return
        roster = Roster(self._roster.version + 1, self._roster.generation, members, dict(self._unproven))
        if any(roster.address(role) != self._roster.address(role) for role in ("orchestrator", "scheduler")):
            roster.generation += 1
        self._roster = roster
        self._publish(roster)

    def _spawn(self, role: Role, pool: str | None, slots: int, start_error: str | None = None) -> None:
        member = Member(address=f"{role}-{clock.token(10)}{self._mark}", role=role, pool=pool, slots=slots)
        actor = self.actors[member.address] = ActorRecord(
            member, self._create_process(member, start_error), is_failed_pool=start_error is not None
        )
        self._track(asyncio.create_task(self._supervise(actor), name=member.address))

    def _track(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _supervise(self, actor: ActorRecord) -> None:
        """Follow one actor from its start to its death. Only then does it leave the roster."""
        error = None
        try:
            location = await actor.process.start()
            if not actor.retired:
                actor.location, actor.started_at = location, clock.monotonic()
                if all(other.location for other in self.actors.values() if other.member.role != "executor"):
                    self.ready.set()
                self._adjust()
            await actor.process.watch()
        except ActorFailed as failure:
            error = str(failure)
        death = await actor.process.ensure_dead()
        if not death.proven:
            log.warning("%s is taken for dead without proof, so its writes may still land", actor.member.address)
            self.note_unproven(actor.member.address, death.bound)
        del self.actors[actor.member.address]
        if self._open and not actor.retired:
            self._on_death(actor, error)
        self._adjust()

    def _on_death(self, actor: ActorRecord, error: str | None) -> None:
        """Count an unexpected death. After too many failed starts, fail the pool or the whole runtime."""
        member = actor.member
        log.info("%s died%s", member.address, f": {error}" if error else "")
        self.restarts[member.role] += not member.draining
        kind = member.pool or member.role
        if actor.location and (error is None or clock.monotonic() - actor.started_at > STABLE_TIME):
            del self._failures[kind]
            return
        self._failures[kind] += 1
        if self._failures[kind] < MAX_FAILURES:
            return
        del self._failures[kind]
        if member.role == "executor":
            reason = f"The executors of specialist {kind!r} cannot start: {error}"
            self._failed_pools[kind] = reason, clock.monotonic() + POOL_RETRY_TIME
            log.warning("%s", reason)
        else:
            self._fail(PlanrayError("actor_failed", f"The {member.role.capitalize()} keeps failing: {error}"))

    def _fail(self, error: PlanrayError) -> None:
        self.failure = error
        self.ready.set()
        self._on_failure(error)
