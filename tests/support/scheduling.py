"""Drives a `SchedulerCore` by hand."""

from itertools import count

from planray.contracts.protocol import HOST, Attempt, Member, Release, Reset, Roster
from planray.contracts.settings.core import Settings
from planray.runtime.scheduling.scheduler import SchedulerCore


def executor(address, slots=1, pool="default", draining=False):
    return Member(address=address, role="executor", pool=pool, slots=slots, draining=draining)


class SchedulerHarness:
    """A `SchedulerCore`, with the test in the place of the Orchestrator, the host and the clock."""

    def __init__(self, *executors, tools=(), generation=1, reset=True, owner=None, **settings):
        self.core = SchedulerCore(Settings(**settings), {tool.name: tool for tool in tools}, owner)
        self.now = 1000.0
        self.tickets = count(1)
        self.running = {}
        self.said = []
        self.set_roster(*executors, generation=generation)
        if reset:
            self.tell(Reset(running=[]))

    def set_roster(self, *executors, generation=1):
        members = [Member(address="o", role="orchestrator"), *executors]
        self.tell(Roster(version=1, generation=generation, members=members), HOST)

    def tell(self, message, sender="o"):
        self.core.handle(sender, message, self.now)

    def attempt(self, run="r", tool="t", pool="default", **fields):
        return Attempt(ticket=next(self.tickets), run=run, step="s", number=1, tool=tool, pool=pool, args={}, **fields)

    def add(self, n=1, **fields):
        for _ in range(n):
            self.tell(attempt := self.attempt(**fields))
        return attempt.ticket

    def start(self):
        out = self.core.dispatch(self.now)
        self.said += [(to, message) for to, message in out if not isinstance(message, Attempt)]
        started = {message.ticket: (to, message) for to, message in out if isinstance(message, Attempt)}
        self.running |= started
        return [attempt for _, attempt in started.values()]

    def finish(self, *tickets):
        for ticket in tickets or list(self.running):
            del self.running[ticket]
            self.tell(Release(ticket=ticket))

    def order(self, rounds):
        started = []
        for _ in range(rounds):
            started += self.start()
            self.finish()
        return started

    def sent(self, kind):
        return [(to, message) for to, message in self.said if isinstance(message, kind)]
