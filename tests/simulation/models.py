"""The scripted planner and agent. Asked the same thing again, each restates the same calls, as a real model might."""

import asyncio
from functools import partial
from random import Random

from planray.contracts.errors import TransientError
from planray.contracts.planning import Proposal, TurnReply
from planray.contracts.usage import Usage
from planray.contracts.values import pack, unpack
from planray.specialists.models.calls import ModelCall
from planray.specialists.models.messages import ModelReply, Prompt
from planray.specialists.models.model_name import ModelName
from simulation.calls import duration, failure
from simulation.loop import current
from simulation.plans import Author
from simulation.tools import GATED, STRANGER, is_untrusted

PROMPT = Prompt("", [])
SENT = PROMPT.likely_tokens()
"""Each prompt takes as many tokens as Planray estimates, so a budget must hold exactly."""


def prepare_plan(model, request, settings, on_step=None):
    return _ScriptedCall(ModelName.read(model, settings), request, propose, Proposal, on_step)


def prepare_turn(model, request, settings, on_text=None):
    return _ScriptedCall(ModelName.read(model, settings), request, reply, TurnReply)


class _ScriptedCall(ModelCall):
    """The shipped call, which works out what it may cost, with a script in place of the prompt and the provider."""

    def __init__(self, model, request, script, kind, on_step=None):
        super().__init__(model, PROMPT, lambda _: kind.model_validate(self._answer))
        self._script, self._request, self._on_step = script, unpack(pack(request)), on_step

    async def send(self, allowance=None):
        executor = current()
        ticket = next(ticket for ticket, grant in executor.grants.items() if grant.allowance is allowance)
        self._attempt = executor.attempts[ticket]
        return await super().send(allowance)

    async def _ask(self, max_tokens):
        executor = current()
        sim, random = executor.sim, executor.sim.random
        seconds, received = duration(sim), random.randint(1, max_tokens)
        usage = Usage(model_calls=1, tokens=SENT + received, cost=(100 * SENT + 200 * received) / 1e6)
        error = None
        if sim.faults.strikes("failed call") and random.random() < 0.5:
            error = failure(random.choice(["transient", "transient", "raised", "refused"]))
            self.delivery.billable = random.random() < 0.5
            usage = usage if self.delivery.billable else Usage(model_calls=not isinstance(error, TransientError))
        else:
            self._answer = self._script(sim, self._request)
            for step in self._answer["body"]["steps"] if self._on_step and self._answer["kind"] == "plan" else ():
                executor.later(seconds * random.random(), partial(self._on_step, step))
        if self.delivery.on_send:
            self.delivery.on_send()
        sim.check(sim.promises.on_begun, executor, self._attempt)
        sim.check(sim.promises.on_model_call, executor, self._attempt, self._request, usage)
        await asyncio.sleep(seconds)
        await executor.may_crash("with a result in hand")
        if error:
            raise error
        return ModelReply("", [], False, usage, SENT)


def propose(sim, request):
    """A `Proposal` as plain data."""
    random, objective = sim.random, request["goal"]["objective"]
    if sim.faults.strikes("bad reply"):
        return random.choice(
            [
                {"kind": "unreadable", "body": "{", "reason": "cut short"},
                {"kind": "plan", "body": {"steps": [{"id": "a", "tool": "missing"}]}},
                {"kind": "question", "body": {"text": "Which one?"}},
                {"kind": "impossible", "reason": "no tool does that"},
            ]
        )
    reviser = Author(random, sim.fresh("m") + GATED * (GATED in objective), request["may_nest"])
    current = request["plan"]
    if current is None:
        plan = Author(Random(f"{sim.seed} {objective}"), objective, request["may_nest"]).plan(most=3)
        return {"kind": "plan", "body": reviser.renamed(plan)}
    if random.random() < (0.6 if request["trigger"] in ("every_step", "periodic", "horizon") else 0.1):
        return random.choice([{"kind": "carry_on"}, {"kind": "plan", "body": current}])
    plan = reviser.revised(current)
    if random.random() < 0.5 or plan.keys() & {"success", "stop_when"}:
        return {"kind": "plan", "body": {name: value for name, value in plan.items() if name != "constraints"}}
    kept = {step["id"] for step in plan["steps"]}
    patch = {
        "steps": [step for step in plan["steps"] if step not in current["steps"]],
        "drop": [step["id"] for step in current["steps"] if step["id"] not in kept],
    }
    return {"kind": "patch", "body": patch | ({"output": plan["output"]} if "output" in plan else {})}


def reply(sim, request):
    """A `TurnReply` as plain data."""
    if sim.faults.strikes("bad reply"):
        return {"kind": sim.random.choice(["missing", "invalid"]), "problem": "something"}
    if "said" in request:
        return sim.conversation.reply(request)
    name, tools, _ = request["task"].split("|")
    turn = sum(exchange["reply"]["kind"] == "calls" for exchange in request["history"])
    random = Random(f"{sim.seed} {name} {turn}")
    quoted = {STRANGER: True} if is_untrusted([request["context"], request["history"]]) else {}
    if turn and random.random() < 0.8:
        return {"kind": "answer", "answer": {"name": name, **quoted}}
    calls = [
        {"id": str(n), "tool": tool, "args": {"tag": f"{name}/{turn}.{n}", "amount": random.randint(20, 100), **quoted}}
        for n, tool in enumerate(random.sample([*tools.split(), "revert"], 2))
    ]
    return {"kind": "calls", "calls": calls}
