"""The promises, checked at each thing that happens: against the world's ledger, and against what the journal holds."""

from collections import Counter

from planray.contracts import events as ev
from planray.contracts import protocol as msg
from planray.contracts.decisions import Cancel
from planray.contracts.results import ENDED
from planray.runtime.state.fold import apply, replay
from planray.runtime.state.lookup import needs
from planray.runtime.state.report import report
from simulation import tools
from simulation.broken import (
    COMMIT_THEN_RELEASE,
    EVERY_RUN_ENDS,
    LEAST_CONTEXT,
    LIMITS_HOLD,
    NO_BARRIERS,
    NOT_PERMISSION,
    ONCE,
    PLAN_FIRST,
    REPLAY,
    SAME_OUTPUT,
    STOP_MEANS_STOP,
    require,
)
from simulation.states import first_difference
from simulation.story import Story
from simulation.tools import CATALOG, UNDOS


class Promises:
    def __init__(self, sim):
        self.sim = sim
        self.stories = {}
        self._replayed = {}
        """Each run's state, folded from nothing but what was stored."""
        self._epochs = {}
        """The epoch in which each attempt was handed to a Scheduler."""
        self._keys = {}
        self._compared = {}
        self._looked_at = {}

    # The journal

    def on_fork(self, parent, run):
        journal, story = self.sim.journal, Story(run, self.sim.journal.value)
        for event in journal.events(parent):
            story.read(event)
        self.stories[run], self._replayed[run] = story, replay(run, journal.events(parent), journal.value)
        self.sim.ledger.writes[run] = list(self.sim.ledger.writes[parent])

    def on_stored(self, run, events):
        sim = self.sim
        story = self.stories.setdefault(run, Story(run, sim.journal.value))
        for event in events:
            sim.note(run, event, count=_path(event))
            story.read(event)
            if isinstance(event, ev.RunCreated):
                self._replayed[run] = replay(run, [event], sim.journal.value)
            else:
                apply(self._replayed[run], event)
            if isinstance(event, ev.EffectChanged):
                self._check_effect(run, event.step, event.effect)
            elif isinstance(event, ev.StepStarted):
                early = [need.key for need in needs(self._replayed[run].nodes[event.step]) if not need.finished]
                require(not early, COMMIT_THEN_RELEASE, run, f"{event.step} started before {early} had ended")
        for deed in sim.ledger.writes[run]:
            said = deed.step in story.writing or story.effects.get(deed.step, "none") != "none"
            hidden = (deed.landed or deed.landing) and not said
            require(not hidden, ONCE, run, f"{deed.step} has an effect, and the journal says that it has none")

    def _check_effect(self, run, step, effect):
        ledger = self.sim.ledger
        deeds = [deed for deed in ledger.writes[run] if deed.step == step]
        landed = deeds and ledger.landed(deeds[-1].key)
        if effect == "applied":
            require(landed or self.stories[run].forked, ONCE, run, f"{step} is said to be applied, and is not")
        elif effect == "compensated":
            require(ledger.undone(run, landed.token), ONCE, run, f"{step} is said to be undone, and is not")

    # What the Orchestrator and the Scheduler say

    def on_sent(self, orchestrator, message):
        if isinstance(message, msg.Attempt):
            run, story = message.run, self.stories[message.run]
            held = orchestrator.core.runs.get(run)
            self._epochs[orchestrator.host, message.ticket] = held and held.epoch
            stored = message.kind != "call" or message.step in story.started
            require(stored, COMMIT_THEN_RELEASE, run, f"{message.step} was sent before its start was stored")
        elif isinstance(message, msg.Reply) and message.result:
            run = message.result.run
            told = {name for name, step in message.result.steps.items() if step.status == "succeeded"}
            early = {ev.step_name(name) for name in told} - self.stories[run].succeeded
            require(not early, COMMIT_THEN_RELEASE, run, f"a client heard of {early} before it was stored")

    def on_dispatched(self, scheduler, attempt):
        if isinstance(attempt, msg.Attempt) and attempt.kind != "reconcile" and self.stories[attempt.run].cancelled:
            # A Scheduler whose runtime has lost the run cannot know of the cancel. It is refused every claim.
            stale = self._epochs[scheduler.host, attempt.ticket] != self.sim.journal.rows[attempt.run].epoch
            require(stale, STOP_MEANS_STOP, attempt.run, f"{attempt.step} was dispatched after the cancel")

    def on_turn_ended(self, orchestrator):
        core, journal = orchestrator.core, self.sim.journal
        for id, run in core.runs.items():
            row = journal.rows[id]
            if run.epoch != row.epoch or run.events:
                continue
            if self._compared.get(id, (0, ""))[1] != row.status or self._compared[id][0] + 25 < row.length:
                self._compared[id] = (row.length, row.status)
                self.check_replay(run.state)
            idle = core.wake_at != 0 and not core._census and not run.hold
            if idle and self._looked_at.get(id) != (row.epoch, row.length):
                self._looked_at[id] = (row.epoch, row.length)
                self._check_no_barrier(id)

    def check_replay(self, state):
        differs = first_difference(state, self._replayed[state.id])
        require(not differs, REPLAY, state.id, f"the live state is not the journal's, at {differs}")
        require(state.versions == self.stories[state.id].history, PLAN_FIRST, state.id, "a version has changed")

    def _check_no_barrier(self, run):
        state = self._replayed[run]
        if state.halt or state.pause or any(isinstance(post.decision, Cancel) for post in self._inbox(run)):
            return
        for node in state.nodes.values():
            if node.status == "pending" and not (node.wait or node.retired):
                scope = node.parent.scope
                held = (scope and (scope.planning or scope.replan_reasons)) or not all(n.finished for n in needs(node))
                require(held, NO_BARRIERS, run, f"{node.key} is ready and has not started")

    def _inbox(self, run):
        journal = self.sim.journal
        return [posted for posted in journal.inbox(journal.rows[run].owner) if posted.run == run]

    # What happens in the world

    def on_call(self, executor, attempt, deed):
        run, step, story, spec = deed.run, deed.step, self.stories[deed.run], CATALOG[deed.tool]
        tag, undo = deed.args.get("tag"), step.split("/")[-1].startswith("undo")
        denials = story.claims.get((executor.address, attempt.ticket))
        planned = undo or tag in story.planned or (tag in story.drafted and not deed.writes)
        require(planned, PLAN_FIRST, run, f"{step} is in no committed plan")
        require(denials is not None or not deed.writes, ONCE, run, f"{step} writes with no claim on disk")
        require(self._keys.setdefault(deed.key, (run, step)) == (run, step), ONCE, run, f"{step} has another's key")
        self._check_inputs_are_stored(attempt, deed.args)
        require(undo == (deed.tool in UNDOS), LEAST_CONTEXT, run, f"{step} used {deed.tool}, which is not its tool")
        require(attempt.pool == spec.specialist, LEAST_CONTEXT, run, f"{step} ran in another specialist's pool")

        ruling = tools.ruling(deed.tool, deed.args)
        tool, shown = story.approvals.get(step, (None, {}))
        approved = (
            tool == deed.tool and shown.get("amount") != tools.UNCONVERTIBLE and tools.converted(shown) == deed.args
        )
        require(ruling != "deny", NOT_PERMISSION, run, f"{step} makes a call that policy denies")
        require(ruling == "allow" or approved, NOT_PERMISSION, run, f"nobody approved {step} with these arguments")
        require(approved or deed.token not in (denials or ()), NOT_PERMISSION, run, f"{step} was denied before")

        if spec.effect == "write":
            earlier = [other for other in self.sim.ledger.by_key[deed.key] if other.landed or other.landing]
            require(not earlier, ONCE, run, f"{step} is sent again")
        running = [job.deed for one in executor.host.living(type(executor)) for job in one.jobs.values() if job.deed]
        at_once = sum(other.running and other.tool == deed.tool for other in running)
        require(at_once <= (spec.concurrency or at_once), LIMITS_HOLD, run, f"{at_once} calls to {deed.tool} at once")
        if not undo:
            self._check_budget(run, tool_calls=1)

    def on_model_call(self, executor, attempt, request, tokens):
        run, story = attempt.run, self.stories[attempt.run]
        reserved = (executor.address, attempt.ticket) in story.claims
        require(reserved, LIMITS_HOLD, run, f"{attempt.step} calls a model with nothing reserved on disk")
        self._check_budget(run, model_calls=1, tokens=tokens)
        self.sim.ledger.spent[run].update(model_calls=1, tokens=tokens)
        if attempt.kind == "turn":
            self._check_inputs_are_stored(attempt, request)
            _, listed, needs = (set(part.split()) for part in request["task"].split("|"))
            shown = {spec["name"] for spec in request["tools"]}
            require(shown <= listed, LEAST_CONTEXT, run, f"{attempt.step} is shown the tools {shown}")
            seen = set(request["context"]) - {"item"}
            require(seen <= needs, LEAST_CONTEXT, run, f"{attempt.step} sees {seen}, and depends on {needs}")

    def _check_inputs_are_stored(self, attempt, given):
        stored = self.stories[attempt.run].tokens.issuperset(tools.found(given, "token"))
        require(stored, COMMIT_THEN_RELEASE, attempt.run, f"{attempt.step} got a result that is not on disk")

    def _check_budget(self, run, **more):
        spent, budget = self.sim.ledger.spent[run], self.stories[run].budget
        for meter in more.keys() & budget.keys():
            require(spent[meter] + more[meter] <= budget[meter], LIMITS_HOLD, run, f"it overspends {meter}")

    def on_effect(self, deed):
        ledger, run = self.sim.ledger, deed.run
        if deed.tool in UNDOS:
            token = deed.args["result"]["token"]
            require(ledger.undone(run, token) <= ledger.made(run, token), ONCE, run, f"{deed.step} undoes it twice")
        elif not deed.args.get("repeat"):
            standing = ledger.made(run, deed.token) - ledger.undone(run, deed.token)
            require(standing <= deed.args.get("copies", 1), ONCE, run, f"{deed.step} repeats a write")

    # The end

    def unfinished(self):
        """What has yet to come to rest, in words."""
        sim = self.sim
        for run, row in sim.journal.rows.items():
            if row.status not in ENDED or row.in_doubt:
                return run, f"it is {row.status}" + " and in doubt" * row.in_doubt
        for run, _ in sim.journal.unanswered.values():
            return run, "a decision has no answer"
        for request in sim.host.requests.values():
            return getattr(request, "run", None), "a client is still waiting"
        for actor in sim.host.living():
            held = [job.attempt for job in getattr(actor, "jobs", {}).values()]
            for attempt in held + (list(actor.slots.queued.values()) if hasattr(actor, "slots") else []):
                return attempt.run, f"{actor.address} still holds {attempt.step}"
        return next(((run, "the runtime still holds it") for run in sim.host.runs), None)

    def at_the_end(self):
        if unfinished := self.unfinished():
            require(False, EVERY_RUN_ENDS, *unfinished)
        results = {run: report(self.sim.journal.state(run)) for run in self.stories}
        for run, result in results.items():
            self._check_report(run, result)
        for first, second in self.sim.people.twins:
            fates = [self._fate(run, results[run]) for run in (first, second)]
            if fates[0] and fates[0] == fates[1]:
                self.sim.seen["outputs compared"] += 1
                require(results[first].output == results[second].output, SAME_OUTPUT, first, f"{second} differs")

    def _fate(self, run, result):
        """The plan and how each step ended, if nothing but the order of its steps can have decided the run's output."""
        story = self.stories[run]
        as_written = len(story.history) == 1 and not (story.edited or story.rewinds or story.history[0].plan.stop_when)
        if as_written and result.output is not None and not any(step.note for step in result.steps.values()):
            return story.history[0].plan, {name: step.status for name, step in result.steps.items() if "/" not in name}
        return None

    def _check_report(self, run, result):
        story, ledger = self.stories[run], self.sim.ledger
        for name, step in result.steps.items():
            if step.status == "succeeded" and f"{name}[0]" in result.steps and not step.note:
                items = [result.steps[f"{name}[{index}]"].output for index in range(len(step.output))]
                require(step.output == items, SAME_OUTPUT, run, f"{name} is out of order")

        own = [deed for deed in ledger.writes[run] if deed.landed and deed.run == run]
        shown = Counter(ev.step_name(name) for name, step in result.steps.items() if step.effect != "none")
        for name, made in Counter(map(ev.step_name, {deed.step for deed in own})).items():
            require(shown[name] >= made, ONCE, run, f"{name} took effect, and the report does not say so")

        if not story.forked:
            spent, charged = ledger.spent[run], dict(result.usage)
            meters = ["model_calls", "tokens", *({"tool_calls"} & story.budget.keys())]
            require(all(charged[meter] >= spent[meter] for meter in meters), LIMITS_HOLD, run, "a call went uncharged")


def _path(event):
    """A name for the kind of thing that the event shows to have happened."""
    if isinstance(event, ev.PlanCommitted):
        return f"plan {event.version.trigger}" + " in a sub-plan" * bool(event.version.scope)
    if isinstance(event, ev.AttemptEnded):
        return f"{'late' if event.late else 'attempt'} {event.outcome}"
    if isinstance(event, ev.WaitOpened):
        return f"wait {event.wait.kind}"
    detail = [getattr(event, name, None) for name in ("effect", "cause", "role", "verdict", "status")]
    if isinstance(event, ev.AttemptStarted):
        detail = [event.kind]
    return " ".join(filter(None, [event.type, *detail]))
