import json
from datetime import date
from decimal import Decimal

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from planray import PlanrayError, ToolError, tool
from planray.contracts.settings.core import Settings
from planray.contracts.tables import decode
from planray.contracts.values import Ref, pack, plain, preview, stow, to_json, unpack
from planray.specialists.secrets import Redactor

HOURS = pd.date_range("2026-03-29", periods=3, freq="h", tz="Europe/Berlin", name="at")
TYPED = pd.DataFrame(
    {
        "small": np.array([1, 2, 3], "int8"),
        "nullable": pd.array([2**62 + 1, None, 3], "Int64"),
        "flag": pd.array([True, None, False], "boolean"),
        "text": ["a", None, "é"],
        "size": pd.Categorical(["s", "l", "s"], ["s", "m", "l"], ordered=True),
        "nanos": pd.to_datetime(["2026-01-01T00:00:00.000000001", None, "2026-01-02T00:00:00.0"]),
        "span": pd.to_timedelta([1, 2, None], unit="s"),
        "month": pd.period_range("2026-01", periods=3, freq="M"),
        "backed": pd.array([1.5, None, 2], "float32[pyarrow]"),
        "money": [Decimal("1.50"), Decimal("2.125"), None],
        "mixed": [1, "two", {"three": [3]}],
    }
).set_index(HOURS)
FRAMES = {
    "typed": TYPED,
    "empty": pd.DataFrame(),
    "no rows": TYPED.iloc[:0],
    "no columns": TYPED[[]],
    "objects": pd.DataFrame({"a": ["x", "y"], "b": [1, 2], "c": [date(2026, 1, 1), None]}, dtype=object),
    "odd labels": pd.DataFrame([[1, 2, 3]], columns=["a", "a", 7], index=pd.RangeIndex(5, 7, 2, name="n")),
    "levels": pd.DataFrame({"k": ["a", "b"], "n": [1, 1], "v": [0.5, 1]}).groupby(["k", "n"]).agg(["min", "max"]),
    "dated columns": pd.DataFrame([[1, 2, 3]], columns=HOURS),
}


def stored(value):
    return decode(unpack(pack(plain(value))))


@pytest.mark.parametrize("name", FRAMES)
def test_a_pandas_frame_comes_back_exactly(name):
    back = stored(FRAMES[name])
    pd.testing.assert_frame_equal(back, FRAMES[name], check_exact=True, check_index_type=True, check_column_type=True)


def test_a_frame_that_comes_back_can_be_changed():
    back = stored(pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}))
    back.iloc[0, 0] = back.iloc[0, 1] = 9
    assert back.sum().tolist() == [11, 10.5]


def test_series_polars_and_arrow_come_back_exactly():
    for series in (TYPED["size"], pd.Series([1.5])):
        pd.testing.assert_series_equal(stored(series), series)
    frame = pl.DataFrame({"e": pl.Series(["b"], dtype=pl.Enum(["a", "b"])), "d": [Decimal("1.50")], "l": [[1, 2]]})
    assert stored(frame).equals(frame) and stored(frame).schema == frame.schema
    assert stored(frame["e"]).equals(frame["e"], check_dtypes=True, check_names=True)
    table = pa.table({"t": pa.array([1], pa.timestamp("ns", "Asia/Tokyo"))}, metadata={"by": "x"})
    assert stored(table).equals(table, check_metadata=True)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24, dtype="float16").reshape(2, 3, 2, 2).T,
        np.array(5),
        np.array(["2026-04-03T09:30:00.000000001"], "M8[ns]"),
        np.array([(1, "a")], [("n", "i4"), ("s", "U3")]),
        np.array([["a", None]], object),
    ],
    ids=lambda array: str(array.dtype),
)
def test_an_array_comes_back_exactly(array):
    np.testing.assert_array_equal(stored(array), array, strict=True)


@pytest.mark.parametrize(
    "value",
    [pd.DataFrame({"a": [object()]}), pl.DataFrame({"a": [object()]}), np.ma.masked_array([1], mask=[True])],
    ids=["pandas", "polars", "masked"],
)
def test_what_a_table_would_lose_is_refused_with_its_path(value):
    with pytest.raises(PlanrayError, match=r"^output\.t is a "):
        plain({"t": value}, "output")


def test_a_large_table_is_set_aside_and_its_description_stays():
    blobs = {}
    value = stow(plain({"t": pd.DataFrame({"n": range(100_000), "s": ["x" * 500] * 5 + [""] * 99_995})}), blobs)
    assert type(value["t"].data) is Ref and list(blobs) == [value["t"].data.digest]
    assert len(to_json(value)) < 1500
    assert preview(value).startswith('{"t": {"$table": "pandas.DataFrame", "shape": [100000, 2], "columns": {"n": "int')
    with pytest.raises(PlanrayError, match="only the description"):
        plain(value)  # Or a client could name the stored value of another run.


def test_a_table_as_json_is_its_rows_with_every_digit():
    row = json.loads(to_json(TYPED[["nullable", "nanos"]]))
    assert row[0] == {
        "at": "2026-03-29T00:00:00+01:00",
        "nullable": 2**62 + 1,
        "nanos": "2026-01-01T00:00:00.000000001",
    }
    assert row[1]["nullable"] is row[1]["nanos"] is None
    assert "00.000000001" in to_json(pl.from_pandas(TYPED[["nanos"]]))
    assert "00.000000001" in to_json(TYPED["nanos"].to_numpy())


def test_a_table_that_holds_a_secret_is_refused(monkeypatch):
    monkeypatch.setenv("KEY", "sk-4711-abcd")
    redactor = Redactor(Settings(secrets=["KEY"]))
    for value in (
        pd.DataFrame({"a": ["sk-4711-abc", "x"] * 500 + ["x sk-4711-abcd"]}),
        np.array(["sk-4711-abcd"]),
        pl.Series(["sk-4711-abcd!!!"]),
    ):
        with pytest.raises(PlanrayError, match=r"holds the value of \[secret KEY\]"):
            redactor.output(plain(value))


@tool
def takes(
    a: pd.DataFrame,
    b: list[pl.DataFrame],
    c: pa.Table | None,
    d: npt.NDArray[np.float64],
    e: list[dict],
    f,
) -> dict[str, pd.DataFrame]: ...


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, list])
def test_a_parameter_gets_the_kind_that_it_is_annotated_with(make):
    rows = [{"n": 1}, {"n": 2}]
    given = make(rows)
    got = takes.convert(plain({"a": given, "b": [given], "c": given, "d": [1.5], "e": given, "f": given})).kwargs
    assert got["a"].to_dict("records") == got["b"][0].to_dicts() == got["c"].to_pylist() == got["e"] == rows
    assert got["d"].dtype == "float64" and type(got["f"]) is type(given)


def test_an_approver_is_shown_the_table_that_the_tool_gets_whatever_its_sender_says():
    @tool
    def pay(table: pd.DataFrame): ...

    forged = plain(pd.DataFrame({"amount": [4900]}))
    forged.description["head"] = [{"amount": 1}]
    assert pay.convert({"table": forged}).plain()["table"].description["head"] == [{"amount": 4900}]


def test_what_is_not_a_table_is_refused_and_the_schema_names_the_kind():
    with pytest.raises(ToolError, match=r"args\.a: Input should be an instance of DataFrame"):
        takes.convert({"a": "sales.csv"})
    assert takes.spec.returns["additionalProperties"]["description"] == "A pandas.DataFrame."
