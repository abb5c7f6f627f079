"""Schedules: what starts a run at given times."""

from typing import Annotated, Any, Literal

from pydantic import Field

from planray.contracts.planning import Goal
from planray.contracts.records import Model
from planray.contracts.tools import Principal
from planray.contracts.units import AnyCase, Duration

ScheduleName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$")]
Overlap = Annotated[Literal["skip", "queue", "allow"], AnyCase]


class Timing(Model):
    cron: str
    """Five fields, or six with seconds first."""
    timezone: str = "UTC"
    """Such as `Europe/Berlin`."""
    overlap: Overlap = "skip"
    """While the last firing's run has not ended, even if it only waits: `skip`, `queue` (up to 100) or `allow`."""
    catch_up: Duration = 3600
    """How late a missed firing may still run. With `skip`, only the latest does."""


class ScheduleSettings(Timing):
    """A schedule as it is asked for, with either a plan or a goal."""

    plan: Any = None
    """A file or a named plan, which is read when the server starts."""
    goal: Goal | str | None = None
    """In place of `plan`."""
    inputs: dict[str, Any] = Field(default_factory=dict)
    """The plan's inputs. It also gets `scheduled_at`, the firing's nominal time as a `datetime`."""


class Schedule(Timing):
    """A schedule as it is listed. Times are seconds since 1970."""

    name: ScheduleName
    paused: bool = False
    next: float | None = None
    last: float | None = None
    """The nominal time of the last firing that started a run."""
    last_run: str | None = None
    queued: list[float] = Field(default_factory=list)
    """The firings that wait for that run to end."""
    error: str | None = None
    """Why the latest firing started no run, if it did not."""


class StoredSchedule(Model):
    shown: Schedule
    plan: Any = None
    """Already validated, as data."""
    goal: Goal | None = None
    inputs: dict[str, Any] = Field(default_factory=dict)
    principal: Principal
    source: Literal["config", "server", "runtime"]
    """Servers fire the first two kinds. A `Runtime` fires those that it has been given, while it is open."""
