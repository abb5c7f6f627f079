"""One runtime: its host keeps the roster, replaces the dead, and repeats its runs and requests in each generation."""

from itertools import count

from planray.contracts import protocol as msg
from simulation.drivers import Orchestrator, Scheduler
from simulation.executor import Executor
from simulation.network import Actor

BODIES = {"orchestrator": Orchestrator, "scheduler": Scheduler, "executor": Executor, "replanner": Executor}


class Host(Actor):
    def __init__(self, sim):
        super().__init__(sim, self, msg.HOST)
        self.owner = sim.fresh("owner")
        self.actors = {msg.HOST: self}
        self.runs = {}
        """Those it holds, each with whether it was adopted again while it was held."""
        self.requests = {}
        self.last_dispatch = {}
        self._members = {}
        self._unconfirmed = set()
        self._ids = count(1)
        self._spawn("orchestrator")
        self._spawn("scheduler")
        self._spawn("replanner", msg.PLANNER_POOL, 8)
        for name, pool in sim.settings.specialists.items():
            for _ in range(pool.executors):
                self._spawn("executor", name, pool.concurrency)
        self._announce()

    def living(self, kind=Actor):
        return [
            actor for actor in self.actors.values() if actor.alive and actor is not self and isinstance(actor, kind)
        ]

    def adopt(self, run, unconfirmed=()):
        self._unconfirmed.update(unconfirmed)
        self.runs[run] = run in self.runs
        self._tell(msg.Adopt(runs=[run], unconfirmed=sorted(self._unconfirmed)))

    def nudge(self):
        self._tell(msg.Nudge())

    def request(self, kind, **fields):
        request = kind(id=next(self._ids), **fields)
        self.requests[request.id] = request
        self._tell(request)

    def kill(self, actor, moment="at random"):
        if actor.alive:
            self.sim.note(actor.address, f"dies {moment}", count=f"death {moment}")
            actor.die()
            self.later(self.sim.random.random() / 3, self._bury, actor.address)

    def crash(self, orphans=False):
        """Everything dies. With `orphans`, the executors go on for a while, with nobody to hear them."""
        self.sim.note(self.owner, "ends")
        self.die()
        for actor in self.living():
            if orphans and isinstance(actor, Executor):
                actor.later(self.sim.random.random() * 3, actor.die)
            else:
                actor.die()

    def turn(self, batch):
        for _, message in batch:
            match message:
                case msg.Reply():
                    if isinstance(self.requests.pop(message.id, None), msg.Drain):
                        return self.crash()
                case msg.Dismissed():
                    self._dismissed(message)
                case msg.Jammed() if (member := self._members.get(message.executor)) and not member.draining:
                    self._members[member.address] = member.model_copy(update={"draining": True})
                    self._spawn(member.role, member.pool, member.slots)
                    self._announce()
                case msg.Emptied():
                    self.kill(self.actors[message.executor], "drained")
        return None

    def _dismissed(self, message):
        if self.runs.pop(message.run, False):
            self.adopt(message.run)
        elif message.error:
            self.requests = {id: one for id, one in self.requests.items() if getattr(one, "run", None) != message.run}

    def _tell(self, message):
        self.send(self.post.roster.address("orchestrator"), message)

    def _spawn(self, role, pool=None, slots=0):
        address = self.sim.fresh(role)
        self._members[address] = msg.Member(address=address, role=role, pool=pool, slots=slots)
        self.actors[address] = BODIES[role](self.sim, self, address)

    def _bury(self, address):
        member = self._members.pop(address)
        if not member.draining:
            self._spawn(member.role, member.pool, member.slots)
        self._announce()

    def _announce(self):
        earlier = self.post.roster
        roster = msg.Roster(
            version=earlier.version + 1, generation=earlier.generation, members=[*self._members.values()]
        )
        renewed = any(roster.address(role) != earlier.address(role) for role in ("orchestrator", "scheduler"))
        roster.generation += renewed
        self.post.publish(roster)
        self.flush_soon()
        if renewed:
            self._tell(msg.Adopt(runs=list(self.runs), unconfirmed=sorted(self._unconfirmed)))
            for request in self.requests.values():
                self._tell(request)
