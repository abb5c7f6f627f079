"""What the server does for a caller: it checks the caller's rights and quota, then asks the control plane.

Here `run` is the name under which the journal stores a run, and `id` is the name that its tenant uses (see `run_ids`).
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from planray.arguments import one_of
from planray.config import database_url, default_home
from planray.contracts.errors import PlanrayError
from planray.contracts.plan import PLAN_NAME, Plan
from planray.contracts.results import Pruned, Result
from planray.contracts.tools import ToolSpec
from planray.control.admission import Admitted
from planray.control.options import RuntimeOptions
from planray.control.plane import ControlPlane, RunRequest
from planray.control.reader import run_id
from planray.control.retention import prune_runs
from planray.runtime.engine.preflight import Preflight
from planray.runtime.language.source import read
from planray.runtime.language.spelling import choice
from planray.server import schemas
from planray.server.console import Console
from planray.server.lifecycle import Lifecycle
from planray.server.quota import RunQuota
from planray.server.run_ids import RunIds, public
from planray.server.schedules import ServedSchedules
from planray.server.tokens import Caller, Tokens

T = TypeVar("T")

_LONG_TEXT = 2**16
_MANY_STEPS = 200


@asynccontextmanager
async def open_service(options: RuntimeOptions) -> AsyncIterator["Service"]:
    """A service on the default home. Its actors start when `lifecycle.sweep` runs."""
    async with ControlPlane(default_home(), database_url(), options, always_measure=True) as control:
        service = Service(control)
        await service.schedules.configure()
        yield service


class Service:
    """What the routes call. Those that need only a permission check go straight to `control`."""

    def __init__(self, control: ControlPlane) -> None:
        self.control = control
        self.tokens = Tokens(control.home, control.settings)
        self.run_ids = RunIds(control.journal, control.settings.principal.tenant)
        self.console = Console(control.journal, control.catalog)
        self._quota = RunQuota(control.journal, control.settings.server.queue)
        self.schedules = ServedSchedules(self)
        self.lifecycle = Lifecycle(control, self.schedules.ticker)
        self._large_plan_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def metrics(self, caller: Caller | None) -> bytes:
        assert self.control.metrics
        return await self.control.metrics.text(by_tenant=caller is not None and "monitor" in caller.may)

    def tools(self, caller: Caller) -> list[ToolSpec]:
        return list(self.control.usable_tools(caller.principal).values())

    async def submit(self, caller: Caller, wanted: schemas.Submission, *, by_model: bool = False) -> tuple[str, bool]:
        """Returns the run's id, and whether the run is new. Repeating a submission changes nothing, even if paused."""
        goal, id = one_of(wanted.plan, wanted.goal), run_id(wanted.id)
        priority = wanted.priority or (goal.priority if goal else 0)
        if caller.max_priority is not None and priority > caller.max_priority:
            raise PlanrayError("forbidden", f"the token of {caller.name} allows a priority up to {caller.max_priority}")
        known = await self.run_ids.find(caller.tenant, id) if wanted.id else None
        async with nullcontext() if known else self._quota.reserve(caller.tenant):
            inputs = self.control.admission.inputs(wanted.inputs)
            admitted = None if wanted.plan is None else await self.admit(caller, wanted.plan, inputs)
            run = known or await self.run_ids.new(caller.tenant, id)
            request = RunRequest(
                goal,
                inputs,
                caller.principal,
                wanted.review,
                wanted.budget,
                priority,
                wanted.deps,
                wanted.cache,
                by_model,
            )
            fresh = await self.control.submit(run, admitted, request, served=True)
            self._quota.add(caller.tenant)
        if not fresh:
            await self.control.journal.index.serve(run)
        return id, fresh

    async def chat(self, caller: Caller, thread: str, wanted: schemas.SentMessage) -> tuple[str, bool]:
        """As `submit`, for a message."""
        id = run_id(wanted.id)
        known = await self.run_ids.find(caller.tenant, id) if wanted.id else None
        async with nullcontext() if known else self._quota.reserve(caller.tenant):
            run = known or await self.run_ids.new(caller.tenant, id)
            request = RunRequest(None, {}, caller.principal, False, wanted.budget, deps=wanted.deps)
            fresh = await self.control.chat.send(run, thread, wanted, request, served=True)
            self._quota.add(caller.tenant)
        return id, fresh

    async def own_run(self, caller: Caller, id: str) -> str:
        """The journal's name for a run that the caller may read and stop."""
        run = await self.run_ids.existing(caller.tenant, id)
        if await self.is_anothers_message(caller, run):
            problem = f"the run {id} is in another principal's thread, so this needs the permission `impersonate`"
            raise PlanrayError("forbidden", problem)
        return run

    async def is_anothers_message(self, caller: Caller, run: str) -> bool:
        if "impersonate" in caller.may:
            return False
        return bool(await self.control.journal.threads.of_others([run], caller.name))

    async def check(self, caller: Caller, wanted: schemas.Check) -> Preflight:
        plan = (await self.admit(caller, wanted.plan, self.control.admission.inputs(wanted.inputs))).plan
        return await self._in_thread(caller, plan.steps, self.control.preflight, plan, caller.principal)

    async def plan(self, caller: Caller, wanted: schemas.Propose) -> Plan:
        async with self._quota.reserve(caller.tenant):
            proposing = self.control.propose(wanted.goal, wanted.inputs, caller.principal)
            return await self.lifecycle.unless_stopping(proposing)

    async def resume(self, caller: Caller, run: str, wanted: schemas.Resumption) -> None:
        allowed = self.control.settings.budget.limits()
        for meter, limit in wanted.budget.limits().items() if wanted.budget else ():
            if limit > allowed.get(meter, limit):
                raise PlanrayError("forbidden", f"this server allows a run a budget of {meter} = {allowed[meter]}")
        await self.control.runs.resume(run, caller.name, wanted.budget, wanted.accept_changes, unpause=True)
        await self._mark_served(caller, run)

    async def amend(self, caller: Caller, run: str, wanted: schemas.Amendment) -> None:
        goal = one_of(wanted.plan, wanted.goal)
        await self._require_author(caller, run)
        await self.control.runs.amend(run, wanted.plan, goal, caller.name, partial(self.admit, caller))

    async def rollback(self, caller: Caller, run: str, wanted: schemas.Rewind) -> Result:
        await self._mark_served(caller, run)
        return await self.lifecycle.unless_stopping(self.control.runs.rollback(run, wanted.to, caller.name))

    async def fork(self, caller: Caller, run: str, wanted: schemas.Fork) -> str:
        await self._require_author(caller, run)
        id = run_id(wanted.id)
        async with self._quota.reserve(caller.tenant, recount=True):
            fork = await self.run_ids.find(caller.tenant, id) or await self.run_ids.new(caller.tenant, id)
            await self.control.runs.fork_as(run, wanted.at, fork, caller.name)
            await self._mark_served(caller, fork)
        return id

    async def retry(self, caller: Caller, run: str) -> str:
        await self._require_author(caller, run)
        async with self._quota.reserve(caller.tenant, recount=True):
            retried = await self.control.runs.retry(run, caller.name)
            await self._mark_served(caller, retried)
        return public(retried)

    async def prune(self, caller: Caller, wanted: schemas.Prune) -> Pruned:
        return await prune_runs(self.control.journal, self.control.memory, wanted.older_than, caller.tenant)

    async def _mark_served(self, caller: Caller, run: str) -> None:
        """Have servers resume this run after a restart, and count it against the tenant's quota."""
        await self.control.journal.index.serve(run)
        self._quota.add(caller.tenant)

    async def _require_author(self, caller: Caller, run: str) -> None:
        """New steps act with the rights of the run's principal, so only it or an impersonator may add them."""
        principal = (await self.control.journal.log.created(run)).principal
        if principal != caller.principal and "impersonate" not in caller.may:
            raise PlanrayError(
                "forbidden",
                f"the run {public(run)} acts as {principal.name}, with the permissions that {principal.name} had then; "
                "anyone else needs the permission `impersonate`",
            )

    async def admit(self, caller: Caller, plan: Any, inputs: Collection[str]) -> Admitted:
        """Validate a plan from a request. Text is the plan itself or its name, and is never taken for a path."""

        def validate() -> Admitted:
            named = self.control.settings.plans
            if isinstance(plan, str) and re.fullmatch(PLAN_NAME, plan):
                if plan not in named:
                    cure = choice(plan, named, "named plans")
                    raise PlanrayError("unknown_plan", f"there is no file or named plan {plan} ({cure})")
                return self.control.admission.validated(self.control.admission.named_plan(plan), inputs)
            return self.control.admission.validated(read(plan) if isinstance(plan, str) else plan, inputs)

        return await self._in_thread(caller, plan.get("steps") if isinstance(plan, dict) else plan, validate)

    async def _in_thread(self, caller: Caller, steps: object, work: Callable[..., T], *args: Any) -> T:
        """Run `work` in a thread, so that other requests go on.

        A large plan holds a thread for long. So each tenant's large plans run one at a time, and cannot fill the pool.
        """
        large = isinstance(steps, str | list) and len(steps) > (_LONG_TEXT if isinstance(steps, str) else _MANY_STEPS)
        async with self._large_plan_locks[caller.tenant] if large else nullcontext():
            return await asyncio.to_thread(work, *args)
