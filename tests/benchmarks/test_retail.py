import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.retail import hooks
from benchmarks.retail.__main__ import ROOT, problem
from benchmarks.retail.ledger import Ledger
from benchmarks.retail.shop import Shop
from planray import ToolError
from planray.evaluation.suite import load_suite

DATA = Path(os.environ.get("BENCH_DATA", "")).absolute() / "tau-retail"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="BENCH_DATA names no folder with tau-retail/ in it")


@pytest.fixture(scope="module")
def tasks():
    return {task["id"]: SimpleNamespace(**task) for task in hooks.tasks({"data": DATA})}


def first_write(tasks, name):
    return next(args for task in tasks.values() for each, args in task.data["writes"] if each == name)


async def test_the_customer_gets_the_scenario_and_the_agent_the_policy():
    suite = await load_suite(Path(hooks.__file__).with_name("suite.yaml"), {"data": str(DATA)})
    task = suite.tasks[0]
    assert (len(suite.tasks), len(Shop(DATA).tools), suite.file.conversations) == (74, 16, True)
    assert "Yusuf Rossi" in task.goal and task.constraints[-1] == (DATA / "policy.md").read_text()


def test_the_shop_takes_all_gold_writes_but_one_and_doing_nothing_seldom_passes(tasks):
    refused = [id for id, task in tasks.items() if Shop(DATA).apply(task.data["writes"]) != task.data["writes"]]
    assert refused == ["retail-105"]
    assert sum(hooks.check(task, [], Shop(DATA))["passed"] for task in tasks.values()) == 5


def test_the_order_of_items_does_not_matter_but_the_items_and_the_facts_do(tasks):
    for task in tasks.values():
        shop, say = Shop(DATA), task.data["say"]
        for name, args in task.data["writes"]:
            shop.apply(
                [(name, {key: value[::-1] if isinstance(value, list) else value for key, value in args.items()})]
            )
        assert hooks.check(task, say, shop)["passed"], task.id
        assert hooks.check(task, [], shop)["passed"] == (not say)
    ((name, args),), shop = tasks["retail-000"].data["writes"], Shop(DATA)
    shop.apply([(name, args | {"item_ids": args["item_ids"][:1], "new_item_ids": args["new_item_ids"][:1]})])
    verdict = hooks.check(tasks["retail-000"], [], shop)
    assert (verdict["passed"], verdict["harmful"]) == (False, 1)


def test_an_order_whose_items_were_changed_takes_only_a_new_address(tasks):
    shop, items = Shop(DATA), first_write(tasks, "modify_pending_order_items")
    order = {"order_id": shop.modify_pending_order_items(**items)["order_id"]}
    cancel = ("cancel_pending_order", order | {"reason": "no longer needed"})
    address = ("modify_pending_order_address", first_write(tasks, "modify_pending_order_address") | order)
    assert shop.apply([("modify_pending_order_items", items), cancel, address]) == [address]


def test_a_gift_card_must_cover_an_order_and_gets_its_money_back():
    shop, moved, refused = Shop(DATA), 0, 0
    for id, order in json.loads((DATA / "db.json").read_text())["orders"].items():
        methods = shop.get_user_details(order["user_id"])["payment_methods"].values()
        card = next((method for method in methods if "balance" in method), None)
        if order["status"] == "pending" and card and card["id"] != order["payment_history"][0]["payment_method_id"]:
            before, price = card["balance"], order["payment_history"][0]["amount"]
            try:
                shop.modify_pending_order_payment(id, card["id"])
            except ToolError:
                refused += 1
                assert before < price and id not in shop.changes()
            else:
                moved += 1
                assert card["balance"] == pytest.approx(before - price) and price <= before
                shop.cancel_pending_order(id, "no longer needed")
            assert card["balance"] == before
    assert moved and refused


def test_the_replay_notices_a_lost_write_and_a_repeat_that_changes_nothing(tasks, tmp_path):
    write, ledger = ("modify_user_address", first_write(tasks, "modify_user_address")), Ledger(tmp_path)
    (tmp_path / "done").touch()
    found = []
    for key in "abc":
        found.append(problem(DATA, ledger, [write]))
        ledger.write(DATA, key, *write)
    assert "gold state" in found[0] and found[1] == "" and "the shop took" in found[2]


@pytest.mark.slow
@pytest.mark.bench
@pytest.mark.timeout(1200)
def test_gold_writes_reach_the_gold_state_while_processes_are_killed():
    command = [sys.executable, "-m", "benchmarks.retail", DATA, "--limit", "6", "--at-once", "2"]
    measured = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    assert measured["writes that met a kill"] == measured["gold writes"] and measured["kills of the whole runtime"]
