"""What the Orchestrator and an Executor say about one attempt."""

from dataclasses import field
from typing import Any

from planray.contracts.events import AttemptKind, Outcome
from planray.contracts.planning import Note, Observation
from planray.contracts.protocol.codec import Message, message
from planray.contracts.records import Model
from planray.contracts.results import Failure
from planray.contracts.usage import Usage


@message
class Suspicion(Message):
    """What the Scheduler makes of a call whose executor has died. See `scheduling/suspects.py`."""

    deaths: int
    """How many deaths it may have caused."""
    cohort: str = ""
    """The suspects with which it is to be tried. Without one, it is placed as any other call is."""
    probation: float = 0
    """For how many seconds it must live to be cleared."""
    blamed: bool = False
    """Whether the latest death was its doing."""


class CacheSlot(Model):
    """Where the result of a read is kept, and for how many seconds. It goes when `run` is pruned."""

    key: str
    run: str
    lifetime: float


@message
class Attempt(Message):
    """Orchestrator to Scheduler, and on to an Executor: one try at one call."""

    ticket: int
    """Names this dispatch. It is never used again in the runtime."""
    run: str
    step: str
    number: int
    tool: str
    """For `turn` and `plan`, the model's name; empty for a planner written in Python."""
    pool: str
    args: dict[str, Any]
    """Any of them may be a `Ref`. For `turn` and `plan` there is one, `request`."""
    kind: AttemptKind = "call"
    key: str = ""
    uid: str = ""
    claim: bool = False
    """Whether the call needs a `Grant` before it begins."""
    timeout: float | None = None
    observed: bool = False
    """Whether the Replanner wants to hear how it went."""
    queued: float = 0
    own_loop: bool = False
    """Whether it is a turn or a call of the pool's agent. A call then has `request`, `call`, `args` and `edited`."""
    reply: dict[str, Any] | None = None
    """What a person said to the question with which the last attempt ended."""
    signal_key: bytes = b""
    """What the run's signal URLs are signed with."""
    caller: bytes = b""
    """The run's principal and deps, packed, so that only the Executor reads them and each attempt gets a copy."""
    saved: Any = None
    """What an earlier attempt last saved, perhaps a `Ref`."""

    tenant: str = "default"
    priority: int = 0
    run_limit: int | None = None
    rank: float = 0
    """The length of the longest path that this step starts."""
    not_before: float = 0
    writes: bool = False
    scope: str = ""
    """Which of the tool's calls share a pause with this one."""
    suspicion: Suspicion | None = None
    paced: bool = False
    """Set by the Scheduler if the call has a rate, and so it waits to be told `Begun`."""
    placed_on: str = ""
    """The Executor that the Orchestrator has sent it to directly, if any: see `engine/hand_on.py`."""


@message
class Holding(Message):
    """Executor to Orchestrator, first in each generation: the attempts not forgotten, less `args` and `saved`."""

    attempts: list[Attempt]


@message
class Claim(Message):
    """Executor to Orchestrator: may this call begin?"""

    ticket: int
    args: dict[str, Any] = field(default_factory=dict)
    """The converted arguments as plain data, large ones stowed."""
    blobs: dict[str, bytes] = field(default_factory=dict)
    most: Usage | None = None
    """For a model call, the most that it can cost."""
    least: Usage | None = None
    """For a model call, the smallest allowance that is of use."""
    cache: CacheSlot | None = None
    cached: bytes | None = None
    """The output and its blobs, packed, if the Orchestrator found them in `cache`. Policy has yet to rule."""
    fingerprint: str = ""
    """The call's fingerprint, if it is not simply that of its tool and `args`."""
    former: str = ""
    """The fingerprint that release 0.1 gave this call, if that is another."""


@message
class Grant(Message):
    ticket: int
    allowance: Usage | None = None


@message
class Running(Message):
    """Executor to Orchestrator: an attempt that needed no claim has lasted long enough to be worth showing."""

    ticket: int
    started: float


@message
class Save(Message):
    """Executor to Orchestrator: store this for the call's next attempt. `Saved` answers."""

    ticket: int
    number: int
    """Counts the attempt's saves."""
    started: float
    state: Any
    blobs: dict[str, bytes] = field(default_factory=dict)


@message
class Saved(Message):
    """The saves up to `number` are on disk or, if not `stored`, were refused because the attempt is over."""

    ticket: int
    number: int
    stored: bool


@message
class Streamed(Message):
    """Executor to host, past the Orchestrator: an item for whoever listens to the run. It may be dropped."""

    run: str
    step: str
    executor: str
    ticket: int
    item: bytes | None
    """An encoded `Provisional`, or None when the attempt has ended."""
    adds: bool = False
    """Whether it adds to the attempt's earlier items, as text does, and does not replace them."""


@message
class Drafted(Message):
    """Replanner to Orchestrator: the planner has finished writing this top-level step."""

    ticket: int
    step: dict[str, Any]


@message
class Finished(Message):
    """Executor to Orchestrator. One with `over` false is followed by another when the function stops."""

    ticket: int
    outcome: Outcome
    started: float
    ended: float
    over: bool = True
    output: Any = None
    """Plain data or a `Ref`. For `turn` a `TurnReply`, and for `plan` a `Proposal`, as plain data."""
    blobs: dict[str, bytes] = field(default_factory=dict)
    error: Failure | None = None
    traceback: str | None = None
    retry_after: float | None = None
    usage: Usage | None = None
    """What a model call really cost. Without it, all that was reserved is charged."""
    input_tokens: int = 0
    notes: list[Note] = field(default_factory=list)
    cache: CacheSlot | None = None


@message
class Observed(Message):
    """Executor to Replanner."""

    observation: Observation


@message
class Fetch(Message):
    """Executor to Orchestrator: send the value behind a `Ref`."""

    digest: str


@message
class Blob(Message):
    digest: str
    data: bytes
    error: Failure | None = None
    """Why it cannot be read. The attempts that need it then finish as `aborted`, with this error."""
