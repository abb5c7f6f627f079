"""The parts of one open runtime, and the operations that need several of them.

The public `Runtime` and the server's `Service` each hold one `ControlPlane`. They differ in how they check a caller's
arguments and rights. How a run is stored and started is written here, once.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from planray.actors.hosting.host import Deployment, Host
from planray.arguments import GoalLike, PrincipalLike, one_of, os_user
from planray.contracts.decisions import Cancel
from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.events import Event, RunCreated, StatusChanged
from planray.contracts.plan import Plan
from planray.contracts.planning import Goal
from planray.contracts.results import RunStatus
from planray.contracts.schedules import Schedule, ScheduleSettings, StoredSchedule, Timing
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog, Principal
from planray.contracts.usage import Budget
from planray.contracts.values import fingerprint, stow
from planray.control.admission import GOAL, Admission, Admitted
from planray.control.chat import Chat
from planray.control.options import RuntimeOptions
from planray.control.owner import LiveRuns
from planray.control.plan_memory import Memory
from planray.control.telemetry import start_telemetry
from planray.runtime import clock
from planray.runtime.engine.offline import begin
from planray.runtime.engine.policy import Policy
from planray.runtime.journal.database import Owner
from planray.runtime.journal.interface import UNLISTED, NewRun
from planray.runtime.journal.journal import Journal
from planray.specialists.agents.hosted.registration import register_agents
from planray.specialists.presets import completed
from planray.specialists.secrets import with_passwords
from planray.specialists.tools.registry import Toolbox
from planray.specialists.tools.tool import Tool
from planray.validation_errors import checked

if TYPE_CHECKING:
    from planray.control.metrics import Metrics
    from planray.runtime.engine.preflight import Preflight

log = logging.getLogger("planray")


@dataclass(frozen=True)
class RunRequest:
    """What a new run is asked for, apart from its id and its plan."""

    goal: Goal | None
    inputs: dict[str, Any]
    principal: PrincipalLike | None
    """None means the configured principal."""
    review: bool
    budget: Budget | None = None
    priority: int = 0
    deps: Any = None
    cache: bool = True
    by_model: bool = False
    """A model wrote the plan, so policy treats it as a planner's."""


