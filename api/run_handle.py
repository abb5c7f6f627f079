"""A handle on one run. It keeps nothing of the run's state, so it reads the same over a home, a runtime or a server."""

from collections.abc import AsyncIterator, Mapping, Sequence
from copy import copy
from typing import Any, Protocol

from planray.arguments import GoalLike, PlanLike, Returns, one_of, os_user
from planray.authoring.built import BuiltPlan, built, python_lines
from planray.contracts.decisions import Answer, Approve, Cancel, Decision, Deny, Pause, Resolve, Signal
from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event
from planray.contracts.plan import Change, PlanVersion
from planray.contracts.planning import Goal
from planray.contracts.results import Checkpoint, Result, Wait
from planray.contracts.signal_urls import checked_name
from planray.contracts.stream import Provisional
from planray.contracts.tables import decode
from planray.contracts.values import Table, plain, with_tables
from planray.validation_errors import checked


class Backend(Protocol):
    """What a `Run` calls. A `Home`, a `Runtime` and a `Client` each provide one."""

    async def status(self, run: str) -> Result: ...
    async def result(self, run: str) -> Result: ...
    def entries(self, run: str, after: int, follow: bool) -> AsyncIterator[tuple[int, Event]]: ...
    def stream(self, run: str, after: int) -> AsyncIterator[tuple[int | None, Event | Provisional]]: ...
    async def versions(self, run: str) -> list[PlanVersion]: ...
    async def checkpoints(self, run: str) -> list[Checkpoint]: ...
    async def view(self, run: str, whole: bool) -> dict[str, Any]: ...
    async def launch(self, run: str) -> dict[str, Any]: ...
    async def decide(self, run: str, decision: Decision) -> None: ...
    async def amend(self, run: str, plan: "PlanLike | None", goal: Goal | None, by: str) -> None: ...
    async def rollback(self, run: str, to: str | None, by: str) -> Result: ...
    async def fork(self, run: str, at: str | None, id: str | None, by: str) -> str: ...
    async def retry(self, run: str, by: str) -> str: ...


