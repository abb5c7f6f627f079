"""Run these with `pytest` in this folder."""

import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest
from flows import Summary, billing

from planray import testing

POLICY = Path(__file__).with_name("planray.toml")


class Ledger:
    """The SQLite file that the tools write to."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder, monkeypatch
        self.reset()

    def reset(self):
        self._path = self._folder / f"{uuid4()}.db"
        self._monkeypatch.setenv("BILLING_LEDGER", str(self._path))

    def column(self, query):
        with closing(sqlite3.connect(self._path)) as connection:
            return sorted(value for (value,) in connection.execute(query))


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    return Ledger(tmp_path, monkeypatch)


def test_a_large_charge_waits_for_approval_while_a_small_one_is_made(ledger):
    result = testing.run(billing(), config=POLICY, fakes={"list_customers": [1, 400]})
    assert [wait.args["customer"] for wait in result.waiting] == [400]
    assert ledger.column("SELECT customer FROM charges") == [1]


def test_a_declined_card_stops_only_that_customers_email(ledger):
    result = testing.run(billing(), config=POLICY, fakes={"list_customers": [400, 777]}, approve=True)
    assert result.output == Summary(charged=1, total=Decimal("1140.00"), not_charged=[777])
    assert [call.args["to"] for call in result.calls if call.tool == "send_email"] == ["customer400@example.com"]


def test_no_crash_charges_or_mails_anyone_twice(ledger):
    def each_is_billed_once(result):
        assert result.status == "succeeded"
        assert ledger.column("SELECT customer FROM charges") == [1, 2]
        assert ledger.column("SELECT recipient FROM emails") == ["customer1@example.com", "customer2@example.com"]

    testing.crash_everywhere(billing(customers=2), config=POLICY, setup=ledger.reset, check=each_is_billed_once)
