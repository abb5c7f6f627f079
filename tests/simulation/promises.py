"""The promises, checked at each thing that happens: against the world's ledger, and against what the journal holds."""

import traceback
from collections import Counter, defaultdict

from planray.contracts import events as ev
from planray.contracts import protocol as msg
from planray.contracts.decisions import Cancel
from planray.contracts.results import ENDED
from planray.contracts.units import rate_interval
from planray.runtime.state.fold import apply, replay
from planray.runtime.state.lookup import needs
from planray.runtime.state.report import report
from simulation import tools
from simulation.broken import (
    CACHE,
    COMMIT_THEN_RELEASE,
    CONTAINED,
    COST_HOLDS,
    EVERY_RUN_ENDS,
    LEAST_CONTEXT,
    LIMITS_HOLD,
    MARKED,
    MEMORY_RETURNED,
    NO_BARRIERS,
    NOT_PERMISSION,
    ONCE,
    ONE_RETRY,
    PLAN_FIRST,
    RATES_HOLD,
    REPLAY,
    SAME_OUTPUT,
    SAVED,
    STOP_MEANS_STOP,
    Broken,
    require,
)
from simulation.doubts import check_doubt
from simulation.faults import Injected
from simulation.memory import find_remnant
from simulation.states import first_difference
from simulation.story import Story
from simulation.tools import CATALOG, UNDOS


