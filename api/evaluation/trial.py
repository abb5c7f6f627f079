"""One task, attempted one way, in an environment and a home of its own.

A trial that the provider or a hook broke has no verdict: it says nothing about the approach, and is run again.
"""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import Field

from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event
from planray.contracts.records import Model
from planray.contracts.results import Failure, Result
from planray.contracts.settings.core import Settings
from planray.contracts.usage import Usage
from planray.contracts.values import jsonable, plain
from planray.evaluation import measures
from planray.evaluation.approaches import REACT, begin
from planray.evaluation.checks import Verdict, against_condition, against_expected, together
from planray.evaluation.measures import Planning, ToolCall
from planray.evaluation.suite import Suite, SuiteFile, Task, awaited, described
from planray.evaluation.user import Said, UserFailed, next_message
from planray.run_handle import Run
from planray.runtime_api import Runtime
from planray.specialists.secrets import Redactor


class Conversation(Model):
    user_model: str | None
    messages: list[Said] = Field(default_factory=list)
    plans: int = 0
    """How many of the agent's plans ran."""


class Trial(Model):
    """The record of one task attempted by one approach: its verdict, and what was measured."""

    task: str
    approach: str
    model: str | None
    stamp: str
    goal: str
    verdict: Verdict | None = None
    broken: str | None = None
    """Why there is no verdict."""
    status: str | None = None
    error: Failure | None = None
    waiting: list[str] = Field(default_factory=list)
    output: Any = None
    seconds: float = 0
    rounds: int = 0
    usage: Usage = Field(default_factory=Usage)
    duplicates: int = 0
    denials: int = 0
    planning: Planning | None = None
    conversation: Conversation | None = None
    calls: list[ToolCall] = Field(default_factory=list)


async def attempt(suite: Suite, task: Task, approach: str, settings: Settings, user: Settings | None = None) -> Trial:
    """With the settings of a `user`, it is a conversation.

    Raises `PlanrayError` for what would stop every trial, such as a missing key or tools that do not load.
    """
    model = settings.models.planner
    trial = Trial(task=task.id, approach=approach, model=model, stamp=suite.stamp(task), goal=task.goal)
    try:
        async with suite.environment(task) as environment:
            async with _runtime([*suite.tools, *getattr(environment, "tools", ())], settings) as runtime:
                if user:
                    output = await _converse(trial, runtime, user, suite.file)
                else:
                    output = await _run(trial, runtime, task, suite.file)
            if not trial.broken:
                trial.verdict = await _judge(suite, task, output, environment)
    except PlanrayError:
        raise
    except UserFailed as error:
        trial.broken = str(error)
    except Exception as error:
        trial.verdict, trial.broken = None, Redactor(settings).text(described(error))
    return trial


@asynccontextmanager
async def _runtime(tools: list[Any], settings: Settings) -> AsyncIterator[Runtime]:
    with TemporaryDirectory(prefix="planray-eval-") as home:
        async with Runtime(tools, home=home, in_process=True, config=settings, database="") as runtime:
            yield runtime


async def _run(trial: Trial, runtime: Runtime, task: Task, file: SuiteFile) -> Any:
    result, events = await _measured(trial, await begin(trial.approach, runtime, task), file)
    trial.output = jsonable(result.output)
    trial.duplicates = measures.duplicate_writes([events])
    if trial.approach != REACT:
        plans = measures.root_plans(events)
        unused = len((await runtime.check(plans[-1])).unused_reads) if plans else 0
        trial.planning = measures.planning(events, unused)
    return result.output


async def _converse(trial: Trial, runtime: Runtime, user: Settings, file: SuiteFile) -> list[str]:
    """Gives the agent's answers. A message that gets none ends the conversation."""
    talk = trial.conversation = Conversation(user_model=user.models.planner)
    runs = []
    async with _runtime([], user) as users_runtime:
        for _ in range(file.max_messages):
            text, over = await next_message(users_runtime, trial.goal, talk.messages)
            if not text:
                break
            talk.messages.append(Said(role="user", text=text))
            result, events = await _measured(trial, await runtime.chat(text, thread="eval"), file)
            runs.append(events)
            if result.status != "succeeded":
                break
            talk.messages.append(Said(role="agent", text=result.output))
            if over:
                break
        else:
            problem = f"the conversation was stopped after {file.max_messages} messages from the user"
            trial.status, trial.error = "failed", Failure(code="out_of_messages", message=problem)
    trial.duplicates = measures.duplicate_writes(runs)
    talk.plans = sum(map(measures.agents_plans, runs))
    return [said.text for said in talk.messages if said.role == "agent"]


async def _measured(trial: Trial, run: Run, file: SuiteFile) -> tuple[Result, list[Event]]:
    """See a run to its end, and add it to the trial's measures."""
    began = time.monotonic()
    result = await _unattended(run, approve=file.approvals == "approve")
    trial.seconds += time.monotonic() - began

    events = [event async for event in run.events(follow=False)]
    trial.status, trial.error = result.status, result.error
    trial.usage = Usage(
        **{name: getattr(trial.usage, name) + getattr(result.usage, name) for name in Usage.model_fields}
    )
    trial.waiting = [f"{wait.kind}: {wait.message}" for wait in result.waiting]
    trial.rounds += measures.model_rounds(events)
    trial.denials += measures.denials(events)
    trial.calls += measures.tool_calls(events)
    if failure := measures.provider_failure(events):
        trial.broken = f"{failure.message} [{failure.code}]"
    return result, events


async def _unattended(run: Run, approve: bool) -> Result:
    """Approvals are decided as the suite says. Any other wait ends the trial, because nobody is there to ask."""
    while True:
        result = await run.result()
        wait = next((wait for wait in result.waiting if wait.kind == "approval"), None)
        if wait is None or result.status != "waiting":
            return result
        await (run.approve(wait, by="eval") if approve else run.deny(wait, "nobody can approve it", by="eval"))


async def _judge(suite: Suite, task: Task, output: Any, environment: Any) -> Verdict:
    verdicts = []
    if task.expect is not None:
        verdicts.append(against_expected(task.expect, output))
    if task.check is not None:
        state = await awaited(environment.state()) if hasattr(environment, "state") else None
        verdicts.append(against_condition(task.check, output, plain(state, "state")))
    if check := suite.hook("check"):
        said = await awaited(check(task, output, environment))
        if not isinstance(said, bool | dict):
            raise TypeError(f"the check hook must return true, false or a dict with `passed`, not {said!r}")
        verdicts.append(Verdict.model_validate({"passed": said} if isinstance(said, bool) else said))
    return together(verdicts)
