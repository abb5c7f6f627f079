"""Runs the trials that an output folder lacks, some at a time."""

import asyncio
from collections.abc import Callable, Sequence

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Settings
from planray.evaluation.approaches import settings_for, settings_for_thread
from planray.evaluation.results import Results
from planray.evaluation.suite import Suite, Task
from planray.evaluation.trial import Trial, attempt
from planray.evaluation.user import settings_for_user
from planray.specialists.models.local.serve import serve_local_models

Job = tuple[Task, str]


def remaining(
    results: Results, tasks: Sequence[Task], approaches: Sequence[str], model: str | None, user_model: str | None
) -> list[Job]:
    """The trials with no verdict yet. Raises if the folder has verdicts from another model, which would be mixed in."""
    judged = [trial for trial in results.of(tasks) if trial.verdict and trial.approach in approaches]
    for trial in judged:
        if model and trial.model != model:
            raise PlanrayError(
                "invalid_results",
                f"{results.folder} holds results of {trial.approach} with {trial.model}; "
                "give that model, or choose another --out",
            )
        if trial.conversation and model and trial.conversation.user_model != (user_model or model):
            raise PlanrayError(
                "invalid_results",
                f"{results.folder} holds conversations with {trial.conversation.user_model} as the user; "
                "give that as --user-model, or choose another --out",
            )
    done = {(trial.task, trial.approach) for trial in judged}
    return [(task, approach) for task in tasks for approach in approaches if (task.id, approach) not in done]


async def run_trials(
    suite: Suite,
    jobs: Sequence[Job],
    settings: Settings,
    user_model: str | None,
    parallel: int,
    max_turns: int,
    keep: Callable[[Trial], None],
) -> None:
    queue = iter(jobs)

    async def work(served: Settings, user: Settings) -> None:
        for task, approach in queue:
            if suite.file.conversations:
                keep(await attempt(suite, task, approach, settings_for_thread(approach, served, max_turns, task), user))
            else:
                keep(await attempt(suite, task, approach, settings_for(approach, served, max_turns)))

    async with (
        serve_local_models(settings) as served,
        serve_local_models(settings_for_user(served, user_model)) as user,
    ):
        workers = [asyncio.create_task(work(served, user)) for _ in range(min(parallel, len(jobs)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
