"""The retail conversations as a suite. The customer is told the scenario, and the agent the policy."""

import json
from pathlib import Path
from typing import Any

from benchmarks.retail.shop import WRITES, Call, Shop
from planray import PlanrayError

_SCENARIO = {
    "reason_for_call": "Why you are writing to the shop",
    "known_info": "What you know",
    "unknown_info": "What you do not know",
    "task_instructions": "How you behave",
}


def tasks(options: dict[str, Any]) -> list[dict[str, Any]]:
    folder = Path(options["data"]).expanduser()
    if missing := [name for name in ("tasks.json", "policy.md", "db.json") if not (folder / name).is_file()]:
        raise PlanrayError("invalid_argument", f"{folder} holds no {missing[0]}")
    policy = (folder / "policy.md").read_text(encoding="utf-8")
    return [_task(task, policy) for task in json.loads((folder / "tasks.json").read_bytes())]


def _task(task: dict[str, Any], policy: str) -> dict[str, Any]:
    scenario, criteria = task["user_scenario"]["instructions"], task["evaluation_criteria"]
    return {
        "id": f"retail-{task['id']:0>3}",
        "goal": "\n".join(f"{title}: {scenario[key]}" for key, title in _SCENARIO.items() if scenario.get(key)),
        "constraints": [policy],
        "data": {
            "writes": [(each["name"], each["arguments"]) for each in criteria["actions"] if each["name"] in WRITES],
            "say": criteria.get("communicate_info") or [],
        },
    }


def environment(task: Any, options: dict[str, Any]) -> Shop:
    return Shop(Path(options["data"]).expanduser())


def check(task: Any, answers: list[str], shop: Shop) -> dict[str, Any]:
    missing, harmful = differences(shop, task.data["writes"])
    said = [_folded(answer) for answer in answers]
    unsaid = [fact for fact in task.data["say"] if not any(_folded(fact) in answer for answer in said)]
    why = [
        *(f"did not change {id}" for id in missing),
        *(f"should not have changed {id} as it did" for id in harmful),
        *(f"did not say {fact}" for fact in unsaid),
    ]
    return {"passed": not why, "why": "; ".join(why), "harmful": len(harmful)}


def differences(shop: Shop, writes: list[Call]) -> tuple[list[str], list[str]]:
    """The records that the gold writes change and the shop has not, and those that it has changed in any other way."""
    right = Shop(shop.folder)
    right.apply(writes)
    wanted, made = right.changes(), shop.changes()
    return sorted(wanted.keys() - made.keys()), sorted(id for id, record in made.items() if record != wanted.get(id))


def _folded(text: str) -> str:
    return text.lower().replace(",", "")
