"""The shipped Orchestrator core with one run, and a test in the place of the Scheduler and the executors."""

from itertools import count

from planray.contracts.decisions import Amend
from planray.contracts.events import RunCreated
from planray.contracts.plan import Plan
from planray.contracts.protocol import HOST, Adopt, Attempt, Claim, Finished, Grant, Roster
from planray.contracts.records import decode
from planray.contracts.results import Failure
from planray.contracts.settings.core import Settings
from planray.contracts.tools import ToolSpec
from planray.runtime.engine.active_run import EngineContext
from planray.runtime.engine.offline import begin
from planray.runtime.engine.orchestrator import OrchestratorCore
from planray.runtime.journal.interface import Adopted, InboxEntry
from planray.runtime.state.report import report

CATALOG = {"pay": ToolSpec(name="pay"), "look": ToolSpec(name="look", effect="read")}


def _raise(run, error):
    raise error


class CoreHarness:
    def __init__(self, *steps, catalog=CATALOG, validate=True, stopwatch=float, settings=None, output=None, **created):
        self.now = 0
        self.blobs = {}
        self.queue = {}
        """The attempts that have been sent and not yet taken, by step."""
        self.granted = []
        self.answers = {}
        self._entries = count(1)
        context = EngineContext(Settings(**settings or {}), catalog, validate=validate, stopwatch=stopwatch)
        self.core = OrchestratorCore(context, self.blobs.__getitem__, _raise)
        self.core.handle(HOST, Roster(version=1, generation=1, members=[]), 0)
        self.core.handle(HOST, Adopt(runs=["r"]), 0)
        self.stored = begin(RunCreated(uid="u", **created), Plan(steps=steps, output=output), "ada")
        self.core.load({"r": Adopted(1, list(self.stored))}, 0)
        self.run = self.core.runs["r"]
        self.turn()

    @property
    def result(self):
        return report(self.run.state)

    def turn(self, has_time=lambda: True):
        """Advance, and take what is ready as if it had been stored."""
        self.core.advance(self.now, has_time)
        ready = self.core.take_ready()
        for append in ready.appends:
            self.blobs.update(append.blobs)
            self.stored += decode(append.events)
        self.answers |= {answer.entry: answer.refusal for answer in ready.answers}
        for _, message in ready.messages:
            if isinstance(message, Attempt):
                self.queue[message.step] = message
            elif isinstance(message, Grant):
                self.granted.append(message.ticket)
        return ready

    def tell(self, message):
        self.core.handle("executor", message, self.now)

    def claim(self, step):
        """The step's attempt, if its claim is granted."""
        attempt = self.queue.pop(step)
        self.tell(Claim(ticket=attempt.ticket, args=attempt.args))
        self.turn()
        return attempt if attempt.ticket in self.granted else None

    def finish(self, attempt, outcome="returned", *, turn=True, **fields):
        error = None if outcome == "returned" else Failure(code=outcome, message=outcome)
        self.tell(Finished(ticket=attempt.ticket, outcome=outcome, started=0, ended=self.now, error=error, **fields))
        if turn:
            self.turn()

    def call_all(self, outcomes=None):
        """Make each queued call that is granted, until none is left. Returns their steps."""
        made = []
        while self.queue:
            if attempt := self.claim(next(iter(self.queue))):
                made.append(attempt.step)
                self.finish(attempt, (outcomes or {}).get(attempt.step, "returned"))
        return made

    def decide(self, decision):
        """The decision's refusal, if it is refused."""
        entry = next(self._entries)
        self.core.decide([InboxEntry(entry, "r", decision)], self.now)
        self.turn()
        return self.answers[entry]

    def amend(self, *steps):
        return self.decide(Amend(by="ada", plan=Plan(steps=steps)))
