"""A server whose runs have been, or may be, taken from it while it still holds them."""

import asyncio
import threading
from pathlib import Path

import psycopg
import pytest

import planray
from planray import tool
from planray.actors import orchestrator
from planray.contracts.errors import PlanrayError
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.postgres.session import Session
from support.probes import TOOLS, eventually
from support.servers import serving

TILL = Path(__file__).with_name("late_till.py")


@pytest.fixture(autouse=True)
def url(postgres, monkeypatch):
    monkeypatch.setenv("PLANRAY_DATABASE", made := postgres.new_database())
    return made


@tool
async def unsure() -> None:
    raise RuntimeError("the line went dead")


def paying(folder, hold):
    return [{"id": "pay", "tool": "pay", "args": {"folder": str(folder), "hold": hold}}]


def executors(host):
    return {member.address for member in host.members() if member.role == "executor"}


async def stored(run, status):
    async with asyncio.timeout(30):
        while (result := await run.status()).status != status:
            await asyncio.sleep(0.05)
    return result


@pytest.mark.parametrize("taken_back", [False, True])
async def test_a_server_does_not_go_by_its_old_copy_of_a_run_that_another_has_had(postgres, url, taken_back):
    plan = [{"id": "a", "tool": "unsure"}, {"id": "b", "output": 2, "depends_on": "a"}]
    plan += [{"id": "c", "tool": "unsure", "depends_on": "b"}] * taken_back
    async with serving(tools=[unsure]) as server, planray.Home() as home:
        run = await server.client().submit(plan, id="r")
        (doubt,) = (await run.result()).waiting
        # What a server leaves behind that took the run while this one was cut off, and then stopped.
        postgres.sql("UPDATE runs SET owner = NULL, epoch = epoch + 1", url)
        await (await home.get("r")).resolve(doubt, applied=True)
        async with asyncio.timeout(30):
            result = await run.result()
        assert [wait.step for wait in result.waiting] == ["c"] * taken_back
        assert result.steps["b"].status == "succeeded"


async def test_a_server_refuses_no_decision_about_a_run_that_has_changed_hands(postgres, url):
    async with serving(tools=[unsure]) as server:
        run = await server.client().submit([{"id": "a", "tool": "unsure"}], id="r")
        await run.result()
        postgres.sql("UPDATE runs SET epoch = epoch + 1, adopted = FALSE", url)
        with pytest.raises(PlanrayError, match="w9"):
            await run.resolve("w9", applied=True)
        # The refusal came from the run as it was loaded again.
        assert postgres.sql("SELECT epoch > 2 FROM runs", url) == [(True,)]


async def test_another_machines_executor_is_never_taken_for_proven_dead(tmp_path, postgres, url):
    async with planray.Runtime([TILL], home=tmp_path / "far", in_process=True) as far:
        await far.submit(paying(tmp_path, "before"), id="r")
        await eventually((tmp_path / "held").exists)
        try:
            async with planray.Runtime([TILL], in_process=True) as near:
                # An Orchestrator that starts during a takeover is given the run before any executor is checked.
                postgres.sql(f"UPDATE runs SET owner = '{near._control.runs.owner}', epoch = epoch + 1", url)
                (await near._control.runs.start()).adopt(["r"])
                try:
                    assert (await stored(await near.get("r"), "waiting")).waiting[0].kind == "outcome_unknown"
                finally:
                    (tmp_path / "gate").touch()
        finally:
            (tmp_path / "gate").touch()


async def test_a_late_result_is_passed_on_although_the_orchestrator_was_replaced(tmp_path, postgres, url, monkeypatch):
    monkeypatch.setattr(orchestrator, "SWEEP_INTERVAL", 0.1)
    async with planray.Runtime([TILL], home=tmp_path / "far", in_process=True) as far, serving(tools=[TILL]) as near:
        await far.submit(paying(tmp_path, "before"), id="r")
        await eventually((tmp_path / "held").exists)
        postgres.sql("UPDATE runs SET owner = NULL, epoch = epoch + 1, served = TRUE", url)
        run = await near.client().get("r")
        await stored(run, "waiting")
        host = far._control.runs.host
        await host.kill(next(member.address for member in host.members() if member.role == "orchestrator"))
        (tmp_path / "gate").touch()
        assert (await stored(run, "succeeded")).output == {"pay": "receipt"}


