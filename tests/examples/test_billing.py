import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

import planray
from planray import testing
from planray.authoring.loading import load_plan
from planray.contracts.settings.core import Settings

EXAMPLE = Path(__file__).parents[2] / "examples" / "billing"
CUSTOMERS = set(range(1, 5001))
LARGE = set(range(400, 5001, 400))
DECLINED = set(range(777, 5001, 777))


def billing():
    return load_plan(str(EXAMPLE / "flows.py"), "billing", Settings())


def test_the_examples_own_tests_pass():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-c", os.devnull, "--rootdir=.", "-p", "no:cacheprovider"],
        cwd=EXAMPLE,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "3 passed" in done.stdout, done.stdout


def test_the_plan_file_makes_the_same_calls(tmp_path, monkeypatch):
    def run(plan, ledger):
        monkeypatch.setenv("BILLING_LEDGER", str(tmp_path / ledger))
        fakes = {"list_customers": [1, 777], "send_email": None}
        return testing.run(plan, tools=[EXAMPLE / "tools.py"], fakes=fakes, approve=True)

    file, python = run(EXAMPLE / "plan.yaml", "a.db"), run(billing(), "b.db")
    assert (file.output, file.calls) == (vars(python.output), python.calls)


@pytest.mark.slow
async def test_small_charges_finish_while_large_ones_wait_and_the_result_lists_the_failures(tmp_path, monkeypatch):
    monkeypatch.setenv("BILLING_LEDGER", str(tmp_path / "ledger.db"))

    def column(query):
        with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
            return sorted(value for (value,) in ledger.execute(query))

    async with planray.Runtime(config=EXAMPLE / "planray.toml", in_process=True) as runtime:
        run = await runtime.submit(billing())
        waiting = (await run.result()).waiting
        assert {wait.args["customer"] for wait in waiting} == LARGE
        assert column("SELECT customer FROM charges") == sorted(CUSTOMERS - LARGE - DECLINED)

        await run.approve(waiting)
        result = await run.result()

    assert result.status == "partial"
    assert result.output.not_charged == sorted(DECLINED)
    assert {result.steps[f"bill[{customer - 1}].charge"].error.code for customer in DECLINED} == {"card_declined"}
    assert column("SELECT customer FROM charges") == sorted(CUSTOMERS - DECLINED)
    assert len(column("SELECT recipient FROM emails")) == result.output.charged
    assert result.output.total == sum(map(Decimal, column("SELECT amount FROM charges")))
