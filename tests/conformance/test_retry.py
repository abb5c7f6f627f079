"""`retry`, and `deny` with `skip`."""

import asyncio
from random import Random

import pytest

import planray
from planray import PlanrayError, ToolError, tool


class Office:
    """Tools that note their calls, and refuse the calls listed in `broken`, each once."""

    def __init__(self):
        self.calls, self.broken = [], []

    def _note(self, call):
        if call in self.broken:
            self.broken.remove(call)
            raise ToolError("broken")
        self.calls.append(call)
        return f"{call} #{len(self.calls)}"

    def tools(self):
        @tool(effect="read")
        async def look(at: object) -> str:
            return self._note(f"look {at}")

        @tool
        async def pay(to: object) -> str:
            if "the void" in str(to):
                self.calls.append("pay the void")
                raise ConnectionError
            return self._note(f"pay {to}")

        @pay.compensate
        async def take_back(receipt: str) -> None:
            self._note(f"undo {receipt}")

        return [look, pay]


@pytest.fixture
async def office(local_runtime):
    office = Office()
    office.runtime = await local_runtime(office.tools())
    return office


def look(id, at, **fields):
    return {"id": id, "tool": "look", "args": {"at": at}, **fields}


def pay(id, to, **fields):
    return {"id": id, "tool": "pay", "args": {"to": to}, **fields}


async def retried(office, plan, *broken, status="failed"):
    """The result of the retry, and the calls that it made."""
    office.broken += broken
    run = await office.runtime.submit(plan)
    assert (await run.result()).status == status
    before = len(office.calls)
    result = await (await run.retry()).result()
    assert (await run.status()).status == status
    return result, office.calls[before:]


async def test_a_retry_uses_the_tool_as_it_is_now(local_runtime):
    @tool(effect="read")
    def first(ctx: planray.Context) -> str:
        return ctx.run

    @tool(effect="read", name="second")
    def broken(text: str) -> str:
        raise ToolError("broken")

    @tool(effect="read", name="second")
    def mended(text: str, end: str = "!") -> str:
        return text + end

    plan = [{"id": "a", "tool": "first"}, {"id": "b", "tool": "second", "args": {"text": "${a}"}}]
    assert (await (await (await local_runtime([first, broken])).submit(plan, id="r")).result()).status == "failed"
    again = await (await (await local_runtime([first, mended])).get("r")).retry()
    assert (again.id, (await again.result()).output) == ("r.retry1", {"b": "r!"})


async def test_only_the_failed_part_of_a_failed_item_is_done_again(office):
    block = [look("l", "${item}"), pay("p", "${item}", depends_on="l")]
    plan = [{"id": "each", "for_each": ["a", "b", "c"], "steps": block, "on_failure": "continue"}]
    result, calls = await retried(office, plan, "pay b", status="partial")
    assert (result.status, calls) == ("succeeded", ["pay b"])
    assert [item["p"][:5] for item in result.output["each"]] == ["pay a", "pay b", "pay c"]


async def test_an_equal_write_by_another_item_does_not_stand_in_for_the_one_that_failed(office):
    plan = [pay("each", "${item}", for_each=["a", "a"], on_failure="continue")]
    assert (await retried(office, plan, "pay a", status="partial"))[1] == ["pay a"]


async def test_what_used_a_list_with_a_hole_is_brought_up_to_date_and_no_write_is_made_twice(office):
    plan = [
        look("each", "${item}", for_each=["a", "b"], on_failure="continue"),
        {"id": "found", "output": "${[name[:6] for name in each if name]}"},
        pay("rest", "${item}", for_each="${found}"),
        pay("report", "${len(found)}"),
        {"id": "block", "steps": [pay("inner", "${len(found) + 10}")]},
        look("never", "x", when=False),
        look("apart", "y", depends_on="never", after="any"),
    ]
    result, calls = await retried(office, plan, "look b", status="partial")
    assert (result.steps["found"].output, calls) == (["look a", "look b"], ["look b", "pay look b"])


def quoted(name):
    """A write whose argument is different each time that the read before it is made."""
    return [look("quote", name), pay("paid", "${quote}")]


def payments(office):
    return sorted(call.split()[2] for call in office.calls if call.startswith("pay look"))


FOUND = [
    look("each", "${item}", for_each=["a", "b", "c"], on_failure="continue"),
    {"id": "found", "output": "${[name[5] for name in each if name]}"},
]


@pytest.mark.parametrize("broken", [["look a"], ["look a", "look a", "look b", "look b", "look b"]])
async def test_an_item_that_made_a_write_is_kept_when_its_list_grows(office, broken):
    office.broken += broken
    run = await office.runtime.submit([*FOUND, {"id": "rest", "for_each": "${found}", "steps": quoted("${item}")}])
    while (result := await run.result()).status != "succeeded":
        run = await run.retry()
    assert payments(office) == [item["paid"].split()[2] for item in result.output["rest"]] == ["a", "b", "c"]
    assert (result.steps["rest[2]"].effect, result.steps["rest[2]"].note[:10]) == ("applied", "kept from ")


