"""No-op steps on DBOS, on SQLite or PostgreSQL. Steps run in the workflow's process, not through a queue."""

import asyncio

from dbos import DBOS
from timing import DATABASE, FOLDER, LENGTH, WORK, measure

DBOS(config={"name": "speed", "system_database_url": DATABASE or f"sqlite:///{FOLDER}/dbos.db", "log_level": "ERROR"})


@DBOS.step()
async def step(value: int) -> int:
    return value + 1


@DBOS.workflow()
async def flow() -> object:
    if WORK == "fan_out":
        return await asyncio.gather(*map(step, range(LENGTH)))
    value = 0
    for _ in range(LENGTH):
        value = await step(value)
    return value


async def runs(ids: list[str]) -> list[object]:
    return await asyncio.gather(*(flow() for _ in ids))


DBOS.launch()
asyncio.run(measure(runs))
DBOS.destroy()
