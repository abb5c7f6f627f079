"""An Executor or the Replanner, written from `contracts.messages`, over tools that fail in every way a real one can."""

from dataclasses import dataclass, replace

from planray.contracts import protocol as msg
from planray.contracts.planning import Note, PlanRequest
from planray.contracts.results import Failure
from planray.contracts.usage import Usage
from planray.contracts.values import Ref, filled, stow, unpack
from simulation import models, tools
from simulation.broken import LIMITS_HOLD, STOP_MEANS_STOP, require
from simulation.ledger import Deed
from simulation.network import Actor
from simulation.tools import CATALOG

SHOWN_AFTER = 0.25
STUCK_AFTER = 3
MOST, LEAST = Usage(tokens=100), Usage(tokens=40)


@dataclass(eq=False)
class Job:
    attempt: msg.Attempt
    phase: str = "preparing"
    """Then `claiming`, `running` and `over`."""
    args: dict | None = None
    started: float = 0
    deed: Deed | None = None
    lands_at: float = 0
    finished: msg.Finished | None = None
    stuck: bool = False


class Executor(Actor):
    def __init__(self, sim, host, address):
        super().__init__(sim, host, address)
        self.jobs = {}
        self._values = {}
        self._generation = None

    def turn(self, batch):
        for _, message in batch:
            job = self.jobs.get(getattr(message, "ticket", None))
            match message:
                case msg.Roster() if message.generation != self._generation:
                    self._generation = message.generation
                    self._say_what_is_held()
                case msg.Attempt():
                    job = self.jobs[message.ticket] = Job(message, started=self.sim.clock.now)
                    for value in message.args.values():
                        if type(value) is Ref and value not in self._values:
                            self._tell(msg.Fetch(digest=value.digest))
                    self._prepare(job)
                case msg.Blob():
                    self._values[Ref(message.digest, len(message.data))] = unpack(message.data)
                    for job in list(self.jobs.values()):
                        self._prepare(job)
                case msg.Grant() if job and job.phase == "claiming":
                    if not self.may_crash("with a grant in hand"):
                        self._begin(job, message.allowance)
                case msg.Abort() if job and job.phase != "over":
                    step, writing = job.attempt.step, job.deed and job.deed.writes
                    require(not writing, STOP_MEANS_STOP, job.attempt.run, f"the write {step} was cut short")
                    self._finish(job, "aborted")
                case msg.Forget() if job:
                    step = job.attempt.step
                    require(job.phase != "running", LIMITS_HOLD, job.attempt.run, f"{step} lost its slot as it ran")
                    del self.jobs[message.ticket]
            if not self.alive:
                return

    def die(self):
        super().die()
        for job in self.jobs.values():
            self._stop(job)

    def _tell(self, message, role="orchestrator"):
        self.send(self.post.roster.address(role), message)

    def _say_what_is_held(self):
        self._tell(msg.Holding(attempts=[replace(job.attempt, args={}) for job in self.jobs.values()]))
        for job in self.jobs.values():
            if job.phase in ("preparing", "claiming"):
                self._finish(job, "aborted")
            elif job.finished:
                self._tell(job.finished)
        if any(job.stuck for job in self.jobs.values()):
            self._say_stuck()

    def _prepare(self, job):
        attempt = job.attempt
        if job.phase != "preparing" or any(type(v) is Ref and v not in self._values for v in attempt.args.values()):
            return
        args = {name: self._values[value] if type(value) is Ref else value for name, value in attempt.args.items()}
        try:
            job.args = tools.converted(args)
        except ValueError:
            self._finish(job, "refused", error=Failure(code="invalid_arguments", message="amount is not a number"))
            return
        if not attempt.claim:
            self.later(SHOWN_AFTER, self._show, job)
            self._begin(job, None)
            return
        job.phase, blobs = "claiming", {}
        if attempt.kind == "call":
            stowed = {name: stow(value, blobs) for name, value in job.args.items()}
            self._tell(msg.Claim(ticket=attempt.ticket, args=stowed, blobs=blobs))
        else:
            self._tell(msg.Claim(ticket=attempt.ticket, most=MOST, least=LEAST))

    def _show(self, job):
        if job.phase == "running" and not job.finished:
            self._tell(msg.Running(ticket=job.attempt.ticket, started=job.started))

    def _begin(self, job, allowance):
        sim, attempt = self.sim, job.attempt
        job.phase, job.started = "running", sim.clock.now
        seconds = sim.random.choice([0.9, 1.5, 2.5, 40]) if sim.faults.strikes("slow call") else sim.random.random() / 3
        if attempt.kind == "call":
            outcome, fields = self._call(job, seconds)
        elif attempt.kind == "reconcile":
            outcome, fields = self._reconcile(job)
        else:
            outcome, fields = self._ask_model(job, allowance, seconds)
        self.later(seconds, self._return, job, outcome, fields)
        if attempt.timeout is not None and attempt.timeout < seconds:
            self.later(attempt.timeout, self._time_out, job)

    def _call(self, job, seconds):
        sim, attempt, random = self.sim, job.attempt, self.sim.random
        deed = job.deed = Deed(attempt.run, attempt.step, attempt.key, attempt.tool, job.args)
        sim.promises.on_call(self, attempt, deed)
        sim.ledger.begin(deed)
        outcome, fields = "returned", {"output": tools.result(deed.tool, deed.args)}
        if job.args.get("amount") == tools.BROKEN:
            outcome, fields = "refused", {}
        elif sim.faults.strikes("failed call"):
            outcome = random.choice(["transient"] * 4 + ["raised"] * 5 + ["refused", "unstorable"])
            fields = {"retry_after": random.choice([None, 0.5])} if outcome == "transient" else {}
        elif random.random() < 0.02 and not sim.faults.stopped:
            fields["notes"] = [Note(text="it has moved", refutes="it is there")]
        if job.args.get("amount") == tools.POISON:
            self.later(seconds / 2, self.host.kill, self, "of poison")
        if deed.writes and (outcome in ("returned", "unstorable") or (outcome == "raised" and random.random() < 0.5)):
            delay = random.random() * (seconds + (CATALOG[deed.tool].settle if outcome == "raised" else 0))
            deed.landing, job.lands_at = True, sim.clock.now + delay
            sim.clock.after(delay, self._land, deed)
        return outcome, fields

    def _land(self, deed):
        if deed.landing:
            deed.landing, deed.landed = False, True
            self.sim.note("world", f"{deed.run} {deed.step}: {deed.tool} took effect", count="effect")
            self.sim.promises.on_effect(deed)

    def _reconcile(self, job):
        if self.sim.faults.strikes("failed call"):
            return self.sim.random.choice(["raised", "transient", "refused"]), {}
        deed = self.sim.ledger.landed(job.attempt.key)
        return ("returned", {"output": tools.result(deed.tool, deed.args)}) if deed else ("not_applied", {})

    def _ask_model(self, job, allowance, seconds):
        sim, attempt, request = self.sim, job.attempt, filled(job.args["request"], job.args)
        if sim.faults.strikes("failed call") and sim.random.random() < 0.5:
            outcome = sim.random.choice(["transient", "transient", "raised", "refused"])
            sim.promises.on_model_call(self, attempt, request, 0)
            return outcome, {}
        tokens = sim.random.randint(1, allowance.tokens)
        sim.promises.on_model_call(self, attempt, request, tokens)
        if attempt.kind == "turn":
            return "returned", {"output": models.reply(sim, request), "usage": Usage(tokens=tokens)}
        PlanRequest.model_validate(request)
        proposal = models.propose(sim, request)
        for step in proposal["body"]["steps"] if job.args["stream"] and proposal["kind"] == "plan" else ():
            self.later(seconds * sim.random.random(), self._tell, msg.Drafted(ticket=attempt.ticket, step=step))
        return "returned", {"output": proposal, "usage": Usage(tokens=tokens)}

    def _return(self, job, outcome, fields):
        if job.phase == "running" and not self.may_crash("with a result in hand"):
            self._finish(job, outcome, **fields)

    def _time_out(self, job):
        if job.phase == "running":
            in_thread = job.deed is not None and self.sim.random.random() < 0.6
            self._finish(job, "timeout", over=not in_thread)
            self.later(STUCK_AFTER, self._give_up_on, job)

    def _give_up_on(self, job):
        if job.phase == "running":
            job.stuck = True
            self._say_stuck()

    def _say_stuck(self):
        self._tell(msg.Stuck(tickets=[ticket for ticket, job in self.jobs.items() if job.stuck]), "scheduler")

    def _stop(self, job):
        """The function is over. What it had sent may still land, for as long as the tool's `settle`."""
        if job.phase == "running" and job.deed:
            job.deed.running = False
            job.deed.landing &= job.lands_at < self.sim.clock.now + CATALOG[job.deed.tool].settle
        job.phase = "over"

    def _finish(self, job, outcome, over=True, output=None, **fields):
        if over:
            self._stop(job)
        if outcome not in ("returned", "aborted", "not_applied"):
            fields.setdefault("error", Failure(code=outcome, message=outcome))
        blobs = {}
        fields |= {"output": stow(output, blobs), "started": job.started, "ended": self.sim.clock.now}
        job.finished = msg.Finished(ticket=job.attempt.ticket, outcome=outcome, over=over, blobs=blobs, **fields)
        self._tell(job.finished)