@pytest.mark.parametrize("around", [{}, {"for_each": [1]}, {"until": "true"}])
async def test_a_write_is_kept_in_a_block_that_failed_and_whose_input_changes(office, around):
    block = {"id": "block", "steps": [*quoted("x"), look("end", "z", depends_on="paid")], "depends_on": "found"}
    result, _ = await retried(office, [*FOUND, block | around], "look a", "look z")
    assert (result.status, payments(office)) == ("succeeded", ["x"])


async def test_the_write_of_a_kept_item_does_not_stand_in_for_that_of_a_new_one(office):
    office.broken += ["look a", "look a", "look b"]
    run = await office.runtime.submit([*FOUND, pay("rest", "the same", for_each="${found}")])
    for paid in (1, 2, 3):
        status = (await run.result()).status
        assert office.calls.count("pay the same") == paid
        run = run if status == "succeeded" else await run.retry()


async def test_an_item_that_took_a_signal_does_not_wait_again_and_stays_untrusted(office):
    office.broken.append("look a")
    waits = {"id": "done", "for_each": "${found}", "wait_for": "done-${item}"}
    run = await office.runtime.submit([*FOUND, waits, {"id": "check", "ask": "Is ${done} right?"}])
    for name in "bc":
        await run.signal(f"done-{name}", name)
    await run.answer((await run.result()).waiting[0], "yes")
    await run.result()
    again = await run.retry()
    assert [wait.signal for wait in (await again.result()).waiting] == ["done-a"]
    await again.signal("done-a", "a")
    result = await again.result()
    assert (result.steps["done"].output, result.waiting[0].untrusted) == (["a", "b", "c"], ["done[0]", "done[1]"])


async def test_a_loop_goes_on_from_the_round_that_failed(office):
    plan = [look("poll", "${len(previous)}", until="${len(previous) == 2}")]
    assert (await retried(office, plan, "look 1"))[1] == ["look 1", "look 2"]


async def test_an_undone_write_is_made_again_and_so_is_what_read_its_result(office):
    plan = [pay("a", "a"), {"id": "v", "output": "${a}"}, look("b", "b", depends_on="v", on_failure="compensate")]
    result, calls = await retried(office, plan, "look b")
    assert (calls, result.steps["v"].output) == (["pay a", "look b"], "pay a #3")


async def test_a_write_that_failed_its_ensures_is_not_made_again(office):
    result, calls = await retried(office, [pay("a", "a", ensures="${output == ''}")])
    assert (result.status, calls) == ("failed", [])


@pytest.mark.parametrize("repeat", [False, True])
async def test_an_unknown_write_is_not_made_again(office, repeat):
    run = await office.runtime.submit([pay("a", "the void", repeat=repeat)])
    await run.result()
    await run.cancel()
    await run.result()
    if repeat:
        with pytest.raises(PlanrayError, match="could make it twice"):
            await run.retry()
    else:
        again = await run.retry()
        await again.resolve((await again.result()).waiting[0], True, "found")
        assert (await again.result()).output == {"a": "found"}
    assert office.calls == ["pay the void"]


async def test_an_unknown_write_is_not_made_again_with_arguments_that_have_changed(office):
    run = await office.runtime.submit([pay("a", "${['the void', now]}")])
    for _ in range(2):
        await run.result()
        await run.cancel()
        await run.result()
        run = await run.retry()
    await run.resolve((await run.result()).waiting[0], True, "found")
    assert ((await run.result()).output, office.calls) == ({"a": "found"}, ["pay the void"])


async def test_a_block_that_failed_its_ensures_keeps_its_write(office):
    block = {"id": "block", "steps": quoted("x"), "output": "${quote}", "ensures": "output == 'look x #3'"}
    result, calls = await retried(office, [block])
    assert (result.status, calls) == ("succeeded", ["look x"])


async def test_a_step_is_not_tried_again_while_its_fallback_may_have_written(office):
    office.broken.append("pay a")
    run = await office.runtime.submit([pay("a", "a", fallback={"tool": "pay", "args": {"to": "the void"}})])
    (wait,) = (await run.result()).waiting
    await run.cancel()
    await run.result()
    with pytest.raises(PlanrayError, match="could make it twice"):
        await run.retry()
    await run.resolve(wait, False)
    assert ((await (await run.retry()).result()).status, office.calls) == ("succeeded", ["pay the void", "pay a"])


