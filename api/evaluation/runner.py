"""Runs the trials that an output folder lacks, some at a time."""

import asyncio
from collections.abc import Callable, Sequence

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Settings
from planray.evaluation.approaches import settings_for
from planray.evaluation.results import Results
from planray.evaluation.suite import Suite, Task
from planray.evaluation.trial import Trial, attempt
from planray.specialists.models.local.serve import serve_local_models

Job = tuple[Task, str]


def remaining(results: Results, tasks: Sequence[Task], approaches: Sequence[str], model: str | None) -> list[Job]:
    """The trials with no verdict yet. Raises if the folder has verdicts from another model, which would be mixed in."""
    judged = [trial for trial in results.of(tasks) if trial.verdict and trial.approach in approaches]
    for trial in judged:
        if model and trial.model != model:
            raise PlanrayError(
                "invalid_results",
                f"{results.folder} holds results of {trial.approach} with {trial.model}; "
                "give that model, or choose another --out",
            )
    done = {(trial.task, trial.approach) for trial in judged}
    return [(task, approach) for task in tasks for approach in approaches if (task.id, approach) not in done]


async def run_trials(
    suite: Suite, jobs: Sequence[Job], settings: Settings, parallel: int, max_turns: int, keep: Callable[[Trial], None]
) -> None:
    queue = iter(jobs)

    async def work(served: Settings) -> None:
        for task, approach in queue:
            keep(await attempt(suite, task, approach, settings_for(approach, served, max_turns)))

    async with serve_local_models(settings) as served:
        workers = [asyncio.create_task(work(served)) for _ in range(min(parallel, len(jobs)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
