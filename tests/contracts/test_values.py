import io
import json
import re
import socket
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from zoneinfo import ZoneInfo

import numpy
import pandas
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import BaseModel, HttpUrl, SecretStr

from planray import File
from planray.contracts.errors import PlanrayError
from planray.contracts.limits import INLINE_VALUE_BYTES
from planray.contracts.values import fingerprint, from_json, pack, plain, preview, stow, to_json, unpack

BERLIN = ZoneInfo("Europe/Berlin")
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=30)), BERLIN])
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(),
    st.text(st.sampled_from('a\0é😀\ud800"')),
    st.binary(),
    st.decimals(),
    st.dates(),
    st.times(),
    st.datetimes(timezones=ZONES),
    st.timedeltas(),
    st.uuids(),
)
KEYS = st.text("abc") | st.integers() | st.none() | st.dates()
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=6
)


def exactly(value):
    if isinstance(value, dict):
        return [(exactly(key), exactly(member)) for key, member in value.items()]
    if isinstance(value, list):
        return tuple(map(exactly, value))
    return type(value), str(value), getattr(getattr(value, "tzinfo", None), "key", None)


@given(VALUES)
@example(datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=BERLIN))
@example(datetime(2026, 3, 29, 2, 30, tzinfo=BERLIN))
@example(datetime.min.replace(tzinfo=BERLIN))
@example([2**64, -(2**63) - 1, -0.0])
def test_plain_data_round_trips_exactly(value):
    assert exactly(unpack(pack(plain(value)))) == exactly(value)


@given(VALUES)
def test_any_value_is_strict_json_and_has_a_short_preview(value):
    json.loads(to_json(value).encode(), parse_constant=pytest.fail)
    assert len(preview(value, 50)) <= 101


@given(VALUES)
def test_fingerprint_survives_storage_and_the_order_of_keys(value):
    assert fingerprint({"a": value, "b": 1}) == fingerprint({"b": 1, "a": unpack(pack(value))})


def test_fingerprint_is_of_the_number_not_of_how_it_is_written():
    assert len({fingerprint(number) for number in (10, 10.0, Decimal("10.00"), Decimal("1E+1"))}) == 1
    assert fingerprint(0.1) == fingerprint(Decimal("0.10"))
    assert len({fingerprint(value) for value in (1, True, "1", 1.5, [1])}) == 5


def test_rich_objects_become_plain_data():
    class Colour(Enum):
        RED = "red"

    @dataclass
    class Point:
        at: tuple

    class Shape(BaseModel):
        colour: Colour

    value = [Shape(colour=Colour.RED), Point((1, 2)), PurePosixPath("/a"), {10, 9}, numpy.float32(0.5), bytearray(b"x")]
    assert exactly(plain(value)) == exactly([{"colour": "red"}, {"at": [1, 2]}, "/a", [9, 10], 0.5, b"x"])


class Page(BaseModel):
    url: HttpUrl


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (numpy.datetime64("2026-04-03T09:30", "ns"), datetime(2026, 4, 3, 9, 30)),
        (numpy.datetime64("2026-04-03"), date(2026, 4, 3)),
        (numpy.timedelta64(5000, "ns"), timedelta(microseconds=5)),
        (numpy.longdouble("0.5"), Decimal("0.5")),
        (numpy.uint64(2**64 - 1), 2**64 - 1),
        ([numpy.datetime64("NaT", "ns"), pandas.NaT, pandas.NA], [None] * 3),
        (pandas.Timestamp("2026-04-03T09:30", tz=BERLIN), datetime(2026, 4, 3, 9, 30, tzinfo=BERLIN)),
        (pandas.Timedelta("-1.5s"), timedelta(seconds=-1.5)),
        (time(9, 30, tzinfo=BERLIN), time(9, 30, tzinfo=BERLIN)),
        (Page(url="https://shop.example/a"), {"url": "https://shop.example/a"}),
        ([IPv4Address("127.0.0.1"), Fraction(1, 3), 1 + 2j, re.compile("a+")], ["127.0.0.1", "1/3", "1+2j", "a+"]),
        ([pandas.Index(["a"]), pandas.Series(["b", "b"]).unique()], [["a"], ["b"]]),
        (deque([Decimal("1.10")]), [Decimal("1.10")]),
        ([{"a": 1}.keys(), {"a": b"x"}.values(), {"a": 1}.items()], [["a"], [b"x"], [["a", 1]]]),
        ([range(2), map(Decimal, "1"), (n for n in "a")], [[0, 1], [Decimal(1)], ["a"]]),
    ],
)
def test_what_python_users_return_keeps_its_kind_and_its_digits(value, expected):
    assert exactly(unpack(pack(plain(value)))) == exactly(expected)


@pytest.mark.parametrize(
    "value",
    [
        numpy.datetime64("2026-04-03T09:30:00.000000001"),
        numpy.datetime64("20000-01-01"),
        numpy.timedelta64(1, "M"),
        pandas.Timestamp("2026-04-03T09:30:00.000000001"),
        pandas.Timedelta(1),
        SecretStr("hidden"),
        {PurePosixPath("a"): 1, "a": 2},
        range(10**12),
        io.StringIO("a line"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_be_changed_by_storing_it_is_refused(value):
    with pytest.raises(PlanrayError, match=r"^output\.x (is|has) "):
        plain({"x": value}, "output")


def test_json_is_read_with_every_digit():
    read = from_json("[0.1, 0.10000000000000001, 1.50, 12345678901234567.89, 1e400]")
    assert exactly(read) == exactly([0.1, 0.1, 1.5, Decimal("12345678901234567.89"), Decimal("1e400")])


def test_a_file_stays_a_file_in_a_model_and_comes_back_from_json():
    class Mail(BaseModel):
        attached: File

    file = File(b"\x00\xff", "application/pdf", "a.pdf")
    assert unpack(pack(plain(Mail(attached=file)))) == {"attached": file}
    assert Mail.model_validate_json(to_json({"attached": file})).attached == file
    assert preview([file]) == '["<file a.pdf, application/pdf, 2 bytes>"]'


def test_json_loses_no_entry_of_a_mapping():
    assert to_json({1: "a", "1": "b"}) == '[[1, "a"], ["1", "b"]]'


def test_unstorable_value_is_named_by_its_path():
    with socket.socket() as unconnected, pytest.raises(PlanrayError, match=r"output\.links\[1\] is a socket"):
        plain({"links": [0, unconnected]}, "output")


def test_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(PlanrayError, match="contains itself"):
        plain(loop)


def test_large_value_is_stored_once_and_a_small_one_stays_inline():
    blobs, large = {}, "x" * INLINE_VALUE_BYTES
    assert stow("small", blobs) == "small"
    assert stow(large, blobs) == stow(large, blobs)
    assert [unpack(blob) for blob in blobs.values()] == [large]
