"""One run as its journal tells it, read without the core's fold. Each event is checked against those before it."""

from collections import Counter

from planray.contracts import events as ev
from planray.contracts.events import step_name
from planray.contracts.results import ACTIVE, ENDED
from planray.contracts.values import Ref, unpack
from simulation import broken, tools
from simulation.broken import (
    COMMIT_THEN_RELEASE,
    EVERY_RUN_ENDS,
    KEEPS_THE_PAST,
    LIMITS_HOLD,
    NOT_PERMISSION,
    PLAN_FIRST,
    STOP_MEANS_STOP,
)


class Story:
    def __init__(self, run, load):
        self.run, self._load = run, load
        self.status = "planning"
        self.cancelled = self.forked = False
        self.has_ended = False
        """It stays true if a rollback opens the run again."""
        self.rewinds = 0
        self.budget = {}
        self.versions = {}
        """The current one for each scope."""
        self.history = []
        self.planned, self.drafted = set(), set()
        """The tags of the calls that a committed plan or agent's reply has, and that a draft has."""
        self.started, self.succeeded, self.answered = set(), set(), set()
        self.tokens = set()
        """Of the results that are stored."""
        self.claims = {}
        """By executor and ticket, each with the denials that came before it."""
        self.effects = {}
        self.writing = set()
        self.waits = {}
        self.approvals = {}
        """The call that each step may make."""
        self.denials = frozenset()
        self.edited = False
        self.attempts = {}
        """The latest to start, by step."""
        self.write_ends = {}
        """By step, how the latest attempt at the call itself ended."""
        self.active = self._last_at = 0
        """The seconds that count against a time budget."""
        self.halted = False
        self.saves = set()
        self.saved = {}
        """By step, the state that its next attempt must find."""
        self.signal_ids = set()
        self._signals = {}
        """The names of those that no step has taken, by the number of their event."""
        self._count = 0
        self._sleeps = {}
        """By step, how long it was told to sleep until. It is taken out when its timer fires."""
        self._failures = Counter()
        self._replans = 0
        self._done = {}
        """The top-level steps that succeeded whole, by name, as they were written."""
        self._flawed = set()

    def _require(self, holds, promise, detail):
        broken.require(holds, promise, self.run, detail)

    def value(self, value):
        return unpack(self._load(value.digest)) if type(value) is Ref else value

    def read(self, event):
        self._count += 1
        if self._last_at and self.status in ACTIVE and not isinstance(event, ev.RunAdopted):
            self.active += max(event.at - self._last_at, 0)
        self._last_at = max(self._last_at, event.at)
        match event:
            case ev.RunCreated():
                self.created, self.budget = event, event.budget.limits()
            case ev.RunResumed() if event.budget:
                self.budget |= event.budget.limits()
            case ev.RunHalted():
                self.halted, self.cancelled = True, event.cause == "cancel"
            case ev.RunPaused() if event.error and "budget time" in event.error.message:
                spent = self.active >= self.budget["time"] - 1e-3
                self._require(spent, broken.TIME_HOLDS, f"it is out of time after only {self.active:.2f} s")
            case ev.RolledBack() | ev.RunForked():
                self._rewound(event)
            case ev.StatusChanged():
                self._status_changed(event)
            case ev.StepDrafted():
                self.drafted.update(tools.found(event.draft.data(), "tag"))
            case ev.PlanCommitted():
                self._plan_committed(event.version)
            case ev.StepStarted():
                again = step_name(event.step) in self._done
                self._require(not again, KEEPS_THE_PAST, f"{event.step} had succeeded, is unchanged, and runs again")
                self.started.add(event.step)
                if type(event.value) is float:
                    self._sleeps[event.step] = event.value
            case ev.SignalReceived():
                self._require(event.id not in self.signal_ids, broken.SIGNAL, f"{event.id} is stored twice")
                self.signal_ids.add(event.id)
                self._signals[self._count] = event.name
            case ev.StepFinished():
                self._step_finished(event)
            case ev.AttemptStarted():
                self._attempt_started(event)
            case ev.AttemptEnded():
                self._attempt_ended(event)
            case ev.StateSaved():
                self.saves.add(event.state)
                self.saved[event.step] = event.state
            case ev.EffectChanged():
                self.effects[event.step] = event.effect
            case ev.WaitOpened():
                self.waits[event.wait.id] = event
            case ev.WaitClosed():
                self._wait_closed(self.waits.pop(event.wait), event)

    def _rewound(self, event):
        self.status, self.halted, self.cancelled = "running", False, False
        self.rewinds += 1
        self._done = {name: step for name, step in self._done.items() if name in event.kept}
        if isinstance(event, ev.RunForked):
            self.forked, self._replans, self.active = True, 0, 0
            if not event.retry:
                self._signals = {}

    def _status_changed(self, event):
        self.status = event.status
        self._require(event.status != "waiting" or self.waits, EVERY_RUN_ENDS, "it waits for nothing")
        if event.status == "waiting":
            missed = {opened.wait.signal for opened in self.waits.values()} & set(self._signals.values())
            self._require(not missed, broken.SIGNAL, f"it waits for {missed}, which it has")
        self._require(event.status not in ("failed", "partial") or event.error, EVERY_RUN_ENDS, "it does not say why")
        if event.status in ENDED:
            self.has_ended = True
            self._require(not self.writing, STOP_MEANS_STOP, f"it ended while {self.writing} was under way")
            unknown = {step for step, effect in self.effects.items() if effect == "unknown"}
            unlisted = unknown - {opened.step for opened in self.waits.values()}
            self._require(not unlisted, broken.ONCE, f"it ended without listing the unknown {unlisted}")

    def _plan_committed(self, version):
        earlier = self.versions.get(version.scope)
        self.versions[version.scope] = version
        self.history.append(version)
        self.planned.update(tools.found(version.plan.data(), "tag"))
        lineage = (earlier.version + 1, earlier.version) if earlier else (1, None)
        self._require((version.version, version.parent) == lineage, PLAN_FIRST, "a version is out of line")
        if not earlier:
            for meter, limit in version.plan.budget.limits().items() if version.plan.budget else ():
                self.budget[meter] = min(limit, self.budget.get(meter, limit))
            return
        old, new = ({step.id: step for step in one.plan.steps} for one in (earlier, version))
        changed = {id for id in old.keys() | new.keys() if old.get(id) != new.get(id)}
        told = {change.step for change in version.diff} - {None}
        self._require(version.author and version.trigger != "initial", KEEPS_THE_PAST, "a version has no cause")
        self._require(told == changed, KEEPS_THE_PAST, f"the diff has {told}, and {changed} changed")
        if version.by_planner and version.trigger not in ("rollback", "fork"):
            kept = set(earlier.plan.constraints) <= set(version.plan.constraints)
            self._require(kept, KEEPS_THE_PAST, "a constraint was dropped")
            self._replans += version.trigger != "amended"
            self._require(self._replans <= self.created.replan.max, LIMITS_HOLD, "it was replanned too often")
        if not version.scope:
            self._done = {id: step for id, step in self._done.items() if id not in changed}
            self._flawed -= changed

    def _step_finished(self, event):
        name = step_name(event.step)
        if event.status == "failed":
            self._flawed.add(name[: len("s000000")])
        elif event.status == "succeeded":
            self.succeeded.add(name)
            steps = self.versions[""].plan.steps if "" in self.versions and name not in self._flawed else ()
            if self._is_latest(event.step):
                self._done |= {step.id: step for step in steps if step.id == name}

    def _is_latest(self, key):
        """Whether the step is its first instance in a plan that has never changed, so surely not a replaced one."""
        return "@" not in key and sum(not version.scope for version in self.history) == 1 and not self.rewinds

    def _attempt_started(self, event):
        step = event.step
        self.attempts[step] = event
        if event.kind == "reconcile":
            return
        # A write that ended before its claim is stored as an attempt too, but its tool was never called.
        called = event.claimed or event.tool not in tools.CATALOG or tools.CATALOG[event.tool].effect == "read"
        again = called and step in self.answered
        self._require(not again, COMMIT_THEN_RELEASE, f"the result of {step} is computed again")
        self._require(self._failures[step] < tools.MOST_ATTEMPTS, LIMITS_HOLD, f"{step} has had all its attempts")
        if event.claimed:
            self._require(not self.cancelled, STOP_MEANS_STOP, f"{step} was granted after the cancel")
            if "time" in self.budget and not self.halted:
                in_time = self.active <= self.budget["time"] + 0.02
                self._require(in_time, broken.TIME_HOLDS, f"{step} was granted after {self.active:.2f} s")
            self.claims[event.executor, event.ticket] = self.denials
        if event.effect != "read":
            self.writing.add(step)

    def _attempt_ended(self, event):
        step, kind = event.step, self.attempts[event.step].kind
        self.writing.discard(step)
        if kind == "call" or event.late:
            self.write_ends[step] = event
        if event.outcome == "returned":
            self.saved.pop(step, None)
        if event.outcome == "returned" and not event.error:
            self.answered.add(step)
            output = self.value(event.output)
            self.tokens.update(tools.found(output, "token"))
            if kind == "turn":
                self.planned.update(tools.found(output, "tag"))
        elif kind != "reconcile" and not event.late and event.outcome in ("transient", "raised", "timeout", "refused"):
            self._failures[step] += 1

    def _wait_closed(self, opened, event):
        wait = opened.wait
        if wait.kind == "timer" and event.verdict != "superseded":
            due = self._sleeps.pop(event.step, None)
            self._require(due is not None and event.at >= due, broken.TIMER, f"{event.step} fires early or again")
        elif wait.kind == "signal" and event.verdict == "answered":
            held = self._signals.pop(event.signal, None) == wait.signal
            self._require(held, broken.SIGNAL, f"{event.step} takes a signal that is not there")
        elif wait.kind == "approval":
            args = {name: self.value(value) for name, value in wait.args.items()}
            if event.verdict == "denied":
                self.denials |= {tools.token(wait.tool, args)}
            elif event.verdict == "approved":
                late = wait.expires and event.at > wait.expires
                self._require(not late, NOT_PERMISSION, f"{wait.id} was approved after it expired")
                self.approvals[event.step] = (wait.tool, args | (event.value or {}))
                self.edited |= bool(event.value)
        elif event.verdict == "applied":
            self.answered.add(event.step)
            self.tokens.update(tools.found(event.value, "token"))
        elif event.value == "retry":
            self.answered.discard(event.step)
            self._failures[event.step] = 0
