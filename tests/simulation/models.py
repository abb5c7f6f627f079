"""The scripted planner and agent. Asked the same thing again, each restates the same calls, as a real model might."""

from random import Random

from simulation.plans import Author
from simulation.tools import GATED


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
    name, tools, _ = request["task"].split("|")
    if sim.faults.strikes("bad reply"):
        return {"kind": sim.random.choice(["missing", "invalid"]), "problem": "something"}
    turn = sum(exchange["reply"]["kind"] == "calls" for exchange in request["history"])
    random = Random(f"{sim.seed} {name} {turn}")
    if turn and random.random() < 0.8:
        return {"kind": "answer", "answer": name}
    calls = [
        {"id": str(n), "tool": tool, "args": {"tag": f"{name}/{turn}.{n}", "amount": random.randint(20, 100)}}
        for n, tool in enumerate(random.sample([*tools.split(), "revert"], 2))
    ]
    return {"kind": "calls", "calls": calls}