class ControlPlane:
    """The settings, tools, admission checks, plan memory, runs and telemetry of a runtime. Use it with `async with`.

    Metrics are gathered if the options name a port for them, or with `always_measure`.
    """

    settings: Settings
    catalog: Catalog
    admission: Admission
    journal: Journal
    memory: Memory
    runs: LiveRuns
    metrics: "Metrics | None"
    metrics_url: str | None = None

    def __init__(
        self, home: Path, database: str | None, options: RuntimeOptions, *, always_measure: bool = False
    ) -> None:
        self.home = home
        self._database = database
        self.chat = Chat(self)
        self._options = options
        self._measured = always_measure or options.metrics_port is not None

    async def __aenter__(self) -> Self:
        options = self._options
        # Tools and policy are checked first, so that a mistake in them leaves no new home behind.
        self.settings = with_passwords(completed(options.settings), self._database)
        self._toolbox = await Toolbox.load(options.tools, self.settings)
        self._toolbox.supplement(self._toolbox.lacking(options.tools_of_plans))
        self.settings = await register_agents(options.agents, self.settings, self._toolbox)
        self.catalog = self._toolbox.catalog
        self.admission = Admission(self.settings, self.catalog, options.planner is not None, options.python_plans)
        async with AsyncExitStack() as exits:
            if options.given_model is not None:
                from planray.specialists.models.given import serve_given_model

                await exits.enter_async_context(serve_given_model(self.settings, options.given_model))
            self.journal = await Journal.open(self.home, self._database, self.settings.server.lease)
            exits.push_async_callback(self.journal.close)
            self.memory = Memory(self.journal)
            exits.push_async_callback(self.memory.close)
            # Runs commit their last events as they close. Telemetry is entered before them, so it closes after them.
            telemetry = await exits.enter_async_context(AsyncExitStack())
            self.runs = self._live_runs(await self.journal.owners.join())
            exits.push_async_callback(self.runs.close)
            self.metrics = await start_telemetry(telemetry, self.runs, self.settings, self.catalog, self._measured)
            if self.metrics and options.metrics_port is not None:
                listening = self.metrics.listening(self.settings.server.host, options.metrics_port)
                self.metrics_url = await telemetry.enter_async_context(listening)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    def take_tools(self, tools: Sequence[Tool[..., Any]]) -> None:
        """Add the tools that come with a plan in Python. Actors get their tools as they start, so it must be before."""
        if missing := self._toolbox.lacking(tools):
            if self.runs.started:
                raise PlanrayError(
                    "invalid_tools",
                    f"this runtime's executors have started without {', '.join(tool.name for tool in missing)}; "
                    "name each of its plans when you make it, as in Runtime(tools=[first_plan, second_plan])",
                )
            self._toolbox.supplement(missing)
            self.admission.read_catalog()

    async def submit(self, run: str, admitted: Admitted | None, request: RunRequest, *, served: bool = False) -> bool:
        """Store a run of the plan `admitted`, or of the request's goal, and start it. A server resumes `served` runs.

        Returns False if the same submission is already stored as `run`. Raises `id_taken` if a different one is.
        """
        goal, values = request.goal, request.inputs
        blobs: dict[str, bytes] = {}
        created = self.run_created(request, blobs)
        asked = [admitted.fingerprint if admitted else goal and goal.model_dump(), values]
        created.submission = fingerprint(asked if created.deps is None else [*asked, created.deps])

        # The id may be that of a run that has ended. Its result needs no actors and no model, so look before
        # starting the one or checking the other. Once the actors run, `create` below finds a taken id.
        if self.runs.host is None and await self.journal.index.has(run):
            await self.require_same(run, created)
            return False
        if admitted:
            await self.admission.models(
                admitted.needs, created.budget.tightened(admitted.plan.budget), created.principal
            )
            for warning in admitted.warnings:
                log.warning("%s", warning)
            author = created.principal.name if request.principal else os_user()
            events = begin(created, admitted.plan, author, request.by_model, validation=admitted.seconds)
        else:
            await self.admission.models(GOAL, created.budget, created.principal)
            admitted = await self._recall(created, values)
            events = begin(created, admitted.plan if admitted else None, "memory", by_planner=True)

        objective = goal.objective if goal else admitted.plan.objective if admitted else None
        new = NewRun(run, events, _status(events), self.runs.owner, objective, blobs, served=served)
        if not await self.runs.create(new):
            await self.require_same(run, created)
            return False
        if goal and self.settings.planning.memory:
            await self.memory.expect(run, [name for name, spec in self.catalog.items() if spec.untrusted])
        return True

    async def propose(self, goal: GoalLike, inputs: Mapping[str, Any] | None, principal: PrincipalLike | None) -> Plan:
        """The plan that memory or the planner proposes for a goal. No step runs."""
        values = self.admission.inputs(inputs)
        blobs: dict[str, bytes] = {}
        created = self.run_created(RunRequest(one_of(None, goal), values, principal, review=True), blobs)
        await self.admission.models(GOAL, created.budget, created.principal)
        if remembered := await self._recall(created, values):
            return remembered.plan

        # Planning is part of a run, and only a run shares the runtime's limits and has its spend counted. So start one
        # under review, where it stops at its first plan, and cancel it there.
        run, events = f"{UNLISTED}plan-{clock.token(6)}", begin(created, None, "")
        try:
            await self.runs.create(NewRun(run, events, _status(events), self.runs.owner, blobs=blobs))
            result = await self.runs.result(run)
        finally:
            with suppress(PlanrayError):  # It has failed already, or was never stored.
                await self.runs.decide(run, Cancel(by=created.principal.name))
        for wait in result.waiting:
            if wait.plan:
                return wait.plan
            choices = f" ({', '.join(map(str, wait.choices))})" if wait.choices else ""
            raise PlanrayError("planner_asks", f"the planner asks: {wait.message}{choices}\nPut the answer in the goal")
        if result.error:
            raise PlanrayError(result.error.code, result.error.message)
        raise PlanrayError("planning_failed", f"the planner proposed no plan; its run is {result.status}")

    def preflight(self, plan: Plan, principal: PrincipalLike | None) -> "Preflight":
        """What a valid plan would write, need and cost if `principal` ran it."""
        from planray.runtime.engine.preflight import preflight

        return preflight(plan, self.catalog, self.settings, self.principal(principal))

    async def checked_schedule(
        self,
        name: str,
        wanted: ScheduleSettings,
        admitted: Admitted | None,
        principal: PrincipalLike | None,
        source: str,
    ) -> StoredSchedule:
        """A schedule of the plan `admitted`, or of its goal, checked as a submission is."""
        goal = one_of(wanted.plan, wanted.goal)
        if goal:
            self.admission.no_secrets(goal.model_dump(), "the goal")
        await self.admission.models(
            admitted.needs if admitted else GOAL, self.settings.budget, self.principal(principal)
        )
        timing = {field: getattr(wanted, field) for field in Timing.model_fields}
        fields = {
            "shown": checked(Schedule, {"name": name, **timing}, "schedule"),
            "plan": admitted and admitted.plan.data(),
            "goal": goal,
            "inputs": self.admission.inputs(wanted.inputs),
            "principal": self.principal(principal),
            "source": source,
        }
        return checked(StoredSchedule, fields, "schedule")

    def usable_tools(self, principal: Principal) -> Catalog:
        """The tools that policy lets this principal's plans call."""
        return Policy(self.settings).usable(self.catalog, principal)

    async def scale(self, specialist: str, executors: int) -> None:
        """Set the size of a specialist's pool. This starts the actors if they have not started."""
        await (await self.runs.start()).scale(specialist, executors)

    def _live_runs(self, owner: Owner) -> LiveRuns:
        def new_host(deployment: Deployment) -> Host:
            if self._options.host:
                return self._options.host(deployment)
            if self._options.in_process:
                from planray.actors.hosting.in_process import InProcessHost

                return InProcessHost(deployment)
            from planray.actors.ray.host import RayHost

            return RayHost(deployment, self._options.address)

        return LiveRuns(
            self.journal, owner, self.settings, self._toolbox, self._options.planner, self.admission, new_host
        )

    def principal(self, principal: PrincipalLike | None) -> Principal:
        return self.settings.principal if principal is None else checked(Principal, principal, "principal")

    def run_created(self, request: RunRequest, blobs: dict[str, bytes]) -> RunCreated:
        """A new run's first event. What is too large for an event is put into `blobs`."""
        goal, budget = request.goal, request.budget
        blobs.update(self.admission.blobs)
        if goal:
            self.admission.no_secrets(goal.model_dump(), "the goal")
        fields = {
            "at": clock.now(),
            "uid": clock.token(16),
            "goal": goal,
            "inputs": {name: stow(value, blobs, f"inputs.{name}") for name, value in request.inputs.items()},
            "principal": self.principal(request.principal),
            "priority": request.priority or (goal.priority if goal else 0),
            "review": request.review,
            "budget": self.settings.budget.tightened(budget) if budget else self.settings.budget,
            "replan": self.settings.replan,
            "tools": self.admission.stored_signatures,
            "launch": self._options.launch,
        }
        if not request.cache:
            fields["cache"] = False
        if request.deps is not None:
            fields["deps"] = self.admission.deps(request.deps)
        return checked(RunCreated, fields, "submit")

    async def _recall(self, created: RunCreated, inputs: dict[str, Any]) -> Admitted | None:
        """Put what memory knows into `created`, and return the remembered plan if there is one and it is valid."""
        if not self.settings.planning.memory:
            return None
        remembered, created.advice = await self.memory.recall(created, self.admission.signatures)
        if remembered is None:
            return None
        usable = self.usable_tools(created.principal)
        try:
            return self.admission.validated(remembered.data(), inputs, usable, self.settings.planning.max_steps)
        except InvalidPlan:
            return None

    async def require_same(self, run: str, created: RunCreated) -> None:
        head = await self.runs.head(run)
        if (head.submission, head.tenant) != (created.submission, created.principal.tenant):
            raise PlanrayError(
                "id_taken",
                f"there is already a run {run}, with another plan, goal or inputs; "
                f"choose another id, or resume that run",
            )


def _status(events: Sequence[Event]) -> RunStatus:
    changes = [event.status for event in events if isinstance(event, StatusChanged)]
    return changes[-1] if changes else "planning"
