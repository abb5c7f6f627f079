"""What is said to and by the Scheduler."""

from planray.contracts.events import Limit
from planray.contracts.protocol.attempts import Attempt, Suspicion
from planray.contracts.protocol.codec import Message, message
from planray.contracts.records import Model


@message
class Placement(Message):
    attempt: Attempt
    executor: str


@message
class Reset(Message):
    """Orchestrator to Scheduler, first in each generation: the attempts that hold slots."""

    running: list[Placement]


@message
class Vacated(Message):
    """Orchestrator to Scheduler: these attempts are over. Their executors have room, though `Release` is to come."""

    tickets: list[int]


@message
class Release(Message):
    """Orchestrator to Scheduler: the attempt's result is committed, or its claim refused. Free its slot."""

    ticket: int
    unused: bool = False
    """Whether the tool was not called, as when the cache answered. Then it does not count against its rate."""


@message
class Withdraw(Message):
    """Orchestrator to Scheduler: drop the attempt if it is still queued, and say `Withdrawn`.

    With `abort`, one that is already placed gets an `Abort`.
    """

    ticket: int
    abort: bool = False


@message
class Throttle(Message):
    """Orchestrator to Scheduler: dispatch nothing to this tool or model before `until`."""

    tool: str
    until: float
    scope: str = ""
    """If given, only the attempts with this scope wait."""


@message
class Barrier(Message):
    """Orchestrator to Scheduler and back: all that was sent before this has been applied."""

    token: int


@message
class Held(Message):
    """Scheduler to Orchestrator, for the record: a limit of its tool kept this attempt waiting."""

    ticket: int
    by: Limit


@message
class Withdrawn(Message):
    ticket: int


@message
class Lost(Message):
    """Scheduler to Orchestrator: the attempt's executor died. Its slot is already free."""

    ticket: int
    executor: str
    suspicion: Suspicion | None = None
    """To be put in the call's next attempt."""


@message
class Abort(Message):
    """Scheduler to Executor: cancel the attempt. It still ends with a `Finished`."""

    ticket: int


@message
class Forget(Message):
    """Scheduler to Executor: drop the attempt's result or, if it waits for a `Grant`, the attempt."""

    ticket: int


@message
class Begun(Message):
    """Executor to Scheduler: the call of this `paced` attempt has begun."""

    ticket: int


@message
class Stuck(Message):
    """Executor to Scheduler: these attempts will not stop. It lists them all each time, and asks to be replaced."""

    tickets: list[int]


class Load(Model):
    queued: int = 0
    running: int = 0
    ready: int = 0
    """Those of the queued attempts that more executors could start now."""


@message
class Loads(Message):
    """Scheduler to host, when they have changed: the load of each pool, and the attempts on each busy executor."""

    pools: dict[str, Load]
    busy: dict[str, int]


@message
class Jammed(Message):
    """Scheduler to host: this executor said `Stuck`, and should be replaced."""

    executor: str


@message
class Emptied(Message):
    """Scheduler to host: this draining executor holds nothing now, apart from its stuck attempts."""

    executor: str
