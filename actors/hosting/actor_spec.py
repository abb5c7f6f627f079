"""How to build one actor, in a form that can be sent to another process. Each role imports only its own code."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from planray.actors.hosting.lease import Lease
from planray.actors.mailbox import Mailbox
from planray.contracts.protocol import Member
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog

if TYPE_CHECKING:
    from planray.specialists.tools.registry import PoolTools


class Actor(Protocol):
    """Anything that a host can run. `serve` handles messages until it is cancelled."""

    async def serve(self) -> None: ...


@dataclass(frozen=True)
class ActorSpec:
    """All that is needed to build one actor. Each role gets only the fields that it uses."""

    member: Member
    home: Path
    owner: str
    settings: Settings
    catalog: Catalog = field(default_factory=dict)
    custom_planner: bool = False
    planner: Any = None
    pool_tools: "PoolTools | None" = None
    database: str | None = field(default=None, repr=False)
    start_error: str | None = None
    """Why the pool's executors cannot start. If set, a `FailedPool` is built in place of an Executor."""

    def build(self, mailbox: Mailbox, own_process: bool, lease: Lease | None = None) -> Actor:
        """`lease` is for an executor whose death its host may be unable to prove."""
        if self.start_error is not None:
            from planray.actors.execution.failed_pool import FailedPool

            return FailedPool(mailbox, self.start_error)
        if self.pool_tools is not None:
            from planray.actors.executor import Executor

            return Executor(mailbox, self.settings, self.pool_tools, own_process, lease)
        if self.member.role == "orchestrator":
            from planray.actors.orchestrator import Orchestrator

            return Orchestrator(
                mailbox, self.home, self.owner, self.settings, self.catalog, self.custom_planner, self.database
            )
        if self.member.role == "scheduler":
            from planray.actors.scheduler import Scheduler

            return Scheduler(mailbox, self.home, self.owner, self.settings, self.catalog, self.database)
        from planray.actors.replanner import Replanner

        return Replanner(mailbox, self.settings, self.planner, own_process)
