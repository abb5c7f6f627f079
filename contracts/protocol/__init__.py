"""What actors say to each other.

An actor's address names one incarnation. Between two incarnations, messages arrive once and in order; between
different pairs there is no order. The host starts a new *generation* whenever it replaces the Orchestrator or the
Scheduler. What was said in an earlier generation is dropped, and everyone says again what still holds:

1. The host sends `Adopt` with all its runs, and each request that has had no `Reply`.
2. Each Executor ends the attempts whose function has not begun as `aborted`, which proves that a committed claim was
   never acted on. It sends `Holding`, then its latest `Finished` for each.
3. Once it has heard from them all, the Orchestrator sends the Scheduler `Reset` and every attempt that is to be queued.

An attempt goes round: Orchestrator → Scheduler → Executor (→ `Claim` → `Grant`) → `Finished` → commit → `Release` →
`Forget`. So it counts in every limit, and its result is kept, until the result is on disk.
`runtime/engine/hand_on.py` has two shortcuts.
"""

from planray.contracts.protocol.attempts import (
    Attempt,
    Blob,
    CacheSlot,
    Claim,
    Drafted,
    Fetch,
    Finished,
    Grant,
    Holding,
    Observed,
    Running,
    Save,
    Saved,
    Streamed,
    Suspicion,
)
from planray.contracts.protocol.codec import Message
from planray.contracts.protocol.control import (
    HOST,
    PLANNER_POOL,
    Adopt,
    Dismissed,
    Drain,
    JournalTrouble,
    Member,
    Nudge,
    Probe,
    Reply,
    Request,
    Role,
    Roster,
    Unproven,
    Watch,
)
from planray.contracts.protocol.scheduling import (
    Abort,
    Barrier,
    Begun,
    Emptied,
    Forget,
    Held,
    Jammed,
    Load,
    Loads,
    Lost,
    Placement,
    Release,
    Reset,
    Stuck,
    Throttle,
    Vacated,
    Withdraw,
    Withdrawn,
)

__all__ = [
    "HOST",
    "PLANNER_POOL",
    "Abort",
    "Adopt",
    "Attempt",
    "Barrier",
    "Begun",
    "Blob",
    "CacheSlot",
    "Claim",
    "Dismissed",
    "Drafted",
    "Drain",
    "Emptied",
    "Fetch",
    "Finished",
    "Forget",
    "Grant",
    "Held",
    "Holding",
    "Jammed",
    "JournalTrouble",
    "Load",
    "Loads",
    "Lost",
    "Member",
    "Message",
    "Nudge",
    "Observed",
    "Placement",
    "Probe",
    "Release",
    "Reply",
    "Request",
    "Reset",
    "Role",
    "Roster",
    "Running",
    "Save",
    "Saved",
    "Streamed",
    "Stuck",
    "Suspicion",
    "Throttle",
    "Unproven",
    "Vacated",
    "Watch",
    "Withdraw",
    "Withdrawn",
]
