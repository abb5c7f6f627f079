"""A runtime that works for callers: it keeps each within its rights, and answers for their runs across restarts.

A `run` here is the journal's name for it; an `id` is its tenant's.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Coroutine
from contextlib import AsyncExitStack, nullcontext
from typing import Any, TypeVar

from planray.contracts.decisions import Amend
from planray.contracts.errors import PlanrayError
from planray.contracts.plan import Plan
from planray.contracts.protocol import Drain
from planray.contracts.results import Result
from planray.contracts.tools import ToolSpec
from planray.control.admission import Admitted
from planray.control.reader import run_id
from planray.run_handle import one_of
from planray.runtime.engine.policy import Policy
from planray.runtime.engine.preflight import Preflight, preflight
from planray.runtime.language.source import read
from planray.runtime_api import Runtime
from planray.server import schemas as bodies
from planray.server.quota import Backlog
from planray.server.run_ids import Names, public
from planray.server.tokens import Caller, Tokens

T = TypeVar("T")

SWEEP_INTERVAL = 2.0
_LONG_TEXT = 2**16
_MANY_STEPS = 200

log = logging.getLogger("planray.server")


class Service(Runtime):
    tokens: Tokens
    names: Names
    _always_measured = True

    async def _open(self, exits: AsyncExitStack) -> None:
        await super()._open(exits)
        # The routes need these, which a Runtime keeps from its users.
        self.backend, self.journal, self.settings = self._backend, self._journal, self._settings
        self.tokens = Tokens(self.path, self.settings)
        self.names = Names(self.journal, self.settings.principal.tenant)
        self.started, self.stopping = asyncio.Event(), asyncio.Event()
        self._backlog = Backlog(self.journal, self.settings.server.queue)
        self._heavy: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._refused: set[str] = set()

    # Starting and stopping

    async def attend(self) -> None:
        """Start the actors, and take up each served run that has no live owner, now and until cancelled.

        It looks again and again because a server that is still draining keeps its runs until it has gone. It
        raises if the actors cannot be started, so that whatever restarts the server gets to do so.
        """
        host = await self.backend.start()
        while not host.failure:
            try:
                await asyncio.gather(*(self._take_up(*row) for row in await self.journal.served(self.backend.owner)))
            except PlanrayError as error:
                log.error("Cannot look for unfinished runs: %s", error)
            self.started.set()
            await asyncio.sleep(SWEEP_INTERVAL)
        raise host.failure

    async def _take_up(self, run: str, tenant: str, status: str) -> None:
        self._backlog.add(tenant, run)
        if status == "paused" or run in self._refused or (await self.backend.head(run)).owner:
            return
        try:
            await self.backend.resume(run, "server", None, accept_changes=False, unpause=False)
        except PlanrayError as error:
            if error.code not in ("run_busy", "journal_failed"):
                self._refused.add(run)
            log.warning("The run %s was not resumed: %s", run, error)

    async def drain(self) -> None:
        """Start nothing more, and see the writes under way to their end, for a bounded time."""
        self.stopping.set()
        if self._host is None:
            return
        try:
            await asyncio.wait_for(self._host.request(Drain()), self.settings.server.drain)
        except (TimeoutError, PlanrayError):
            log.warning("Writes may still be under way. The next start reconciles them, or reports them as unknown.")
            await self._host.close(drain=False)

    async def unless_stopping(self, work: Coroutine[Any, Any, T]) -> T:
        """For a wait that a drain would make endless."""
        task, stop = asyncio.create_task(work), asyncio.create_task(self.stopping.wait())
        try:
            await asyncio.wait([task, stop], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise stopping()
            return task.result()
        finally:
            task.cancel()
            stop.cancel()

    # What callers ask for

    async def metrics(self) -> bytes:
        assert self._metrics
        return await self._metrics.text()

    def tools_for(self, caller: Caller) -> list[ToolSpec]:
        return list(Policy(self.settings).usable(self._catalog, caller.principal).values())

    async def submit_for(self, caller: Caller, wanted: bodies.Submission) -> tuple[str, bool]:
        """The run's id, and whether it is new. The same submission again changes nothing, not even a pause."""
        goal, id = one_of(wanted.plan, wanted.goal), run_id(wanted.id)
        priority = wanted.priority or (goal.priority if goal else 0)
        if caller.max_priority is not None and priority > caller.max_priority:
            raise PlanrayError("forbidden", f"the token of {caller.name} allows a priority up to {caller.max_priority}")
        known = await self.names.find(caller.tenant, id) if wanted.id else None
        async with nullcontext() if known else self._backlog.place(caller.tenant):
            inputs = self._admission.inputs(wanted.inputs)
            admitted = None if wanted.plan is None else await self._admit(caller, wanted.plan, inputs)
            run = known or await self.names.new(caller.tenant, id)
            fresh = await self._store(
                run, admitted, goal, inputs, wanted.review, wanted.budget, priority, caller.principal, served=True
            )
            self._backlog.add(caller.tenant, run)
        if not fresh:
            await self.journal.serve(run)
        return id, fresh

    async def check_for(self, caller: Caller, wanted: bodies.Check) -> Preflight:
        plan = (await self._admit(caller, wanted.plan, self._admission.inputs(wanted.inputs))).plan
        return await self._aside(caller, plan.steps, preflight, plan, self._catalog, self.settings, caller.principal)

    async def plan_for(self, caller: Caller, wanted: bodies.Propose) -> Plan:
        async with self._backlog.place(caller.tenant):
            return await self.unless_stopping(self.plan(wanted.goal, wanted.inputs, principal=caller.principal))

    async def resume_for(self, caller: Caller, run: str, wanted: bodies.Resumption) -> None:
        allowed = self.settings.budget.limits()
        for meter, limit in wanted.budget.limits().items() if wanted.budget else ():
            if limit > allowed.get(meter, limit):
                raise PlanrayError("forbidden", f"this server allows a run a budget of {meter} = {allowed[meter]}")
        await self.backend.resume(run, caller.name, wanted.budget, wanted.accept_changes, unpause=True)
        await self._answer_for(caller, run)

    async def amend_for(self, caller: Caller, run: str, wanted: bodies.Amendment) -> None:
        goal = one_of(wanted.plan, wanted.goal)
        await self._require_author(caller, run)
        if wanted.plan is None:
            await self.backend.amend(run, None, goal, caller.name)
            return
        created = await self.journal.created(run)
        admitted = await self._admit(caller, wanted.plan, created.inputs)
        self._admission.models(admitted.needs, created.budget.tightened(admitted.plan.budget))
        await self.backend.decide(run, Amend(by=caller.name, plan=admitted.plan))

    async def rollback_for(self, caller: Caller, run: str, wanted: bodies.Rewind) -> Result:
        await self._answer_for(caller, run)
        return await self.unless_stopping(self.backend.rollback(run, wanted.to, caller.name))

    async def fork_for(self, caller: Caller, run: str, wanted: bodies.Fork) -> str:
        await self._require_author(caller, run)
        id = run_id(wanted.id)
        async with self._backlog.place(caller.tenant):
            fork = await self.names.find(caller.tenant, id) or await self.names.new(caller.tenant, id)
            await self.backend.fork_as(run, wanted.at, fork, caller.name)
            await self._answer_for(caller, fork)
        return id

    async def _answer_for(self, caller: Caller, run: str) -> None:
        await self.journal.serve(run)
        self._backlog.add(caller.tenant, run)

    async def _require_author(self, caller: Caller, run: str) -> None:
        """New steps act as the run's principal, so whoever may add them has that principal's rights."""
        principal = (await self.journal.created(run)).principal
        if principal != caller.principal and "impersonate" not in caller.may:
            raise PlanrayError(
                "forbidden",
                f"the run {public(run)} acts as {principal.name}, with the permissions that {principal.name} had then; "
                "anyone else needs the permission `impersonate`",
            )

    async def _admit(self, caller: Caller, plan: Any, inputs: Collection[str]) -> Admitted:
        def admit() -> Admitted:
            return self._admission.validated(read(plan) if isinstance(plan, str) else plan, inputs)

        return await self._aside(caller, plan.get("steps") if isinstance(plan, dict) else plan, admit)

    async def _aside(self, caller: Caller, steps: object, work: Callable[..., T], *args: Any) -> T:
        """`work` in a thread, so that other requests go on. A tenant's large plans take turns at one thread."""
        large = isinstance(steps, str | list) and len(steps) > (_LONG_TEXT if isinstance(steps, str) else _MANY_STEPS)
        async with self._heavy[caller.tenant] if large else nullcontext():
            return await asyncio.to_thread(work, *args)


def stopping() -> PlanrayError:
    return PlanrayError("server_stopping", "the server is stopping; its runs go on when it has started again")
