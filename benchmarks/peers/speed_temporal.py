"""No-op activities on Temporal's development server, with its SQLite file. The last argument is the `temporal` command.

Local activities would be faster, but their results are not stored one by one.
"""

import asyncio
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from timing import FOLDER, LENGTH, OPTIONS, WORK, measure

TIMEOUT = timedelta(minutes=5)


@activity.defn
async def step(value: int) -> int:
    return value + 1


@workflow.defn
class Flow:
    @workflow.run
    async def run(self) -> list[int] | int:
        if WORK == "fan_out":
            calls = [workflow.execute_activity(step, n, start_to_close_timeout=TIMEOUT) for n in range(LENGTH)]
            return list(await asyncio.gather(*calls))
        value = 0
        for _ in range(LENGTH):
            value = await workflow.execute_activity(step, value, start_to_close_timeout=TIMEOUT)
        return value


async def main() -> None:
    server = await WorkflowEnvironment.start_local(
        ip="127.0.0.1",
        dev_server_existing_path=OPTIONS[0],
        dev_server_database_filename=str(FOLDER / "temporal.db"),
        dev_server_log_level="never",
    )
    client, runner = server.client, UnsandboxedWorkflowRunner()

    async def runs(ids: list[str]) -> list[object]:
        return await asyncio.gather(*(client.execute_workflow(Flow.run, id=id, task_queue="speed") for id in ids))

    async with server, Worker(client, task_queue="speed", workflows=[Flow], activities=[step], workflow_runner=runner):
        await measure(runs)


asyncio.run(main())
