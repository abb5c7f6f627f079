"""The people who submit runs, answer their waits, meddle with them, and resume those that nobody owns.

They use the shipped control plane, as the API does. They may say no, but they never lie about an effect.
"""

import asyncio
from dataclasses import dataclass

from planray.contracts import decisions as dec
from planray.contracts.errors import PlanrayError
from planray.contracts.planning import Goal
from planray.contracts.results import ENDED
from planray.contracts.tools import Principal
from planray.contracts.usage import Budget
from planray.control.plane import RunRequest
from planray.runtime.language.validator import validate
from simulation import tools
from simulation.broken import SIGNAL, require
from simulation.faults import Injected
from simulation.plans import Author
from simulation.runtime import is_alive

BY = "ada"
BUDGETS = [{"tool_calls": 3}, {"tool_calls": 8}, {"tokens": 900}, {"model_calls": 2}, {"cost": 0.15}, {"time": 1.5}]


@dataclass(eq=False)
class Errand:
    """One thing that a person is doing to a run, and that has not returned."""

    kind: str
    run: str
    process: object


class People:
    def __init__(self, sim):
        self.sim, self.random, self.journal = sim, sim.random, sim.journal
        self.twins = []
        """Pairs of runs of the same plan."""
        self._errands = []
        self._seen_ended = set()

    def errands(self):
        self._errands = [errand for errand in self._errands if errand.process.alive]
        return self._errands

    def start(self, kind, run, process, action):
        """Have `process` await `action(process)`. A refusal is no failure of the seed: people just look again."""

        async def do():
            await process.opened.wait()
            try:
                await action(process)
            except PlanrayError as error:
                self.sim.note(f"{BY} to {run}", f"cannot {kind}: {error.message}", count=f"refused {error.code}")
            except Injected:
                pass
            finally:
                self._errands = [other for other in self._errands if other is not errand]

        errand = Errand(kind, run, process)
        self._errands.append(errand)
        process.spawn(do)

    def submit(self):
        sim, random = self.sim, self.random
        if random.random() < 0.3:
            self._create(None, Goal(objective=sim.fresh("g"), constraints=["be careful"]))
            return
        plan = Author(random, sim.fresh("p")).whole_plan()
        if random.random() < 0.1:
            plan["budget"] = random.choice(BUDGETS)
        runs = [
            self._create(plan, None, delay) for delay in [0, random.choice([0, 1, 1])][: 1 + (random.random() < 0.35)]
        ]
        if len(runs) == 2:
            self.twins.append(runs)

    def _create(self, plan, goal, delay=0):
        random, run = self.random, self.sim.fresh("r")
        served = bool(self.sim.fleet)
        request = RunRequest(
            goal,
            {},
            Principal(tenant=random.choice(["north", "south"])),
            review=random.random() < 0.12,
            budget=Budget(**random.choice(BUDGETS)) if random.random() < 0.3 else None,
            priority=random.choice([0, 0, 1]),
        )

        async def submit(runtime):
            await asyncio.sleep(delay)
            await runtime.plane.submit(run, plan and runtime.plane.admission.plan(plan, ()), request, served=served)
            self.watch(run, runtime)

        self.start("submit", run, self.sim.runtime, submit)
        return run

    def watch(self, run, runtime):
        self.start("watch", run, runtime, lambda _: runtime.runs.result(run))

    def attend(self):
        """Look at every run once."""
        calm = self.sim.faults.stopped
        busy = {(errand.kind, errand.run) for errand in self.errands()}
        for run, story in list(self.sim.promises.stories.items()):
            if ("decide", run) not in busy:
                self._look_at(run, story, calm)
            unfinished = story.status not in ENDED or self.journal.rows[run].quarantine
            left_to_servers = self.sim.fleet and not (story.forked or self.journal.rows[run].quarantine)
            idle = ("resume", run) not in busy and unfinished and self._is_ownerless(run) and not left_to_servers
            if idle and (calm or self.random.random() < 0.5):
                self._resume(run)
            if story.status in ENDED - {"succeeded"} and run not in self._seen_ended:
                self._seen_ended.add(run)
                if len(self.sim.promises.stories) < 5 and self.random.random() < 0.2:
                    self._retry(run)

    def _look_at(self, run, story, calm):
        if unanswered := self.journal.decisions(run):
            # Whoever posted it has died or got an error. With no owner to apply it, the person says it again.
            if self._is_ownerless(run):
                self._decide(run, unanswered[-1])
            return
        for opened in list(story.waits.values()):
            if calm or self.random.random() < 0.4:
                self._answer(run, opened)
        if story.status == "paused" and (calm or self.random.random() < 0.4):
            larger = {meter: limit * 2 + (meter != "cost") for meter, limit in story.budget.items()}
            self._decide(run, dec.Resume(by=BY, budget=Budget(**larger)))

    def _is_ownerless(self, run):
        owner = self.journal.rows[run].owner
        if not is_alive(owner, self.sim):
            return True
        host = not self.sim.fleet and getattr(self.sim.owners[owner].runs, "host", None)
        return bool(host and host.failure)

    def _resume(self, run):
        async def resume(runtime):
            self.sim.note(runtime.name, f"takes {run}", count="resume")
            unpause = self.journal.rows[run].quarantine is not None
            await runtime.runs.resume(run, BY, None, accept_changes=False, unpause=unpause)
            self.watch(run, runtime)

        self.start("resume", run, self.sim.runtime, resume)

    def _answer(self, run, opened):
        wait, random, ledger = opened.wait, self.random, self.sim.ledger
        contrary = not self.sim.faults.stopped and random.random() < 0.3
        if wait.kind in ("timer", "earlier_message", "budget"):
            return
        if wait.kind == "signal":
            self._signal(run, wait.signal)
        elif wait.kind == "outcome_unknown":
            if self.sim.conversation and self.sim.conversation.tries_again(wait.key):
                return
            if not (ledger.is_open(wait.key) or self._may_yet_begin(wait.key)):
                deed = ledger.landed(wait.key)
                output = deed and tools.result(deed.tool, deed.args)
                self._decide(run, dec.Resolve(by=BY, wait=wait.id, applied=bool(deed), output=output))
        elif contrary and random.random() < 0.6:
            self._decide(run, dec.Deny(by=BY, wait=wait.id, reason=random.choice(["", "not like that"])))
        elif wait.kind == "question":
            choices = [choice for choice in wait.choices or ["that one"] if choice != "retry" or contrary]
            self._decide(run, dec.Answer(by=BY, wait=wait.id, value=random.choice(choices) if opened.error else "yes"))
        else:
            edits = contrary and wait.kind == "approval"
            args = {"amount": random.choice([30, "90", 99, tools.UNCONVERTIBLE])} if edits else {}
            self._decide(run, dec.Approve(by=BY, waits=[wait.id], args=args))

    def _may_yet_begin(self, key):
        """Whether a grant may be on its way to a living executor. The wait warns of this."""
        living = [actor for actor in self.sim.actors.values() if actor.alive]
        return any(actor.attempts[ticket].key == key for actor in living for ticket in actor.unbegun)

    def meddle(self):
        sim, random = self.sim, self.random
        stories = sim.promises.stories
        unfinished = [run for run, story in stories.items() if story.status not in ENDED]
        run = random.choice(unfinished * 3 + list(stories))
        story = stories[run]
        plan = story.versions.get("")
        step = random.choice([None, *(step.id for step in plan.plan.steps)]) if plan else None
        deeds = ["cancel", "pause", "amend", "amend", "amend", "goal", "rollback", "rollback", "fork", "signal"]
        match random.choice(deeds):
            case "signal":
                self._signal(run, random.choice(tools.SIGNALS))
            case "cancel":
                self._decide(run, dec.Cancel(by=BY))
            case "pause":
                self._decide(run, dec.Pause(by=BY))
            case "amend" if plan:
                revised = Author(random, sim.fresh("a")).revised(plan.plan.data())
                self._decide(run, dec.Amend(by=BY, plan=validate(revised, tools.CATALOG)))
            case "goal":
                self._decide(run, dec.Amend(by=BY, goal=Goal(objective=sim.fresh("g"))))
            case "rollback":
                self._decide(run, dec.Rollback(by=BY, to=step))
            case "fork" if len(stories) < 5:
                self._fork(run, step)

    def _signal(self, run, name):
        """Like a webhook, it may be delivered twice."""
        signal = dec.Signal(by=BY, name=name, value={tools.STRANGER: True}, id=self.sim.fresh("e"))
        for _ in range(self.random.choice([1, 1, 2])):
            self._decide(run, signal)

    def _fork(self, parent, at):
        run = self.sim.fresh("r")
        self.sim.note(BY, f"forks {parent} as {run}")
        self.start("fork", run, self.sim.command_line, lambda process: process.runs.fork(parent, at, run, BY))

    def _retry(self, run):
        """Two people may ask at once."""
        for _ in range(self.random.choice([1, 1, 2])):
            self.sim.note(BY, f"retries {run}")
            self.start("retry", run, self.sim.runtime, lambda runtime: runtime.runs.retry(run, BY))

    def _decide(self, run, decision):
        sim = self.sim
        sim.note(f"{BY} to {run}", decision, count="offline decision" if self._is_ownerless(run) else None)
        process = sim.runtime if self.random.random() < 0.7 else sim.command_line

        async def decide(_):
            await process.runs.decide(run, decision)
            if isinstance(decision, dec.Signal):
                stored = decision.id in sim.promises.stories[run].signal_ids
                sim.check(require, stored, SIGNAL, run, f"{decision.id} was acknowledged, and is not stored")

        self.start("decide", run, process, decide)
