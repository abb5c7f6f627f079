"""The Runtime: a home, some tools and the actors that run plans with them."""

import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from planray.actors.hosting.host import Deployment, Host
from planray.config import config_file, default_address, default_model, load_settings
from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.events import Event, RunCreated, StatusChanged
from planray.contracts.plan import Plan
from planray.contracts.planning import Goal
from planray.contracts.results import RunStatus
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog, Principal, ToolSpec, names_a_module
from planray.contracts.usage import Budget
from planray.contracts.values import fingerprint, stow
from planray.control.admission import GOAL, Admission, Admitted
from planray.control.owner import LiveRuns
from planray.control.reader import run_id
from planray.control.telemetry import watch
from planray.home import Home
from planray.run_handle import GoalLike, PlanLike, Run, checked, one_of, os_user
from planray.runtime.engine.offline import begin
from planray.runtime.engine.policy import Policy
from planray.runtime.journal.sqlite.journal import Journal, NewRun
from planray.specialists.planning.interface import Planner
from planray.specialists.presets import completed
from planray.specialists.tools.registry import Toolbox
from planray.specialists.tools.tool import Tool

if TYPE_CHECKING:
    from planray.runtime.engine.preflight import Preflight

BudgetLike = Budget | Mapping[str, Any]
ConfigLike = str | Path | Mapping[str, Any] | Settings
ToolSource = Tool[..., Any] | str | Path


