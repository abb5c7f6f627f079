"""Random plans, and random revisions of them.

No two calls of a plan have the same arguments unless they say so with `copies`, and a revision keeps the arguments of
the steps that it renames. So a write that is made more often than its `copies` has been repeated.
"""

import json
from itertools import count
from typing import NamedTuple

from simulation.tools import BROKEN, GATED, MOST_ATTEMPTS, POISON, READS, SIGNALS, UNCONVERTIBLE, WRITES

MARKS = {"copies", "repeat"}
"""The arguments that say how often a write may be made. A fallback has its step's."""


class Place(NamedTuple):
    depth: int = 0
    item: str = ""
    round: str = ""
    gate: str = ""

    @property
    def at(self):
        return self.item + self.round


class Author:
    def __init__(self, random, prefix, may_nest=True):
        """Every tag begins with `prefix`."""
        self._random, self._prefix, self._may_nest = random, prefix, may_nest
        self._numbers = count(1)

    def _chance(self, share):
        return self._random.random() < share

    def _id(self):
        return f"s{self._random.randrange(16**6):06x}"

    def plan(self, most=5):
        steps = self._steps(self._random.randint(1, most), [], Place())
        plan, some = {"steps": steps}, self._random.choice(steps)["id"]
        if self._chance(0.3):
            plan["output"] = {"some": f"${{{some}}}"}
        if self._chance(0.12):
            plan["success"] = self._random.choice([f"{some} != None", "false"])
        return plan

    def _chain(self):
        """Calls of one tool that has no limit, one after another, as the fast paths of `hand_on.py` need them."""
        tool, steps = self._random.choice(["look", "put", "sync", "pay"]), []
        for _ in range(4):
            data = [f"${{{step['id']}}}" for step in steps[-1:]]
            steps.append({"id": self._id()} | self._call(tool, f"{self._prefix}.{next(self._numbers)}", Place(), data))
        return {"steps": steps}

    def whole_plan(self):
        plan = self._chain() if self._chance(0.15) else self.plan()
        if self._chance(0.06):
            plan["stop_when"] = f"{self._random.choice(plan['steps'])['id']} != None"
        if self._chance(0.15):
            plan["concurrency"] = 2
        return plan

    def _steps(self, number, outer, place):
        steps = []
        for _ in range(number):
            steps.append(self._step(outer + steps, place))
        return steps

    def _step(self, earlier, place):
        random, chance = self._random, self._chance
        kinds = {"tool": 12, "value": 1, "ask": 0.6, "task": 1, "goal": self._may_nest, "block": 2 * (place.depth < 2)}
        kinds |= {"sleep": 0.8, "wait_for": 0.8}
        (kind,) = random.choices(list(kinds), list(kinds.values()))
        needs = [step["id"] for step in random.sample(earlier, min(len(earlier), random.choice([0, 1, 1, 2])))]
        step = {"id": self._id()}
        if needs:
            step["depends_on"] = needs
        place = self._repetition(step, earlier, place)
        if kind not in ("value", "ask", "sleep", "wait_for") and chance(0.06):
            step["approval"], place = True, place._replace(gate=GATED)
        tag = f"{self._prefix}.{next(self._numbers)}{place.gate}"
        data = [f"${{{id}}}" for id in needs if chance(0.7)]

        if kind == "tool":
            step |= self._tool_step(tag, place, data, alone="for_each" not in step and "until" not in step)
        elif kind == "value":
            step["output"] = {"of": data, "at": place.at}
        elif kind == "ask":
            step |= {"ask": tag, "choices": ["yes", "no"]}
        elif kind == "sleep":
            step["sleep"] = random.choice([0, 0.4, 3])
        elif kind == "wait_for":
            step |= {"wait_for": random.choice(SIGNALS), "timeout": random.choice([None, None, 2])}
        elif kind == "task":
            tools = [random.choice(READS), random.choice(WRITES)]
            named = [one["id"] for one in earlier if one["id"] in json.dumps(step)]
            step |= {"task": f"{tag} {place.at}|{' '.join(tools)}|{' '.join(named)}", "tools": tools}
        elif kind == "goal":
            step["goal"] = f"{tag} {place.at}"
        else:
            step["steps"] = self._steps(random.randint(1, 3), earlier, place._replace(depth=place.depth + 1))
        if kind in ("tool", "task") and chance(0.15):
            step["fallback"] = self._call(random.choice(READS + WRITES), f"{tag}f", place, data)
            step["fallback"]["args"] |= {name: step["args"][name] for name in step.get("args", {}).keys() & MARKS}
        return step | self._conditions(needs, place)

    def _repetition(self, step, earlier, place):
        if self._chance(0.2 / (1 + place.depth)):
            lists = [one["id"] for one in earlier if "tool" in one and not one.keys() & {"for_each", "until"}]
            if lists and not place.item and self._chance(0.3):
                source = self._random.choice(lists)
                step["for_each"] = f"${{{source}.parts}}"
            else:
                step["for_each"] = [place.item + letter for letter in "abc"[: self._random.randint(0, 3)]]
            if self._chance(0.15):
                step["when"] = "index != 1"
            place = place._replace(item="${item}")
        if not place.round and self._chance(0.08):
            step |= {"until": f"len(previous) >= {self._random.randint(0, 2)}", "max_iterations": 2}
            step["interval"] = self._random.choice([0, 0.4])
            place = place._replace(round="#${len(previous)}")
        return place

    def _tool_step(self, tag, place, data, alone):
        random, chance = self._random, self._chance
        writes = chance(0.55)
        step = self._call(random.choice(WRITES if writes else READS), tag, place, data)
        if chance(0.2):
            step["retry"] = {"attempts": random.randint(1, MOST_ATTEMPTS), "backoff": random.choice([0, 0.3])}
        if chance(0.15):
            step["timeout"] = 0.6
        if writes and chance(0.25):
            step["undo"] = {"tool": "revert", "args": {"result": "${output}"}}
        if writes and chance(0.03):
            step["repeat"] = step["args"]["repeat"] = True
        elif writes and alone and chance(0.06):
            step["for_each"], step["args"]["copies"] = [place.item] * 2, 2
        return step

    def _call(self, tool, tag, place, data):
        amounts = {self._random.randint(20, 100): 30, str(self._random.randint(70, 100)): 3}
        amounts |= {BROKEN: 2, POISON: 0.15, UNCONVERTIBLE: 0.3}
        (amount,) = self._random.choices(list(amounts), list(amounts.values()))
        return {"tool": tool, "args": {"tag": tag, "at": place.at, "amount": amount, "data": data}}

    def _conditions(self, needs, place):
        random, chance, fields = self._random, self._chance, {}
        if needs and chance(0.15):
            fields["after"] = "any"
        for name, share in (("when", 0.04), ("requires", 0.03)):
            if chance(share):
                fields[name] = random.choice(["false", *(f"{id} != None" for id in needs)])
        if chance(0.07):
            fields["ensures"] = random.choice(["output != None", "output == None"])
        if chance(0.5):
            fields["on_failure"] = random.choice(["fail", "replan", "replan", "continue", "ask", "compensate"])
        if not place.depth and chance(0.2):
            fields["checkpoint"] = True
        return fields

    def revised(self, plan):
        for _ in range(self._random.randint(1, 3)):
            change = self._random.choice([self.renamed, self.renamed, self._added, self._dropped, self._changed])
            plan = change(json.loads(json.dumps(plan)))
        return plan

    def renamed(self, plan):
        return json.loads(json.dumps(plan).replace(self._random.choice(plan["steps"])["id"], self._id()))

    def _added(self, plan):
        plan["steps"].append(self._step(plan["steps"], Place()))
        return plan

    def _dropped(self, plan):
        text = json.dumps(plan)
        unused = [step for step in plan["steps"] if text.count(step["id"]) == 1]
        if unused and len(plan["steps"]) > 1:
            plan["steps"].remove(self._random.choice(unused))
        return plan

    def _changed(self, plan):
        step = self._random.choice(plan["steps"])
        if step.get("args", {}).get("amount") in (BROKEN, POISON, UNCONVERTIBLE):
            step["args"]["amount"] = 20
        elif not (step.pop("ensures", None) or step.pop("requires", None)):
            step["on_failure"] = self._random.choice(["replan", "continue"])
        return plan
