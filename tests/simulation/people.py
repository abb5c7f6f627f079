"""The people who submit runs, answer their waits, meddle with them, and resume those that nobody owns.

They go through the same offline functions and inbox as the API. They may say no, but they never lie about an effect.
"""

from planray.contracts import decisions as dec
from planray.contracts.errors import PlanrayError
from planray.contracts.events import RunCreated
from planray.contracts.planning import Goal
from planray.contracts.protocol import Watch
from planray.contracts.results import ENDED
from planray.contracts.tools import Principal
from planray.contracts.usage import Budget
from planray.runtime.engine import offline
from planray.runtime.engine.invariants import check_invariants
from planray.runtime.language.validator import validate
from simulation import tools
from simulation.executor import Executor
from simulation.plans import Author

BY = "ada"
BUDGETS = [{"tool_calls": 3}, {"tool_calls": 8}, {"tokens": 150}, {"model_calls": 2}, {"time": 1.5}]


class People:
    def __init__(self, sim):
        self.sim, self.random, self.journal = sim, sim.random, sim.journal
        self.twins = []
        """Pairs of runs of the same plan."""

    def submit(self):
        sim, random = self.sim, self.random
        if random.random() < 0.3:
            self._create(None, Goal(objective=sim.fresh("g"), constraints=["be careful"]))
            return
        plan = Author(random, sim.fresh("p")).whole_plan()
        if random.random() < 0.1:
            plan["budget"] = random.choice(BUDGETS)
        runs = [self._create(validate(plan, tools.CATALOG), None) for _ in range(1 + (random.random() < 0.35))]
        if len(runs) == 2:
            self.twins.append(runs)

    def _create(self, plan, goal):
        sim, random, run = self.sim, self.random, self.sim.fresh("r")
        created = RunCreated(
            at=sim.clock.now,
            uid=self._uid(),
            goal=goal,
            principal=Principal(tenant=random.choice(["north", "south"])),
            priority=random.choice([0, 0, 1]),
            review=random.random() < 0.12,
            budget=Budget(**random.choice(BUDGETS)) if random.random() < 0.25 else Budget(),
            replan=sim.settings.replan,
        )
        self.journal.create(run, offline.begin(created, plan, BY), sim.host.owner)
        self._hand_over(run)
        return run

    def _uid(self):
        return f"{self.random.getrandbits(128):032x}"

    def attend(self):
        """Look at every run once."""
        calm = self.sim.faults.stopped
        for run, story in list(self.sim.promises.stories.items()):
            if not self._has_mail(run):
                for opened in list(story.waits.values()):
                    if calm or self.random.random() < 0.4:
                        self._answer(run, opened)
                if story.status == "paused" and (calm or self.random.random() < 0.4):
                    larger = {meter: limit * 2 + 1 for meter, limit in story.budget.items()}
                    self._decide(run, dec.Resume(by=BY, budget=Budget(**larger)))
            if self._is_ownerless(run):
                self._stand_in(run)
                if self.journal.rows[run].status not in ENDED and (calm or self.random.random() < 0.5):
                    self.take_over(run)

    def _has_mail(self, run):
        return any(run == other for other, _ in self.journal.unanswered.values())

    def _is_ownerless(self, run):
        owner = self.journal.rows[run].owner
        return not any(host.alive and host.owner == owner and run in host.runs for host in self.sim.hosts)

    def _answer(self, run, opened):
        wait, random, ledger = opened.wait, self.random, self.sim.ledger
        contrary = not self.sim.faults.stopped and random.random() < 0.3
        if wait.kind == "outcome_unknown":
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
        jobs = [job for host in self.sim.hosts for one in host.living(Executor) for job in one.jobs.values()]
        return any(job.attempt.key == key and job.phase == "claiming" for job in jobs)

    def meddle(self):
        sim, random = self.sim, self.random
        stories = sim.promises.stories
        unfinished = [run for run, story in stories.items() if story.status not in ENDED]
        run = random.choice(unfinished * 3 + list(stories))
        story = stories[run]
        plan = story.versions.get("")
        step = random.choice([None, *(step.id for step in plan.plan.steps)]) if plan else None
        match random.choice(["cancel", "pause", "amend", "amend", "amend", "goal", "rollback", "rollback", "fork"]):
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

    def _fork(self, parent, at):
        sim, run = self.sim, self.sim.fresh("r")
        fork = offline.OfflineRun(parent, self.journal.events(parent), 0, self.journal.value)
        try:
            fork.fork(at=at, uid=self._uid(), by=BY, now=sim.clock.now)
        except PlanrayError:
            return
        sim.note(BY, f"forks {parent} as {run}")
        sim.promises.on_fork(parent, run)
        self.journal.fork(parent, fork.take_append()._replace(run=run))

    def _decide(self, run, decision):
        self.sim.note(f"{BY} to {run}", decision)
        self.journal.post(run, decision)
        if self._is_ownerless(run):
            self._stand_in(run)
        elif self.random.random() < 0.7:
            self.sim.host.nudge()

    def _stand_in(self, run):
        if self._has_mail(run):
            self._settle(run, BY)
            self.journal.release(BY, [run])

    def _settle(self, run, owner):
        """Take the run, and apply its inbox with no actors."""
        epoch = self.journal.take(owner, run)
        taken = offline.OfflineRun(run, self.journal.events(run), epoch, self.journal.value)
        ready = taken.answer_inbox(self.journal.inbox(owner), self.sim.clock.now)
        self.sim.seen["offline decision"] += sum(not answer.refusal for answer in ready.answers)
        if ready.answers:
            self.journal.commit(ready)
            check_invariants(taken)
            self.sim.promises.check_replay(taken.state)
        return taken.state

    def take_over(self, run):
        sim = self.sim
        sim.note(sim.host.owner, f"takes {run}")
        claimants = self._settle(run, sim.host.owner).claimants()
        alive = {actor.address for host in sim.hosts for actor in host.living()}
        self._hand_over(run, claimants & alive)

    def _hand_over(self, run, unconfirmed=()):
        self.sim.host.adopt(run, unconfirmed)
        self.sim.host.request(Watch, run=run)
