"""What metrics cost. The two runtimes take turns, so that a drift in the machine's speed falls on both."""

import asyncio
from statistics import median

import httpx

from benchmarks.speed.bench import Bench, Row, fan_out, run


async def metrics(bench: Bench) -> list[Row]:
    size = bench.size(10_000, 10)
    rates: dict[str, list[float]] = {"on": [], "off": []}
    async with (
        bench.runtime() as watched,
        bench.runtime(metrics_port=None) as plain,
        httpx.AsyncClient(trust_env=False, timeout=60) as http,
    ):

        async def scrape() -> None:
            (await http.get(watched.metrics_url)).raise_for_status()

        async def on() -> None:
            running = asyncio.create_task(run(watched, fan_out(size)))
            while not (await asyncio.wait([running], timeout=1))[0]:
                await scrape()
            await running
            # A scrape reads all that is committed, so no counting is left for after the clock has stopped.
            await scrape()

        async def off() -> None:
            await run(plain, fan_out(size))

        await on()
        await off()
        for _ in range(bench.repeats):
            for side in (on, off):
                rates[side.__name__] += [size / seconds for seconds in await bench.timed(side, 1)]
    loss = 100 * (1 - median(rates["on"]) / median(rates["off"]))
    work = f"Fan-out of {size:,} steps on Ray, metrics on against off, scraped every second"
    return [Row(work, "steps/s", rates, loss, "% lost", at_most=10)]
