import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import planray

EXAMPLE = Path(__file__).parents[2] / "examples" / "billing"
CUSTOMERS = set(range(1, 5001))
LARGE = set(range(400, 5001, 400))
DECLINED = set(range(777, 5001, 777))


async def test_small_charges_finish_while_large_ones_wait_and_the_result_lists_the_failures(tmp_path, monkeypatch):
    monkeypatch.setenv("BILLING_LEDGER", str(tmp_path / "ledger.db"))

    def column(query):
        with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
            return sorted(value for (value,) in ledger.execute(query))

    async with planray.Runtime([EXAMPLE / "tools.py"], config=EXAMPLE / "planray.toml", in_process=True) as runtime:
        run = await runtime.submit(EXAMPLE / "plan.yaml")
        waiting = (await run.result()).waiting
        assert {wait.args["customer"] for wait in waiting} == LARGE
        assert column("SELECT customer FROM charges") == sorted(CUSTOMERS - LARGE - DECLINED)

        await run.approve(waiting)
        result = await run.result()

    assert result.status == "partial"
    assert result.output["not_charged"] == sorted(DECLINED)
    assert {result.steps[f"bills[{customer - 1}].pay"].error.code for customer in DECLINED} == {"card_declined"}
    assert column("SELECT customer FROM charges") == sorted(CUSTOMERS - DECLINED)
    assert len(column("SELECT recipient FROM emails")) == result.output["charged"]
    assert result.output["total"] == sum(map(Decimal, column("SELECT amount FROM charges")))
