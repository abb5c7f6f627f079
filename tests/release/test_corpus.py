"""Runs that a release's simulator wrote replay to the same reports, and the unfinished ones can be finished.

The tools here stand in for the simulator's, and the planner and the agents' model are scripted.
"""

import asyncio
import lzma
from contextlib import suppress
from pathlib import Path

import pytest

import planray
from planray.contracts import decisions, events
from planray.contracts.results import ENDED, Result
from planray.contracts.values import Ref, pack, unpack
from planray.runtime.journal.journal import Journal
from planray.runtime.state.fold import replay
from planray.runtime.state.report import report
from support.model_server import ModelServer

FOLDER = Path(__file__).with_name("corpus")
READS, IDEMPOTENT, WRITES = (
    ["look", "search", "fetch", "dump", "recall"],
    ["put", "sync"],
    ["pay", "book", "mail", "wire", "revert"],
)

STORED_EVENTS = {
    *("run_created", "run_adopted", "run_forked", "status_changed", "run_halted", "run_paused", "run_resumed"),
    *("rolled_back", "goal_amended", "planning_started", "step_drafted", "plan_rejected", "plan_proposed"),
    *("plan_committed", "planning_ended", "step_started", "child_added", "attempt_started", "attempt_ended"),
    *("effect_changed", "call_denied", "call_matched", "edit_refused", "step_finished", "undo_skipped"),
    *("wait_opened", "wait_closed"),
}
STORED_DECISIONS = {"approve", "deny", "answer", "resolve", "cancel", "pause", "resume", "amend", "rollback"}
EVENTS_FROM_0_2 = {"signal_received", "state_saved", "tool_paused", "thread_joined", "doubt_settled", "call_inherited"}
DECISIONS_FROM_0_2 = {"signal", "late_result", "restore", "join", "settle"}


@pytest.fixture(params=sorted(FOLDER.glob("*.db.xz")), ids=lambda path: path.name.removesuffix(".db.xz"))
def reports(request, home):
    """Puts the release's journal in the home, and gives the report that the release gave for each run."""
    home.mkdir()
    (home / "journal.db").write_bytes(lzma.decompress(request.param.read_bytes()))
    packed = request.param.with_name(request.param.name.replace(".db.", ".reports.")).read_bytes()
    return {run: Result.model_validate(fields) for run, fields in unpack(lzma.decompress(packed)).items()}


@pytest.fixture
async def journal(reports, home):
    journal = await Journal.open(home)
    yield journal
    await journal.close()


def test_this_release_has_a_corpus():
    assert (FOLDER / f"{planray.__version__}.db.xz").exists()


@pytest.mark.parametrize(
    ("module", "names"), [(events, STORED_EVENTS | EVENTS_FROM_0_2), (decisions, STORED_DECISIONS | DECISIONS_FROM_0_2)]
)
def test_every_name_that_a_release_stored_is_still_known(module, names):
    assert names <= {getattr(kind, "type", None) for kind in vars(module).values() if isinstance(kind, type)}


async def test_the_corpus_has_every_kind_of_event_and_decision_of_the_first_release(reports, journal):
    seen = {event.type for run in reports for event in await journal.log.events(run)}
    for run in reports:
        await journal.leases.take("reader", run)
    seen |= {entry.decision.type for entry in await journal.inbox.unanswered("reader")}
    assert seen >= STORED_EVENTS | STORED_DECISIONS
    assert len(reports) >= 200 and 50 < sum(result.status in ENDED for result in reports.values()) < len(reports) - 50


def loaded(value, journal):
    """A report may hold a large value or a reference to it, which users never see."""
    if type(value) is Ref:
        return unpack(journal.blobs.read(value.digest))
    if type(value) is dict:
        return {key: loaded(member, journal) for key, member in value.items()}
    return [loaded(member, journal) for member in value] if type(value) is list else value


async def test_each_run_replays_to_the_report_that_its_release_gave(reports, journal):
    for run, expected in reports.items():
        replayed = report(replay(run, await journal.log.events(run), journal.blobs.read))
        assert loaded(unpack(pack(replayed)), journal) == loaded(unpack(pack(expected)), journal)


def make_tool(name, calls):
    effect = "read" if name in READS else "idempotent" if name in IDEMPOTENT else "write"

    @planray.tool(name=name, effect=effect)
    async def call(ctx, **args):
        calls.append(effect)
        return {"token": ctx.key, "parts": ["x", "y"]}

    if name in ("put", "pay"):
        call.compensate(lambda result: None)
    return call


class Planner:
    async def plan(self, request):
        return [{"id": "only", "tool": "look"}]

    async def replan(self, request):
        return None


async def finish(runtime, id):
    """Resume the run and answer its waits until it ends. Each unknown write is said to have been applied."""
    plenty = {"tool_calls": 10**6, "model_calls": 10**6, "tokens": 10**9, "time": 10**9}
    for _ in range(50):
        run = await runtime.resume(id, budget=plenty, accept_changes=True)
        result = await run.result()
        if result.status in ENDED:
            return result
        for wait in result.waiting:
            with suppress(planray.PlanrayError):  # An earlier answer may have closed this wait.
                if wait.kind == "outcome_unknown":
                    await run.resolve(wait, applied=True, output={"token": wait.key, "parts": ["x", "y"]})
                elif wait.kind == "signal":
                    await run.signal(wait.signal, {"token": wait.id})
                elif wait.kind == "question":
                    await run.answer(wait, (wait.choices or ["yes"])[-1])
                else:
                    await run.approve(wait)
    raise AssertionError(f"{id} is still {result.status}")


async def test_the_unfinished_runs_end_and_no_write_that_may_have_happened_is_sent_again(reports, journal, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    unfinished = [run for run, result in reports.items() if result.status not in ENDED]
    before = {run: await journal.log.events(run) for run in unfinished}
    calls = []
    with ModelServer(lambda request: "an answer") as model:
        config = model.config(specialists={"bank": {}})
        config["model"]["openai-chat:scripted"] |= {"input_price": 0, "output_price": 0}
        config["model"]["scripted"] = config["model"]["openai-chat:scripted"]
        tools = [make_tool(name, calls) for name in READS + IDEMPOTENT + WRITES]
        async with planray.Runtime(tools, planner=Planner(), config=config, in_process=True) as runtime:
            await asyncio.gather(*(finish(runtime, run) for run in unfinished))

    guarded = 0
    for run, stored in before.items():
        effects = {}
        for event in stored:
            if event.type == "attempt_started" and event.effect == "write":
                effects[event.step] = "under way"
            elif getattr(event, "step", None) not in effects:
                continue  # An idempotent call may be sent again, with its key.
            elif event.type == "attempt_ended" and event.outcome in ("refused", "transient", "aborted"):
                effects[event.step] = effects[event.step].replace("under way", "none")
            elif event.type == "effect_changed":
                effects[event.step] = event.effect
        happened = {step for step, effect in effects.items() if effect != "none"}
        later = (await journal.log.events(run))[len(stored) :]
        resolved = {event.step for event in later if event.type == "effect_changed" and event.effect == "none"}
        sent = {event.step for event in later if event.type == "attempt_started" and event.kind == "call"}
        assert not sent & happened - resolved, run
        guarded += len(happened)
    assert guarded > 30 and calls.count("write") > 30
