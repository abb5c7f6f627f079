"""When a schedule fires, and what a firing does. The cron library knows about daylight saving: a time that the clocks
skip fires just after the jump, and one that they repeat fires once.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from planray.contracts.errors import PlanrayError
from planray.contracts.schedules import Schedule, Timing

MOST_QUEUED = 100
_ALWAYS_IN_TIME = 5.0
"""Seconds. Even with no `catch_up`, a firing is a little late."""


def first_firing(timing: Timing, now: float) -> float:
    """Raises `invalid_schedule` for an expression or a zone that does not exist, or if it would never fire."""
    try:
        ZoneInfo(timing.timezone)
    except (KeyError, ValueError, OSError):
        message = f"there is no time zone {timing.timezone!r:.80}; name one as in Europe/Berlin"
        raise PlanrayError("invalid_schedule", message) from None
    try:
        return next(_firings(timing, now))
    except (CronSimError, StopIteration) as error:
        message = f"{timing.cron!r:.80} is no cron expression, such as '0 2 * * *': {error or 'it never fires'}"
        raise PlanrayError("invalid_schedule", message) from None


def _firings(timing: Timing, after: float) -> Iterator[float]:
    # The library minds daylight saving only with five fields, so it gives the minutes, and the seconds are added here.
    start = datetime.fromtimestamp(after - 60, ZoneInfo(timing.timezone))
    seconds = sorted(CronSim(timing.cron, start).seconds)
    minutes = CronSim(" ".join(timing.cron.split()[-5:]), start)
    times = (minute.timestamp() + second for minute in minutes for second in seconds)
    # From within an hour that is repeated, the library also gives the times of that hour's first pass.
    return (time for time in times if time > after)


def queue_due(schedule: Schedule, now: float, busy: bool) -> None:
    """Move `next` past `now`, and add to `queued` the firings that will run. `busy`: the last run has not ended."""
    if schedule.next is None or schedule.next > now:
        return
    oldest = now - max(schedule.catch_up, _ALWAYS_IN_TIME)
    if schedule.next < oldest:
        schedule.error = f"the firing of {nominal(schedule.next)} was missed by more than catch_up"
    due = [schedule.next] if schedule.next >= oldest else []
    later = _firings(schedule, max(schedule.next, oldest))
    while (time := next(later, None)) is not None and time <= now:
        due.append(time)
    schedule.next = time
    room = (0 if busy or schedule.queued else 1) if schedule.overlap == "skip" else MOST_QUEUED - len(schedule.queued)
    kept = due[len(due) - room :] if room < len(due) else due
    schedule.queued = [*schedule.queued, *kept]
    if due and not kept:
        schedule.error = f"the firing of {nominal(due[-1])} was skipped, since {schedule.last_run} had not ended"


def may_start(schedule: Schedule, busy: bool) -> bool:
    """Whether the first of `queued` starts now."""
    return bool(schedule.queued) and not schedule.paused and (schedule.overlap == "allow" or not busy)


def nominal(time: float) -> str:
    """A firing's time as it stands in its run's id."""
    return f"{datetime.fromtimestamp(time, UTC):%Y%m%dT%H%M%SZ}"