class Promises:
    def __init__(self, sim):
        self.sim = sim
        self.stories = {}
        self.faulted = defaultdict(list)
        """By run, the processes in which the core was made to raise."""
        self._replayed = {}
        """Each run's state, folded from nothing but what was stored."""
        self._epochs = {}
        """The epoch in which each attempt was handed to a Scheduler."""
        self._keys = {}
        self._retries = {}
        self._called = set()
        """The tenant and token of each call."""
        self._compared = {}
        self._looked_at = {}

    # The journal

    def _inherit(self, run, events):
        """Take in the events that a fork has copied from its parent, and return its own."""
        at = max(index for index, event in enumerate(events) if isinstance(event, ev.RunForked))
        story, ledger = self.stories[run], self.sim.ledger
        for event in events[:at]:
            story.read(event)
        self._replayed[run] = replay(run, events[:at], self.sim.journal.value)
        if events[at].retry:
            first = self._retries.setdefault(events[at].parent, run)
            require(first == run, ONE_RETRY, run, f"{first} is a retry of the same run")
            self.sim.seen["retried"] += 1
        of_parent = ledger.writes[events[at].parent]
        ledger.writes[run] = [deed for deed in of_parent if (deed.executor.name, deed.ticket) in story.claims]
        return events[at:]

    def on_stored(self, run, events):
        sim = self.sim
        if run not in self.stories:
            self.stories[run] = Story(run, sim.journal.value)
            if sim.conversation:
                sim.conversation.on_stored(self.stories[run])
            if any(isinstance(event, ev.RunForked) for event in events):
                events = self._inherit(run, events)
        story = self.stories[run]
        for event in events:
            sim.note(run, event, count=_path(event))
            story.read(event)
            if isinstance(event, ev.RunCreated):
                self._replayed[run] = replay(run, [event], sim.journal.value)
                if sim.scheduled:
                    sim.scheduled.on_created(story)
            else:
                apply(self._replayed[run], event)
            if isinstance(event, ev.EffectChanged):
                self._check_effect(run, event.step, event.effect)
            elif isinstance(event, ev.StepStarted):
                early = [need.key for need in needs(self._replayed[run].nodes[event.step]) if not need.finished]
                require(not early, COMMIT_THEN_RELEASE, run, f"{event.step} started before {early} had ended")
            elif isinstance(event, ev.AttemptStarted) and event.cached:
                self._check_cache_hit(story, event)
            elif isinstance(event, ev.AttemptEnded | ev.WaitOpened):
                check_doubt(sim, story, event)
        started = {event.step for event in events if isinstance(event, ev.StepStarted)}
        if not story.forked and any(isinstance(event, ev.AttemptStarted) and event.step in started for event in events):
            sim.seen["claim stored with the result before it"] += 1
        for deed in sim.ledger.writes[run]:
            said = deed.step in story.writing or story.effects.get(deed.step, "none") != "none"
            hidden = (deed.landed or (deed.landing and deed.key not in sim.ledger.voided)) and not said
            require(not hidden, ONCE, run, f"{deed.step} has an effect, and the journal says that it has none")

    def _check_cache_hit(self, story, event):
        run, call = story.run, self._replayed[story.run].nodes[event.step].call
        args = tools.converted({name: story.value(value) for name, value in call.args.items()})
        ruling = tools.ruling(event.tool, args)
        allowed = ruling == "allow" or (ruling == "approve" and event.step in story.approvals)
        require(allowed, CACHE, run, f"{event.step} gets a result that policy would not let it ask for")
        own = (story.created.principal.tenant, tools.token(event.tool, args)) in self._called
        require(own, CACHE, run, f"{event.step} gets a result that its tenant never asked for")
        self.sim.seen["cache hit"] += 1

    def check_quarantines(self):
        for run, row in self.sim.journal.rows.items():
            if row.quarantine:
                own = run in self.faulted and "Injected" in row.quarantine
                require(own, CONTAINED, run, f"it is quarantined for no fault of its own: {row.quarantine}")

    def _check_effect(self, run, step, effect):
        ledger = self.sim.ledger
        # An attempt whose key was voided may begin after the one that replaced it. The service refuses it.
        deeds = [deed for deed in ledger.writes[run] if deed.step == step]
        deeds = [deed for deed in deeds if deed.key not in ledger.voided or ledger.landed(deed.key)]
        landed = deeds and ledger.landed(deeds[-1].key)
        if effect == "applied":
            require(landed or self.stories[run].forked, ONCE, run, f"{step} is said to be applied, and is not")
        elif effect == "compensated":
            require(ledger.undone(run, landed.token), ONCE, run, f"{step} is said to be undone, and is not")

    # What the actors hear and say

    def on_heard(self, actor, sender, message):
        if actor.slots:
            actor.slots.heard(sender, message, self.sim.now)
        elif isinstance(message, msg.Forget):
            for deed in self.sim.ledger.running_in(actor):
                require(deed.ticket != message.ticket, LIMITS_HOLD, deed.run, f"{deed.step} lost its slot as it ran")
            if self.sim.fleet:
                self.sim.fleet.limits.on_forgotten(actor, message.ticket)

    def on_said(self, actor, to, message):
        if self.sim.fleet:
            self.sim.fleet.limits.on_said(actor, to, message)
        if actor.slots:
            actor.slots.said(to, message, self.sim.now)
            self._on_dispatched(actor, message)
        elif actor.core:
            self._on_sent(actor, to, message)

    def on_turn_ended(self, actor):
        if actor.slots:
            actor.slots.check_none_is_idle(self.sim.now)
        elif actor.core:
            self._check_runs(actor.core)

    def on_actor_raised(self, actor, error):
        if isinstance(error, Injected):
            where = traceback.extract_tb(error.__traceback__)[2:-1]
            self.sim.fail(Broken(CONTAINED, None, f"{actor.name} died of it, in {[frame.name for frame in where]}"))
        self.sim.fail(error)

    def _on_sent(self, orchestrator, to, message):
        if isinstance(message, msg.Attempt):
            run, story = message.run, self.stories[message.run]
            held = orchestrator.core.runs.get(run)
            self._epochs[orchestrator.runtime, message.ticket] = held and held.epoch
            stored = message.kind != "call" or message.step in story.started
            # One that must claim cannot begin yet. `on_call` checks that all it rests on is stored by then.
            require(stored or message.claim, COMMIT_THEN_RELEASE, run, f"{message.step} was sent before its start")
            if not stored:
                self.sim.note(run, f"sends {message.step} ahead of its commit", count="sent ahead")
            if to == message.placed_on:
                self.sim.note(run, f"hands a slot on to {message.step}", count="handed on")
                self._on_dispatched(orchestrator, message)
        elif isinstance(message, msg.Vacated):
            self.sim.note(orchestrator.name, "frees slots before their commit", count="vacated")
            for deed in (deed for one in orchestrator.runtime.actors for deed in self.sim.ledger.running_in(one)):
                require(deed.ticket not in message.tickets, LIMITS_HOLD, deed.run, f"{deed.step} runs with no slot")
        elif isinstance(message, msg.Reply) and message.result:
            run = message.result.run
            told = {name for name, step in message.result.steps.items() if step.status == "succeeded"}
            early = {ev.step_name(name) for name in told} - self.stories[run].succeeded
            require(not early, COMMIT_THEN_RELEASE, run, f"a client heard of {early} before it was stored")

    def _on_dispatched(self, scheduler, attempt):
        if isinstance(attempt, msg.Attempt) and attempt.kind != "reconcile" and self.stories[attempt.run].cancelled:
            # A Scheduler whose runtime has lost the run cannot know of the cancel. It is refused every claim.
            stale = self._epochs[scheduler.runtime, attempt.ticket] != self.sim.journal.rows[attempt.run].epoch
            require(stale, STOP_MEANS_STOP, attempt.run, f"{attempt.step} was dispatched after the cancel")

    def _check_runs(self, core):
        journal = self.sim.journal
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
        if state.halt or state.pause or any(isinstance(one, Cancel) for one in self.sim.journal.decisions(run)):
            return
        for node in state.nodes.values():
            if node.status == "pending" and not (node.wait or node.retired):
                scope = node.parent.scope
                held = (scope and (scope.planning or scope.replan_reasons)) or not all(n.finished for n in needs(node))
                require(held, NO_BARRIERS, run, f"{node.key} is ready and has not started")

    # What happens in the world

    def on_begun(self, executor, attempt):
        """No window has more beginnings than the rate allows. A rate over 10/s is kept over a tenth of a second."""
        if self.sim.fleet:
            self.sim.fleet.limits.on_begun(executor, attempt)
        rate = (CATALOG.get(attempt.tool) or self.sim.settings.model[attempt.tool]).rate
        if rate and not executor.cut_off:
            interval, began = rate_interval(rate), executor.runtime.began[attempt.tool]
            began.append(self.sim.now)
            most = max(1, round(0.1 / interval))
            spaced = len(began) <= most or began[-1] - began[-1 - most] >= most * interval - 1e-4
            require(spaced, RATES_HOLD, attempt.run, f"{attempt.step} began too soon after the calls before it")

    def on_call(self, attempt, deed):
        executor = deed.executor
        run, step, story, spec = deed.run, deed.step, self.stories[deed.run], CATALOG[deed.tool]
        tag, undo = deed.args.get("tag"), step.split("/")[-1].startswith("undo")
        denials = story.claims.get((executor.name, attempt.ticket))
        self._called.add((story.created.principal.tenant, deed.token))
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
        if self.sim.conversation:
            self.sim.conversation.check_call(deed, approved)

        if spec.effect == "write":
            earlier = [other for other in self.sim.ledger.by_key[deed.key] if other.landed or other.landing]
            require(not earlier, ONCE, run, f"{step} is sent again")
        if spec.concurrency and not executor.cut_off:
            reachable = [one for one in executor.runtime.living() if not one.cut_off]
            at_once = 1 + sum(other.tool == deed.tool for one in reachable for other in self.sim.ledger.running_in(one))
            require(at_once <= spec.concurrency, LIMITS_HOLD, run, f"{at_once} calls to {deed.tool} at once")
        if tools.is_untrusted(deed.args) and not undo:
            marked = self._replayed[run].nodes[step].input_taint
            require(marked, MARKED, run, f"{step} is given what a stranger wrote, and has no mark")
            by_agent = deed.writes and tools.STRANGER in deed.args
            require(approved or not by_agent, MARKED, run, f"a stranger has steered {step}, and nobody approved it")
        if not undo:
            self._check_budget(run, tool_calls=1)

    def on_found_saved(self, executor, attempt, saved):
        """An attempt of a former owner or generation, or one taken for lost, may be overtaken by a later one's save."""
        run, orchestrators = attempt.run, [one for one in executor.runtime.living() if one.core]
        followed = not executor.cut_off and any(attempt.ticket in one.core.context.attempts for one in orchestrators)
        if followed and self._epochs[executor.runtime, attempt.ticket] == self.sim.journal.rows[run].epoch:
            stored = self.stories[run].saved.get(attempt.step)
            require(saved == stored, SAVED, run, f"{attempt.step} finds {saved}, and the journal has {stored}")
            self.sim.seen.update(["went on from a save"] if saved else [])

    def on_model_call(self, executor, attempt, request, usage):
        run, story = attempt.run, self.stories[attempt.run]
        reserved = (executor.name, attempt.ticket) in story.claims
        require(reserved, LIMITS_HOLD, run, f"{attempt.step} calls a model with nothing reserved on disk")
        spent = {"model_calls": usage.model_calls, "tokens": usage.tokens, "cost": usage.cost}
        self._check_budget(run, **spent)
        self.sim.ledger.spent[run].update(spent)
        if self.sim.budgets:
            self.sim.budgets.on_model_call(executor, attempt, usage)
        if self.sim.conversation:
            self._check_inputs_are_stored(attempt, request)
            self.sim.conversation.check_turn(run, request)
        elif attempt.kind == "turn":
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
        for meter in sorted(more.keys() & budget.keys()):
            within = spent[meter] + more[meter] <= budget[meter] + 1e-9
            require(within, COST_HOLDS if meter == "cost" else LIMITS_HOLD, run, f"it overspends {meter}")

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
        if sim.scheduled and sim.scheduled.may_fire:
            return None, "the schedule has not been paused"
        for errand in sim.people.errands():
            return errand.run, f"a client still waits for its {errand.kind} to return"
        for actor in (actor for runtime in sim.in_use for actor in runtime.living()):
            for attempt in [] if actor.cut_off else (actor.slots.queued if actor.slots else actor.attempts).values():
                return attempt.run, f"{actor.name} still holds {attempt.step}"
        for deeds in sim.ledger.by_key.values():
            for deed in deeds:
                if deed.landing or deed.running:
                    return deed.run, f"{deed.step} is still under way"
        hosts = [runtime.runs.host for runtime in sim.in_use if runtime.runs and runtime.runs.host]
        return next(((run, "the runtime still holds it") for host in hosts for run in host._runs), None)

    def at_the_end(self, remnant):
        if unfinished := self.unfinished():
            require(False, EVERY_RUN_ENDS, *unfinished)
        results = {run: report(self.sim.journal.state(run)) for run in self.stories}
        for run, result in results.items():
            self._check_report(run, result)
        if self.sim.budgets:
            self.sim.budgets.at_the_end(results)
        require(not remnant, MEMORY_RETURNED, None, f"every run has ended, and there is still {remnant}")
        for first, second in self.sim.people.twins:
            if first not in results or second not in results:
                continue
            fates = [self._fate(run, results[run]) for run in (first, second)]
            if fates[0] and fates[0] == fates[1]:
                self.sim.seen["outputs compared"] += 1
                require(results[first].output == results[second].output, SAME_OUTPUT, first, f"{second} differs")

    def remnant(self):
        """What the living runtimes still hold of their runs, in words."""
        runtimes = self.sim.in_use
        actors = [actor for runtime in runtimes for actor in runtime.living() if not actor.cut_off]
        holders = [
            *(runtime.runs for runtime in runtimes),
            *(actor.body for actor in actors),
            *(actor.core for actor in actors),
        ]
        return next(
            filter(None, (find_remnant(holder, self.stories) for holder in holders if holder is not None)), None
        )

    def _fate(self, run, result):
        """The plan and how each step ended, if nothing but the order of its steps can have decided the run's output."""
        story = self.stories[run]
        as_written = len(story.history) == 1 and not (story.edited or story.rewinds or story.history[0].plan.stop_when)
        if as_written and result.output is not None and not any(step.note for step in result.steps.values()):
            steps = result.steps.items()
            # An agent's answer depends on which of its calls failed, but not on how many turns it took.
            inner = sorted((name.split("/")[0], step.error.code) for name, step in steps if "/" in name and step.error)
            return story.history[0].plan, {name: step.status for name, step in steps if "/" not in name}, inner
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
            meters = ["model_calls", "tokens", "cost", *({"tool_calls"} & story.budget.keys())]
            uncharged = [meter for meter in meters if charged[meter] < spent[meter] - 1e-9]
            require(not uncharged, LIMITS_HOLD, run, f"a call went uncharged in {uncharged}")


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