async def test_a_server_whose_orchestrator_alone_is_cut_off_lets_its_lease_run_out(home, url, monkeypatch):
    persist, cut_off = orchestrator.Orchestrator._persist, asyncio.Event()

    async def unreachable():
        raise PlanrayError("journal_failed", "no route")

    def through_the_link(self, use_journal):
        return persist(self, lambda: unreachable() if cut_off.is_set() else use_journal())

    monkeypatch.setattr(orchestrator.Orchestrator, "_persist", through_the_link)
    monkeypatch.setattr(orchestrator, "REPORT_TROUBLE_AFTER", 0.1)
    async with serving(tools=[unsure], server={"lease": 1}) as server:
        await (await server.client().submit([{"id": "a", "tool": "unsure"}])).result()
        cut_off.set()
        other = await Journal.open(home, url)
        try:
            async with asyncio.timeout(30):
                while await other.owners.alive():
                    await asyncio.sleep(0.05)
        finally:
            cut_off.clear()
            await other.close()


async def test_an_executor_that_started_between_two_lapses_is_ended_too(tmp_path):
    config = {"server": {"assume_stopped_after": 4}}
    async with planray.Runtime([TILL], in_process=True, config=config) as runtime:
        host = await runtime._control.runs.start()
        await eventually(lambda: executors(host))
        first = executors(host)
        host.limit_executors()
        await eventually(lambda: executors(host) - first)
        second = executors(host) - first
        host.limit_executors()
        await eventually(lambda: not executors(host) & second, 20)


async def test_a_write_of_a_run_that_was_given_up_is_ended_before_it_is_taken_for_stopped(tmp_path, postgres, url):
    config = {"server": {"assume_stopped_after": 1}}
    async with planray.Runtime([TILL], in_process=True, config=config) as runtime:
        run = await runtime.submit([*paying(tmp_path, "before"), {"id": "go", "wait_for": "go"}], id="r")
        await eventually((tmp_path / "held").exists)
        writers = executors(host := runtime._control.runs.host)
        refuse = "ALTER TABLE batches ADD CHECK (count < 0) NOT VALID"
        postgres.sql(refuse, url)
        signalling = asyncio.create_task(run.signal("go"))
        try:
            await eventually(lambda: host.gave_up("r"))
            await eventually(lambda: not executors(host) & writers, 20)
        finally:
            (tmp_path / "gate").touch()
            postgres.sql("ALTER TABLE batches DROP CONSTRAINT batches_count_check", url)
            await asyncio.gather(signalling, return_exceptions=True)


@pytest.mark.parametrize("fault", ["stall", "refusal"])
async def test_a_large_value_is_waited_for_without_holding_the_loop_or_losing_the_run(fault, monkeypatch):
    plan = [
        {"id": "big", "tool": "filler", "args": {"size": 100_000}},
        {"id": "size", "output": "${sum([sum(range(1000)) for n in range(300)]) and len(big)}", "when": "${go}"},
    ]
    plan.append({"id": "go", "wait_for": "go"})
    # The sum takes more than one slice of time, so the value is asked for by an evaluation that was postponed.
    execute, asked, mended, held = Session.execute, threading.Event(), threading.Event(), []

    def failing(session, sql, *parameters):
        if "FROM blobs" in sql and not mended.is_set():
            asked.set()
            if fault == "refusal":
                raise psycopg.OperationalError("the database is starting up")
            held.append(not mended.wait(20))
        return execute(session, sql, *parameters)

    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        run = await runtime.submit(plan, id="r")
        await run.result()
        monkeypatch.setattr(Session, "execute", failing)
        signalling = asyncio.create_task(run.signal("go", True))
        await eventually(asked.is_set)
        mended.set()
        await signalling
        assert (await run.result()).steps["size"].output == 100_000
        assert not any(held)

        asked.clear()
        mended.clear()
        reading = asyncio.create_task(run.status())
        await eventually(asked.is_set)
        mended.set()
        await asyncio.gather(reading, return_exceptions=True)
        assert not any(held)
