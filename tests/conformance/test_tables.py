"""Tables between tools, on both hosts."""

import numpy as np
import pandas as pd
import polars as pl

import planray
from planray import tool
from planray.contracts.values import pack


def sales(rows):
    index = pd.date_range("2026-03-01", periods=rows, freq="s", tz="Europe/Berlin", name="at")
    return pd.DataFrame({"n": np.arange(rows, dtype="int32"), "shop": pd.Categorical(["a", "b"] * (rows // 2))}, index)


@tool(effect="read")
def load(rows: int) -> dict[str, pd.DataFrame]:
    return {"all": sales(rows)}


@tool(risk="high")
def publish(table: pd.DataFrame) -> pd.DataFrame:
    sent = sales(len(table))
    assert table.equals(sent) and (table.index.dtype, table.index.freq) == (sent.index.dtype, sent.index.freq)
    return table.tail(20_000)


@tool(effect="read")
def total(table: pl.DataFrame) -> int:
    return table["n"].cast(pl.Int64).sum()


async def test_a_million_rows_pass_between_tools_and_survive_a_restart(host):
    steps = [
        {"id": "load", "tool": "load", "args": {"rows": 1_000_000}},
        {"id": "publish", "tool": "publish", "args": {"table": "${load.all}"}},
        {"id": "total", "tool": "total", "args": {"table": "${inputs.given}"}},
    ]
    async with planray.Runtime([load, publish, total], **host) as runtime:
        run = await runtime.submit(steps, inputs={"given": sales(10_000)})
        (wait,) = (await run.result()).waiting
        assert wait.args["table"].description["shape"] == [1_000_000, 2]
    async with planray.Runtime([load, publish, total], **host) as runtime:
        run = await runtime.resume(run.id)
        await run.approve(wait)
        result = await run.result()
        pd.testing.assert_frame_equal(result.output["publish"], sales(1_000_000).tail(20_000), check_exact=True)
        assert result.output["total"] == sum(range(10_000))
        assert len(pack([event async for event in run.events()])) < 100_000
        assert "pandas.DataFrame" in await run.html()