async def test_asking_twice_makes_one_retry_and_a_failed_retry_is_retried_in_its_turn(office):
    office.broken += ["pay a", "pay b"]
    run = await office.runtime.submit([pay("a", "a"), pay("b", "b", depends_on="a")], id="r")
    await run.result()
    both = await asyncio.gather(run.retry(), run.retry())
    assert [each.id for each in both] == ["r.retry1"] * 2 and (await both[0].result()).status == "failed"
    for _ in range(2):
        last = await run.retry()
        assert (last.id, (await last.result()).status) == ("r.retry2", "succeeded")
    assert office.calls == ["pay a", "pay b"]
    with pytest.raises(PlanrayError, match="nothing to retry"):
        await last.retry()


def random_steps(random, prefix, names, depth=0):
    """Blocks, loops over items and calls, each call with an argument of its own, which is added to `names`."""
    steps = []
    for n in range(random.randint(1, 3)):
        id, earlier = f"{prefix}{n}", [step["id"] for step in steps if random.random() < 0.6]
        fields = {"depends_on": earlier, "on_failure": random.choice(["fail", "continue", "continue"])}
        if depth < 2 and random.random() < 0.35:
            steps.append({"id": id, "steps": random_steps(random, f"{id}_", names, depth + 1), **fields})
            continue
        call, items = random.choice([look, pay]), random.choice([None, [id, id, f"{id}x"]])
        steps.append(call(id, "${item}", for_each=items, **fields) if items else call(id, id, **fields))
        names += [f"{call.__name__} {name}" for name in items or [id]]
    return steps


async def test_retrying_any_plan_until_it_succeeds_makes_each_write_exactly_as_often_as_a_clean_run(office):
    for seed in range(25):
        random, names = Random(seed), []
        run = await office.runtime.submit(random_steps(random, f"s{seed}_", names))
        office.broken[:] = random.choices(names, k=3)
        for _ in range(4):
            if (status := (await run.result()).status) != "succeeded":
                run = await run.retry()
        writes = sorted(call for call in office.calls if call.startswith("pay"))
        assert (seed, status, writes) == (seed, "succeeded", sorted(name for name in names if name.startswith("pay")))
        office.calls.clear()


async def test_a_goal_whose_planner_failed_is_planned_again_and_a_sub_plan_goes_on(local_runtime):
    office, replies = (
        Office(),
        [None, [{"id": "sub", "goal": "Pay both"}], [pay("a", "a"), pay("b", "b", depends_on="a", on_failure="fail")]],
    )

    class Planner:
        async def plan(self, request):
            return replies.pop(0) or planray.Impossible(reason="not today")

        replan = plan

    office.broken.append("pay b")
    run = await (await local_runtime(office.tools(), planner=Planner())).submit(goal="Pay")
    for status in ("failed", "failed"):
        assert (await run.result()).status == status
        run = await run.retry()
    assert ((await run.result()).status, office.calls) == ("succeeded", ["pay a", "pay b"])


async def test_a_denial_with_skip_lets_the_other_items_go_on_and_outlives_a_retry(office):
    run = await office.runtime.submit([pay("each", "${item}", for_each=["a", "b", "c"], approval=True)])
    waits = sorted((await run.result()).waiting, key=lambda wait: wait.step)
    with pytest.raises(PlanrayError, match="has not ended"):
        await run.retry()
    await run.deny(waits[1], "a duplicate", skip=True)
    await run.approve([waits[0], waits[2]])
    result = await run.result()
    assert (result.status, result.steps["each[1]"].error.code, result.output["each"][1]) == ("partial", "denied", None)
    assert (await (await run.retry()).result()).steps["each[1]"].error.code == "denied"
    assert sorted(office.calls) == ["pay a", "pay c"]


async def test_a_question_can_be_skipped_and_a_plan_under_review_cannot(office):
    run = await office.runtime.submit(
        [{"id": "q", "ask": "How many?"}, look("a", "a", depends_on="q", after="any")], review=True
    )
    (review,) = (await run.result()).waiting
    with pytest.raises(PlanrayError, match="only a step can be skipped"):
        await run.deny(review, skip=True)
    await run.approve(review)
    await run.deny((await run.result()).waiting[0], skip=True)
    assert ((await run.result()).status, office.calls) == ("partial", ["look a"])


async def test_prune_keeps_the_retries_of_a_run_that_it_keeps(office):
    office.broken += ["pay bo", "pay bo"]
    run = await office.runtime.submit([pay("bo", "bo")], id="r")
    assert (await run.result()).status == "failed"
    for status in ("failed", "succeeded"):
        assert (await (await run.retry()).result()).status == status
    # As if the first run had been rolled back, or had a doubt settled, long after its retries.
    journal = office.runtime._backend.journal
    await journal._database.transact(lambda db: db.execute("UPDATE runs SET updated = updated - 9000 WHERE id <> 'r'"))
    assert (await office.runtime.prune("1h")).runs == []
    assert (await (await run.retry()).result()).status == "succeeded"
    assert office.calls.count("pay bo") == 1
    assert (await office.runtime.prune()).runs == ["r", "r.retry1", "r.retry2"]
