from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from planray import PlanrayError
from planray.contracts.schedules import Schedule
from planray.runtime.scheduling.firings import MOST_QUEUED, first_firing, queue_due

BERLIN = ZoneInfo("Europe/Berlin")
HOUR = 3600


def schedule(cron, now, **more):
    made = Schedule(name="s", cron=cron, **more)
    made.next = first_firing(made, now)
    return made


@pytest.mark.parametrize(
    ("cron", "day", "times"),
    [
        ("30 2 * * *", "2027-03-28", ["03:00+0200"]),
        ("30 2 * * *", "2027-10-31", ["02:30+0200"]),
        ("0 30 2 * * *", "2027-03-28", ["03:00+0200"]),
        ("0 30 2 * * *", "2027-10-31", ["02:30+0200"]),
        ("15,45 30 2 * * *", "2027-10-31", ["02:30+0200", "02:30+0200"]),
        ("30 * * * *", "2027-03-28", ["00:30+0100", "01:30+0100", "03:30+0200", "04:30+0200", "05:30+0200"]),
        ("30 * * * *", "2027-10-31", ["00:30+0200", "01:30+0200", "02:30+0200", "02:30+0100", "03:30+0100"]),
    ],
)
def test_the_night_when_the_clocks_change(cron, day, times):
    midnight = datetime.fromisoformat(day).replace(tzinfo=BERLIN).timestamp()
    watched = schedule(cron, midnight, timezone="Europe/Berlin", overlap="allow")
    for minute in range(300):
        queue_due(watched, midnight + 60 * minute, busy=False)
        # A schedule that is made or resumed at this moment does not fire for a time that has passed.
        assert first_firing(watched, midnight + 60 * minute) > midnight + 60 * minute
    assert [f"{datetime.fromtimestamp(time, BERLIN):%H:%M%z}" for time in watched.queued] == times


@pytest.mark.parametrize(
    ("options", "busy", "hours"),
    [
        ({"catch_up": "3h"}, False, [10]),
        ({"catch_up": "3h"}, True, []),
        ({"catch_up": "3h", "overlap": "queue"}, True, [8, 9, 10]),
        ({"catch_up": "3h", "overlap": "allow"}, True, [8, 9, 10]),
        ({"catch_up": "10m", "overlap": "allow"}, False, []),
    ],
)
def test_after_downtime_only_what_catch_up_and_overlap_allow_fires(options, busy, hours):
    hourly = schedule("0 * * * *", 0, **options)
    queue_due(hourly, 10.5 * HOUR, busy)
    assert (hourly.queued, hourly.next) == ([hour * HOUR for hour in hours], 11 * HOUR)
    assert ("skipped" if busy and not hours else "missed") in hourly.error


def test_the_queue_is_bounded():
    busy = schedule("* * * * *", 0, overlap="queue", catch_up="1d")
    for day in (1, 2):
        queue_due(busy, day * 24 * HOUR, busy=True)
    assert len(busy.queued) == MOST_QUEUED


@pytest.mark.parametrize(
    ("cron", "zone", "words"),
    [
        ("0 25 * * *", "UTC", "Bad hour"),
        ("nightly", "UTC", "number of fields"),
        ("0 0 31 2 *", "UTC", "Bad day"),
        ("0 2 * * *", "Berlin", "no time zone"),
        ("0 2 * * *", "../passwd", "no time zone"),
        ("0 2 * * *", "Europe", "no time zone"),
    ],
)
def test_a_bad_expression_or_zone_is_named(cron, zone, words):
    with pytest.raises(PlanrayError, match=words):
        schedule(cron, 0, timezone=zone)
