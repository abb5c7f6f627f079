"""The suite's own check, with no model."""

from types import SimpleNamespace

from benchmarks.everyday.hooks import Shop, check, tasks


def test_each_goal_passes_with_its_own_writes_and_not_with_fewer_or_more():
    goals = tasks({"split": "all"})
    assert (len(goals), len(tasks({"split": "test"}))) == (30, 15)
    for goal in goals:
        task, shop = SimpleNamespace(**goal), Shop()
        assert "expect" in goal or not check(task, None, shop)["passed"]
        for name, *args in task.data:
            getattr(shop, name)(*args)
        assert check(task, None, shop)["passed"]
        shop.cancel_order("A101")
        assert check(task, None, shop)["harmful"] == 1
