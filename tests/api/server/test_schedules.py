"""Schedules in a server and in a runtime. Six fields make them fire each second."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

import planray
from planray.config import default_home
from planray.contracts.errors import PlanrayError
from planray.runtime.journal.schedules import Schedules
from support.servers import PEOPLE, serving

EACH_SECOND = "* * * * * *"
WHEN = [{"id": "when", "output": "${inputs.scheduled_at}"}]
ASKS = [{"id": "go", "ask": "Go?"}]


async def until(get):
    while not (found := await get()):
        await asyncio.sleep(0.05)
    return found


async def only(holder, test):
    (schedule,) = await holder.schedules()
    return schedule if test(schedule) else None


async def refusal(work):
    with pytest.raises(PlanrayError) as caught:
        await work
    return caught.value


async def test_two_servers_and_a_restart_fire_each_time_once(tmp_path):
    (tmp_path / "plan.yaml").write_text("- {id: when, output: '${inputs.scheduled_at}'}")
    tick = {"cron": EACH_SECOND, "plan": str(tmp_path / "plan.yaml"), "overlap": "allow", "timezone": "Asia/Tokyo"}
    async with serving(schedules={"tick": tick}) as one, serving(schedules={"tick": tick}):
        first = await until(lambda: only(one.client(), lambda each: each.last))
        assert (await refusal(one.client().unschedule("tick"))).code == "schedule_configured"
    await asyncio.sleep(2)
    async with serving(schedules={"tick": tick}) as again:
        client = again.client()
        await until(lambda: only(client, lambda each: each.last > first.last + 2 and not each.queued))
        await client.pause_schedule("tick")
        times = [(await (await client.get(each.run)).result()).output["when"] for each in await client.runs()]
    seconds = sorted(time.timestamp() for time in times)
    assert seconds == [seconds[0] + n for n in range(len(seconds))] and len(seconds) > 3
    assert str(times[0].tzinfo) == "Asia/Tokyo"
    async with serving(schedules={"tick": tick}) as paused:
        assert await only(paused.client(), lambda each: each.paused and each.next is None)
    async with serving() as unconfigured:
        assert await unconfigured.client().schedules() == []


@pytest.mark.parametrize(
    ("wrong", "words"), [({"cron": "0 2 * *"}, "cron"), ({"plan": [{"id": "a", "tool": "no"}]}, "no tool")]
)
async def test_a_server_does_not_start_with_a_bad_schedule(wrong, words):
    with pytest.raises(PlanrayError, match=f"schedules.nightly: .*{words}"):
        async with serving(schedules={"nightly": {"cron": "0 2 * * *", "plan": WHEN} | wrong}):
            pass


async def test_a_damaged_schedule_is_listed_stops_no_server_and_can_be_replaced_or_removed():
    tick = {"cron": "0 2 * * *", "plan": WHEN}
    async with serving(schedules={"tick": tick}) as server:
        await server.client().schedule("other", WHEN, cron="0 2 * * *")
    with closing(sqlite3.connect(default_home() / "journal.db")) as db, db:
        db.execute("UPDATE schedules SET state = x'c1'")
    async with serving(schedules={"tick": tick}) as server:
        client = server.client()
        other, mended = await client.schedules()
        assert "damaged" in other.error and mended.next and not mended.error
        await client.unschedule("other")
        assert await client.schedules() == [mended]


async def test_a_schedule_is_its_tenants_and_its_principal_is_checked_at_each_firing():
    async with serving() as server:
        ann, sam, eve = map(server.client, ("ann", "sam", "eve"))
        await ann.schedule("tick", WHEN, cron=EACH_SECOND)
        assert (await until(ann.runs))[0].principal == "ann"
        assert (await eve.schedules(), await eve.runs()) == ([], [])
        assert (await refusal(eve.pause_schedule("tick"))).code == "unknown_schedule"
        assert (await refusal(sam.schedule("tick", ASKS, cron=EACH_SECOND))).code == "forbidden"
        assert (await refusal(sam.unschedule("tick"))).code == "forbidden"
        assert (await refusal(sam.schedule("own", WHEN, cron="often"))).code == "invalid_schedule"
    async with serving({"sam": PEOPLE["sam"]}) as server:
        await until(lambda: only(server.client("sam"), lambda each: "no longer has a token" in (each.error or "")))


@pytest.mark.parametrize("overlap", ["skip", "queue"])
async def test_a_firing_waits_for_the_last_run_even_in_a_later_runtime(overlap):
    async with planray.Runtime(in_process=True) as runtime:
        await runtime.schedule("ask", ASKS, cron=EACH_SECOND, overlap=overlap)
        held = await until(lambda: only(runtime, lambda each: each.last and (each.queued or each.error)))
        assert [each.run for each in await runtime.runs()] == [held.last_run]
    async with planray.Runtime(in_process=True) as runtime:
        await runtime.schedule("ask", ASKS, cron=EACH_SECOND, overlap=overlap)
        run = await runtime.get(held.last_run)
        await run.answer((await run.result()).waiting[0], "yes")
        later = await until(lambda: only(runtime, lambda each: each.last != held.last))
    assert (later.last == held.last + 1) == (overlap == "queue")


async def test_a_firing_that_could_not_be_noted_is_not_made_again(monkeypatch):
    put, failed = Schedules.put, []

    async def failing_once(self, schedule, revision):
        if schedule.shown.last_run and not failed:
            failed.append(schedule.shown.last_run)
            raise PlanrayError("journal_failed", "the disk is full")
        return await put(self, schedule, revision)

    monkeypatch.setattr(Schedules, "put", failing_once)
    async with planray.Runtime(in_process=True) as runtime:
        await runtime.schedule("ask", ASKS, cron=EACH_SECOND)
        noted = await until(lambda: only(runtime, lambda each: each.last))
        assert [each.run for each in await runtime.runs()] == failed == [noted.last_run]
