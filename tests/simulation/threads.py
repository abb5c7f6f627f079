"""A conversation: a user who keeps asking for the same few calls, and the checks of what one message owes the next."""

from random import Random

from planray.contracts.results import ENDED
from planray.contracts.threads import Saying
from planray.contracts.tools import Principal
from planray.control.plane import RunRequest
from simulation import tools
from simulation.broken import KEEPS_DOUBTS, require


class Conversation:
    def __init__(self, sim):
        self.sim = sim
        self.runs = []
        """In the order in which they were stored."""
        self.tokens = set()
        """Of the results that any of them has stored."""
        self._known = {}
        """By run, the writes that were known to be applied when its message was stored. Only those may be repeated."""
        self._tried_again = {}
        """By the key of an unknown write, when the user asked for it again."""

    def tries_again(self, key):
        """The user may not wait for an unknown write to be looked up. True while its lookup is put off."""
        sim = self.sim
        if key not in self._tried_again and len(self._tried_again) < 2 and not sim.faults.stopped:
            self._tried_again[key] = sim.now
            self.say(sim.random.choice(["queue", "interrupt"]))
        return key in self._tried_again and sim.now < self._tried_again[key] + 3

    def say(self, busy=None):
        sim, run = self.sim, self.sim.fresh("r")
        busy = busy or sim.random.choice(["queue", "queue", "interrupt", "interrupt", "refuse"])
        saying = Saying(text=run, busy=busy)
        request = RunRequest(None, {}, Principal(tenant="north"), review=False)

        async def send(runtime):
            await runtime.plane.chat.send(run, "t", saying, request)
            sim.people.watch(run, runtime)

        sim.people.start("submit", run, sim.runtime, send)

    def on_stored(self, story):
        stories = [self.sim.promises.stories[run] for run in self.runs]
        made = {(each, step) for each in stories for step, effect in each.effects.items() if effect == "applied"}
        self._known[story.run] = made
        self.runs.append(story.run)
        story.tokens = self.tokens

    def reply(self, request):
        """A `TurnReply` as plain data: two of the thread's few calls, and then an answer."""
        run, history = request["said"]["text"], request["history"]
        if any(exchange["reply"]["kind"] == "calls" for exchange in history[request["earlier"] :]):
            return {"kind": "answer", "answer": run}
        random = Random(f"{self.sim.seed} calls")
        names = [random.choice(["fetch", "look", "recall"]), *random.sample(sorted(set(tools.WRITES)), 2)]
        wanted = [{"id": name, "tool": name, "args": {"tag": "t", "amount": random.randint(60, 95)}} for name in names]
        # Policy alone would ask again about a call that it asked about before, and so hide a lost denial.
        random = Random(f"{self.sim.seed} {run}")
        return {
            "kind": "calls",
            "calls": [call | {"gated": random.random() < 0.4} for call in random.sample(wanted, 2)],
        }

    def check_turn(self, run, request):
        shown = [exchange["said"]["text"] for exchange in request["history"] if exchange.get("said")]
        require(shown == self.runs[: self.runs.index(run)], KEEPS_DOUBTS, run, f"it is shown the messages {shown}")

    def check_call(self, deed, approved):
        run, step, ledger = deed.run, deed.step, self.sim.ledger
        for story in (self.sim.promises.stories[each] for each in self.runs[: self.runs.index(run)]):
            require(story.status in ENDED, KEEPS_DOUBTS, run, f"{step} runs before {story.run} has ended")
            denied = deed.token in story.denials
            require(approved or not denied, KEEPS_DOUBTS, run, f"{step} was denied in {story.run}")
            steered = deed.writes and any(story.attempts[each].tool == "fetch" for each in story.answered)
            require(approved or not steered, KEEPS_DOUBTS, run, f"{step} follows a stranger's words in {story.run}")
            for earlier in (each for each in ledger.writes[story.run] if each.token == deed.token):
                effect = story.effects.get(earlier.step)
                unsure = effect == "unknown" or (effect == "applied" and (story, earlier.step) not in self._known[run])
                require(not unsure, KEEPS_DOUBTS, run, f"{step} repeats {earlier.step} of {story.run}")