class Run:
    """One run. Each decision is on disk, and applied or refused, when its method returns.

    `by` is who decides, for the audit trail: the user of the operating system unless given.
    """

    def __init__(self, backend: Backend, id: str, python: BuiltPlan | Returns | None = None) -> None:
        self._backend = backend
        self._python = python
        self.id = id

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    async def status(self) -> Result:
        """Where the run stands now."""
        return self._typed(_with_tables_decoded(await self._backend.status(self.id)))

    async def result(self) -> Result:
        """Where it stands once it has ended, or can only wait for a person or a signal."""
        return self._typed(_with_tables_decoded(await self._backend.result(self.id)))

    async def events(self, after: int = 0, follow: bool = True) -> AsyncIterator[Event]:
        """Its events, less the first `after`. With `follow`, new ones too, until it ends or can only wait."""
        async for _, event in self.entries(after, follow):
            yield event

    def entries(self, after: int = 0, follow: bool = True) -> AsyncIterator[tuple[int, Event]]:
        """As `events`, each with its number. They count from 1, so the last one seen is the next `after`."""
        return self._backend.entries(self.id, max(after, 0), follow)

    async def stream(self, after: int = 0) -> AsyncIterator[Any]:
        """As `events`, with provisional items between them. Each has a `type` and names its `step`.

        `progress` has `done`, `total` and `message`. `reset` voids what the step streamed before. They are never
        stored, may be dropped, and come only from the runtime or the server that runs the step. In a thread, `text`
        has the next piece of the reply; what was dropped of that comes when the reply is stored.
        """
        async for _, item in self._backend.stream(self.id, max(after, 0)):
            yield item

    async def versions(self) -> list[PlanVersion]:
        """Every version of its plan and of its sub-plans, oldest first."""
        return await self._backend.versions(self.id)

    async def show(self, version: int | None = None) -> PlanVersion:
        """One version of its plan; by default, the newest."""
        return self._pick(await self.versions(), version)

    async def diff(self, a: int | None = None, b: int | None = None) -> list[Change]:
        """What changed from version `a` to version `b`. By default `b` is the newest, and `a` is its parent."""
        from planray.runtime.language.diff import diff

        versions = await self.versions()
        new = self._pick(versions, b)
        old = self._pick(versions, (new.parent or new.version) if a is None else a)
        return diff(old.plan, new.plan)

    async def checkpoints(self) -> list[Checkpoint]:
        return await self._backend.checkpoints(self.id)

    async def html(self) -> str:
        """Its web page as it stands now, in one file that needs no server."""
        from planray.page.document import document

        return document(await self._backend.view(self.id, whole=True))

    async def mermaid(self) -> str:
        """Its plan as a Mermaid flowchart, with each step's status."""
        from planray.page.mermaid import mermaid

        return mermaid(await self._backend.view(self.id, whole=False))

    async def launch(self) -> dict[str, Any]:
        """The `tools`, `model` and `config` that it was started with, as far as they can be named."""
        return await self._backend.launch(self.id)

    async def approve(
        self, wait: str | Wait | Sequence[str | Wait], args: Mapping[str, Any] | None = None, *, by: str | None = None
    ) -> None:
        """Approve one wait, or all of several or none. `args` changes the call's arguments first."""
        waits = [_id(each) for each in ([wait] if isinstance(wait, str | Wait) else wait)]
        await self._decide(Approve, by, waits=waits, args=plain(args or {}, "args"))

    async def deny(self, wait: str | Wait, reason: str = "", *, by: str | None = None, skip: bool = False) -> None:
        """With `skip`, its step fails as `on_failure: continue` would have it, and the rest of the run goes on."""
        await self._decide(Deny, by, wait=_id(wait), reason=reason, skip=skip)

    async def answer(self, wait: str | Wait, value: Any, *, by: str | None = None) -> None:
        await self._decide(Answer, by, wait=_id(wait), value=plain(value, "the answer"))

    async def signal(self, name: str, value: Any = None, id: str | None = None, *, by: str | None = None) -> None:
        """Send a signal, which the run keeps until a `wait_for` step takes it. A repeat of an `id` is ignored."""
        await self._decide(Signal, by, name=checked_name(name), value=plain(value, "the signal"), id=id)

    async def resolve(self, wait: str | Wait, applied: bool, output: Any = None, *, by: str | None = None) -> None:
        """Say whether a write whose outcome is unknown took place and, if it did, what it returned."""
        await self._decide(Resolve, by, wait=_id(wait), applied=applied, output=plain(output, "output"))

    async def cancel(self, *, by: str | None = None) -> None:
        """Start nothing more. Writes under way are seen to their end; `result` waits for that."""
        await self._decide(Cancel, by)

    async def pause(self, *, by: str | None = None) -> None:
        await self._decide(Pause, by)

    async def amend(
        self, plan: "PlanLike | None" = None, *, goal: GoalLike | None = None, by: str | None = None
    ) -> None:
        """Give the run a new plan, or a new goal to plan for. Finished work is kept."""
        python = built(plan)
        with python_lines(python):
            await self._backend.amend(self.id, python.data() if python else plan, one_of(plan, goal), by or os_user())
        self._python = python

    async def rollback(self, to: str | None = None, *, by: str | None = None) -> Result:
        """Undo the writes that came after the checkpoint `to`, and leave the run paused there."""
        return await self._backend.rollback(self.id, to, by or os_user())

    async def fork(self, at: str | None = None, id: str | None = None, *, by: str | None = None) -> "Run":
        """A new, paused run with this one's past, up to the checkpoint `at` if given."""
        return Run(self._backend, await self._backend.fork(self.id, at, id, by or os_user()))

    async def retry(self, *, by: str | None = None) -> "Run":
        """Start a new run that keeps what succeeded in this one and does the rest, with the tools as they are now.

        A run has one retry: asking again gives that one or, if it too has failed, the retry of that.
        """
        retried = copy(self)
        retried.id = await self._backend.retry(self.id, by or os_user())
        return retried

    async def _decide(self, kind: type[Decision], by: str | None, **fields: Any) -> None:
        await self._backend.decide(self.id, checked(kind, {"by": by or os_user(), **fields}, kind.type))

    def _typed(self, result: Result) -> Result:
        """The handle that submitted a plan in Python, or a message with `returns`, gives its output that type."""
        if self._python is None or result.output is None:
            return result
        return result.model_copy(update={"output": self._python._typed(result.output)})

    def _pick(self, versions: list[PlanVersion], number: int | None) -> PlanVersion:
        own = {version.version: version for version in versions if not version.scope}
        if not own:
            raise PlanrayError("unknown_version", f"the run {self.id} has no plan yet")
        if number is not None and number not in own:
            raise PlanrayError("unknown_version", f"the run {self.id} has no version {number}; its last is {max(own)}")
        return own[max(own) if number is None else number]


def _with_tables_decoded(result: Result) -> Result:
    """`result` with real tables in its output. One whose library is not installed here stays a description."""

    def decoded(table: Table) -> Any:
        try:
            return decode(table)
        except ImportError:
            return table

    result.output = with_tables(result.output, decoded)
    return result


def _id(wait: str | Wait) -> str:
    return wait.id if isinstance(wait, Wait) else wait