class Runtime(Home):
    """Runs plans and goals. Use it with `async with`; on leaving, unfinished runs stay in the home, to be resumed.

    `tools` are `@tool` functions, or the files and modules that hold them. The actors run on an embedded Ray cluster,
    on the cluster at `address`, or `in_process`. With `metrics_port` it serves Prometheus metrics, at `metrics_url`.
    """

    _backend: LiveRuns
    _settings: Settings
    _catalog: Catalog
    metrics_url: str | None = None
    _always_measured = False

    def __init__(
        self,
        tools: Sequence[ToolSource] | ToolSource = (),
        home: str | Path | None = None,
        model: str | None = None,
        planner: Planner | None = None,
        address: str | None = None,
        in_process: bool = False,
        config: ConfigLike | None = None,
        *,
        metrics_port: int | None = None,
    ) -> None:
        super().__init__(home)
        if address and in_process:
            raise PlanrayError("invalid_argument", "give either a Ray address or in_process, not both")
        if planner is not None and not all(callable(getattr(planner, name, None)) for name in ("plan", "replan")):
            raise PlanrayError("invalid_argument", "a planner needs `async plan(request)` and `async replan(request)`")
        if metrics_port is not None and not (isinstance(metrics_port, int) and 0 <= metrics_port <= 65535):
            raise PlanrayError("invalid_argument", f"metrics_port is a number from 0 to 65535, not {metrics_port!r}")
        self._metrics_port = metrics_port
        self._tools = [tools] if isinstance(tools, str | Path) or callable(tools) else list(tools)
        self._planner = planner
        self._address = address or default_address()
        self._in_process = in_process
        self._settings = load_settings(config, model=model)
        file = None if isinstance(config, Mapping | Settings) else config_file(config)
        self._launch = {
            "tools": [_named(source) for source in self._tools if isinstance(source, str | Path)],
            "model": model or default_model(),
            "config": file and str(file),
        }

    async def _open(self, exits: AsyncExitStack) -> None:
        self._settings = completed(self._settings)
        self._toolbox = await Toolbox.load(self._tools, self._settings)
        self._catalog = self._toolbox.catalog
        self._admission = Admission(self._settings, self._catalog, self._planner is not None)
        await super()._open(exits)
        watchers = await exits.enter_async_context(AsyncExitStack())
        self._backend = self._live(self._journal, self._in_process)
        exits.push_async_callback(self._backend.close)
        measured = self._always_measured or self._metrics_port is not None
        self._metrics = await watch(watchers, self._backend, self._settings, self._catalog, measured)
        if self._metrics and self._metrics_port is not None:
            listening = self._metrics.listening(self._settings.server.host, self._metrics_port)
            self.metrics_url = await watchers.enter_async_context(listening)

    @property
    def _host(self) -> Host | None:
        """The actors' host, once they have started."""
        return self._backend.host

    def tools(self) -> list[ToolSpec]:
        """The tools that a plan may call."""
        self._require_open()
        return [spec for spec in self._catalog.values() if not spec.hidden]

    async def submit(
        self,
        plan: "PlanLike | None" = None,
        *,
        goal: GoalLike | None = None,
        inputs: Mapping[str, Any] | None = None,
        id: str | None = None,
        review: bool = False,
        budget: BudgetLike | None = None,
        priority: int = 0,
        principal: Principal | Mapping[str, Any] | None = None,
    ) -> Run:
        """Check a plan or a goal, store it as a run, and start it.

        With the `id` of a run that has the same plan or goal and the same inputs, this continues that run instead.
        """
        self._require_open()
        goal = one_of(plan, goal)
        run = run_id(id)
        values = self._admission.inputs(inputs)
        admitted = None if plan is None else self._admission.plan(plan, values)
        limits = None if budget is None else checked(Budget, budget, "budget")
        fresh = await self._store(run, admitted, goal, values, review, limits, priority, principal)
        if not fresh and (await self._backend.head(run)).owner != self._backend.owner:
            await self._backend.resume(run, os_user(), limits, accept_changes=False, unpause=True)
        return Run(self._backend, run)

    async def _store(
        self,
        run: str,
        admitted: Admitted | None,
        goal: Goal | None,
        values: dict[str, Any],
        review: bool,
        limits: Budget | None,
        priority: int,
        principal: Principal | Mapping[str, Any] | None,
        served: bool = False,
    ) -> bool:
        """Store a run and start it. False if the same submission is there already, under the same id."""
        blobs: dict[str, bytes] = {}
        created = self._created(goal, values, blobs, review, limits, priority, principal)
        created.submission = fingerprint([admitted.fingerprint if admitted else goal and goal.model_dump(), values])

        # A run that has ended gives its result with no actors and no model.
        if self._host is None and await self._journal.has(run):
            await self._require_same(run, created)
            return False
        if admitted:
            self._admission.models(admitted.needs, created.budget.tightened(admitted.plan.budget))
            author = created.principal.name if principal else os_user()
            events = begin(created, admitted.plan, author, validation=admitted.seconds)
        else:
            self._admission.models(GOAL, created.budget)
            admitted = await self._recall(created, values)
            events = begin(created, admitted.plan if admitted else None, "memory", by_planner=True)

        objective = goal.objective if goal else admitted.plan.objective if admitted else None
        new = NewRun(run, events, _status(events), self._backend.owner, objective, blobs, served=served)
        if not await self._backend.create(new):
            await self._require_same(run, created)
            return False
        if goal and self._settings.planning.memory:
            await self.memory.expect(run, [name for name, spec in self._catalog.items() if spec.untrusted])
        return True

    async def resume(
        self, id: str, *, budget: BudgetLike | None = None, accept_changes: bool = False, by: str | None = None
    ) -> Run:
        """Carry on with a run that was interrupted, paused or left waiting. `budget` replaces the limits it names."""
        self._require_open()
        limits = None if budget is None else checked(Budget, budget, "budget")
        await self._backend.resume(id, by or os_user(), limits, accept_changes, unpause=True)
        return Run(self._backend, id)

    async def check(
        self,
        plan: PlanLike,
        inputs: Mapping[str, Any] | None = None,
        *,
        principal: Principal | Mapping[str, Any] | None = None,
    ) -> "Preflight":
        """Validate a plan, and say what it would need and cost. Raises `InvalidPlan` with every problem at once."""
        from planray.runtime.engine.preflight import preflight

        self._require_open()
        admitted = self._admission.plan(plan, self._admission.inputs(inputs))
        return preflight(admitted.plan, self._catalog, self._settings, self._principal(principal))

    async def plan(
        self,
        goal: GoalLike,
        inputs: Mapping[str, Any] | None = None,
        *,
        principal: Principal | Mapping[str, Any] | None = None,
    ) -> Plan:
        """The plan that the planner proposes for a goal. No step runs, and nothing stays in the home."""
        self._require_open()
        values = self._admission.inputs(inputs)
        blobs: dict[str, bytes] = {}
        created = self._created(one_of(None, goal), values, blobs, True, None, 0, principal)
        self._admission.models(GOAL, created.budget)
        if remembered := await self._recall(created, values):
            return remembered.plan

        events = begin(created, None, "")
        with TemporaryDirectory(prefix="planray-") as scratch:
            journal = await Journal.open(Path(scratch))
            async with AsyncExitStack() as exits:
                exits.push_async_callback(journal.close)
                live = self._live(journal, in_process=True)
                exits.push_async_callback(live.close)
                await live.create(NewRun("plan", events, _status(events), live.owner, blobs=blobs))
                result = await live.result("plan")
        for wait in result.waiting:
            if wait.plan:
                return wait.plan
            choices = f" ({', '.join(map(str, wait.choices))})" if wait.choices else ""
            raise PlanrayError("planner_asks", f"the planner asks: {wait.message}{choices}\nPut the answer in the goal")
        if result.error:
            raise PlanrayError(result.error.code, result.error.message)
        raise PlanrayError("planning_failed", f"the planner proposed no plan; its run is {result.status}")

    async def scale(self, specialist: str, n: int) -> None:
        """Give a specialist's pool `n` executors."""
        self._require_open()
        await (await self._backend.start()).scale(specialist, n)

    def _live(self, journal: Journal, in_process: bool) -> LiveRuns:
        def new_host(deployment: Deployment) -> Host:
            if in_process:
                from planray.actors.hosting.in_process import InProcessHost

                return InProcessHost(deployment)
            from planray.actors.ray.host import RayHost

            return RayHost(deployment, self._address)

        return LiveRuns(journal, self._settings, self._toolbox, self._planner, self._admission, new_host)

    def _principal(self, principal: Principal | Mapping[str, Any] | None) -> Principal:
        return self._settings.principal if principal is None else checked(Principal, principal, "principal")

    def _created(
        self,
        goal: Goal | None,
        inputs: dict[str, Any],
        blobs: dict[str, bytes],
        review: bool,
        budget: Budget | None,
        priority: int,
        principal: Principal | Mapping[str, Any] | None,
    ) -> RunCreated:
        if goal:
            self._admission.no_secrets(goal.model_dump(), "the goal")
        fields = {
            "at": time.time(),
            "uid": secrets.token_hex(16),
            "goal": goal,
            "inputs": {name: stow(value, blobs, f"inputs.{name}") for name, value in inputs.items()},
            "principal": self._principal(principal),
            "priority": priority or (goal.priority if goal else 0),
            "review": review,
            "budget": self._settings.budget.tightened(budget) if budget else self._settings.budget,
            "replan": self._settings.replan,
            "tools": self._admission.signatures,
            "launch": self._launch,
        }
        return checked(RunCreated, fields, "submit")

    async def _recall(self, created: RunCreated, inputs: dict[str, Any]) -> Admitted | None:
        """Put what memory knows into `created`, and return the remembered plan if there is one and it is valid."""
        if not self._settings.planning.memory:
            return None
        remembered, created.advice = await self.memory.recall(created)
        if remembered is None:
            return None
        usable = Policy(self._settings).usable(self._catalog, created.principal)
        try:
            return self._admission.validated(remembered.data(), inputs, usable, self._settings.planning.max_steps)
        except InvalidPlan:
            return None

    async def _require_same(self, run: str, created: RunCreated) -> None:
        head = await self._backend.head(run)
        if (head.submission, head.tenant) != (created.submission, created.principal.tenant):
            raise PlanrayError(
                "id_taken",
                f"there is already a run {run}, with another plan, goal or inputs; "
                f"choose another id, or resume that run",
            )


def _named(source: str | Path) -> str:
    """A tools file by a path that works from any folder; a module by its name."""
    return str(source if names_a_module(source) else Path(source).expanduser().absolute())


def _status(events: Sequence[Event]) -> RunStatus:
    changes = [event.status for event in events if isinstance(event, StatusChanged)]
    return changes[-1] if changes else "planning"
