"""How executors add up, and how a small run fares beside a large one."""

from statistics import median

from benchmarks.speed.bench import Bench, Row, chain, fan_out, run

CONCURRENCY = 8
CALL = 0.2


async def executors(bench: Bench) -> list[Row]:
    most, waves, rates = bench.size(8, 2), bench.size(20, 1), {}
    async with bench.runtime(config={"specialists": {"default": {"concurrency": CONCURRENCY}}}) as runtime:
        for count in (1, most):
            await runtime.scale("default", count)
            host, size = await runtime._control.runs.start(), count * CONCURRENCY * waves
            while sum(actor.pool == "default" for actor in host.members()) < count:
                await run(runtime, fan_out(1, "sleep", seconds=CALL))
            await run(runtime, fan_out(count * CONCURRENCY, "sleep", seconds=CALL))
            plan = fan_out(size, "sleep", seconds=CALL)
            seconds = await bench.timed(lambda: run(runtime, plan), min(bench.repeats, 3))  # noqa: B023
            rates[f"{count} executor{'s' * (count > 1)}"] = [size / s for s in seconds]
    one, all = map(median, rates.values())
    return [Row(f"{most} executors against 1, I/O-bound", "calls/s", rates, all / one, "times the rate", at_least=7)]


async def fairness(bench: Bench) -> list[Row]:
    size, seconds = bench.size(10_000, 200), []
    async with bench.runtime() as runtime:
        await run(runtime, chain(3))
        large = await runtime.submit(fan_out(size, "sleep", seconds=0.05))
        other = {"name": "other", "tenant": "other"}
        seconds = await bench.timed(lambda: run(runtime, chain(3), principal=other))
        if not bench.tiny and (await large.status()).status != "running":
            raise RuntimeError("the large run ended too soon to be in the way")
        await large.result()
    work = f"A 3-step run beside one of {size:,}"
    return [Row(work, "s", {"Planray": seconds}, max(seconds), "s at worst", at_most=1)]
