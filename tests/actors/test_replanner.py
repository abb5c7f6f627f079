import json

import pytest

from planray.actors.replanner import Replanner
from planray.contracts.plan import Patch, Plan, Step
from planray.contracts.planning import Impossible, Observation, Question
from planray.contracts.protocol import Claim, Drafted, Finished, Grant, Observed
from planray.contracts.settings.core import Settings
from support.model_server import MODEL, Error, ModelServer
from support.probes import Scripted, echo
from support.worker_harness import WorkerHarness

STEP = {"id": "a", "tool": "echo", "args": {"value": 1}}


@pytest.fixture
async def start():
    harnesses = []

    async def start(planner=None, config=None):
        settings = Settings.model_validate(config or {})
        harnesses.append(WorkerHarness(lambda mailbox: Replanner(mailbox, settings, planner, own_process=True)))
        await harnesses[-1].new_generation()
        return harnesses[-1]

    yield start
    for harness in harnesses:
        await harness.close()


async def ask(harness, model="", stream=False, **fields):
    request = {"run": "r", "goal": {"objective": "Echo"}, "tools": [echo.spec.model_dump()], "max_steps": 9} | fields
    harness.attempt(model, {"request": request, "stream": stream}, kind="plan", step="/plan1", claim=True)
    claim = await harness.next(Claim)
    harness.send(Grant(ticket=claim.ticket, allowance=claim.most))
    return claim, await harness.next(Finished)


@pytest.mark.parametrize(
    ("answer", "kind", "body"),
    [
        (Plan(steps=[STEP]), "plan", {"steps": [STEP]}),
        ({"steps": [Step(**STEP)]}, "plan", {"steps": [STEP]}),
        ([STEP], "plan", {"steps": [STEP]}),
        (Patch(drop="a"), "patch", {"drop": ["a"]}),
        (None, "carry_on", None),
        (Question(text="Which?"), "question", {"text": "Which?", "choices": []}),
        (Impossible(reason="No tool does that"), "impossible", None),
    ],
)
async def test_each_answer_of_a_python_planner_becomes_a_proposal(start, answer, kind, body):
    claim, finished = await ask(await start(Scripted(answer)))
    assert (claim.most, finished.output["kind"], finished.output["body"]) == (None, kind, body)


@pytest.mark.parametrize(("answers", "words"), [((), "IndexError"), ((42,), "a value of type int")])
async def test_a_planner_that_raises_or_answers_nonsense_is_a_planning_error(start, answers, words):
    _, finished = await ask(await start(Scripted(*answers)))
    assert (finished.outcome, finished.error.phase) == ("raised", "planning")
    assert words in finished.error.message


async def test_a_replan_is_shown_what_was_observed_in_its_run(start):
    class Rules:
        async def plan(self, request):
            return Impossible(reason="first")

        def replan(self, request):
            return Impossible(reason=" ".join(each.step for each in request.observations))

    harness = await start(Rules())
    harness.send(*(Observed(Observation(run=run, step=f"of-{run}", tool="echo", attempt=1, seconds=0)) for run in "rx"))
    assert (await ask(harness))[1].output["reason"] == "first"
    assert (await ask(harness, trigger="every_step"))[1].output["reason"] == "of-r"


async def test_a_model_is_claimed_for_streams_its_steps_and_reports_its_cost(start):
    with ModelServer([json.dumps({"steps": [STEP]}), Error(429, retry_after=7)]) as model:
        harness = await start(config=model.config())
        claim, finished = await ask(harness, MODEL, stream=True)
        _, limited = await ask(harness, MODEL)
    assert claim.most.tokens > claim.least.tokens > finished.usage.tokens > finished.input_tokens > 0
    assert finished.output["body"]["steps"] == [STEP] == [(await harness.next(Drafted)).step]
    assert [type(message) for _, message in harness.received[1:4]] == [Claim, Drafted, Finished]
    assert (limited.outcome, limited.retry_after, limited.error.phase) == ("transient", 7, "planning")
