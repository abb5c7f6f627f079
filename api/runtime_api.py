"""The Runtime: a home, some tools and the actors that run plans with them."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from planray.actors.hosting.host import Host
from planray.arguments import BudgetLike, GoalLike, PlanLike, PrincipalLike, Returns, one_of, os_user
from planray.authoring.built import BuiltPlan
from planray.authoring.loading import load_plan, split_name
from planray.contracts.errors import PlanrayError
from planray.contracts.files import File
from planray.contracts.plan import Plan
from planray.contracts.schedules import Schedule, ScheduleSettings
from planray.contracts.settings.core import Settings
from planray.contracts.threads import Busy, Saying
from planray.contracts.tools import Principal, ToolSpec
from planray.contracts.usage import Budget
from planray.control.options import ConfigLike, ModelLike, RuntimeOptions, ToolSource
from planray.control.own_schedules import OwnSchedules
from planray.control.plan_memory import Memory
from planray.control.plane import ControlPlane, RunRequest
from planray.control.reader import StoredRuns, run_id
from planray.control.schedules import SCHEDULED_AT
from planray.home import Home
from planray.run_handle import Run
from planray.specialists.planning.interface import Planner
from planray.validation_errors import checked

if TYPE_CHECKING:
    from planray.runtime.engine.preflight import Preflight


class Runtime(Home):
    """Runs plans and goals. Use it with `async with`; on leaving, unfinished runs stay in the home, to be resumed.

    `tools` are `@tool` functions, or the files and modules that hold them. The actors run on an embedded Ray cluster,
    on the cluster at `address`, or `in_process`. With `metrics_port` it serves Prometheus metrics, at `metrics_url`.

    `agents` are Pydantic AI agents, by the name of the specialist that each is to be.
    """

    _control: ControlPlane
    metrics_url: str | None = None

    def __init__(
        self,
        tools: Sequence[ToolSource] | ToolSource = (),
        home: str | Path | None = None,
        model: "ModelLike | None" = None,
        planner: Planner | None = None,
        address: str | None = None,
        in_process: bool = False,
        config: ConfigLike | None = None,
        *,
        metrics_port: int | None = None,
        agents: Mapping[str, Any] | None = None,
        database: str | None = None,
    ) -> None:
        super().__init__(home, database=database)
        self._options = RuntimeOptions.from_arguments(tools, model, planner, address, in_process, config, metrics_port)
        if not isinstance(agents, Mapping | None):
            raise PlanrayError("invalid_argument", "agents is a mapping from specialists' names to Pydantic AI agents")
        self._options = replace(self._options, agents=dict(agents or {}))

    async def _open(self, exits: AsyncExitStack) -> tuple[StoredRuns, Memory]:
        self._control = await exits.enter_async_context(ControlPlane(self.path, self._database, self._options))
        self.metrics_url = self._control.metrics_url
        self._schedules = OwnSchedules(self._control)
        exits.push_async_callback(self._schedules.close)
        return self._control.runs, self._control.memory

    @property
    def _host(self) -> Host | None:
        """The actors' host, once they have started."""
        return self._control.runs.host

    def _settings(self) -> Settings:
        return self._control.settings

    def tools(self) -> list[ToolSpec]:
        """The tools that a plan may call."""
        self._require_open()
        return [spec for spec in self._control.catalog.values() if not spec.hidden]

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
        principal: PrincipalLike | None = None,
        deps: Any = None,
        cache: bool = True,
    ) -> Run:
        """Check a plan or a goal, store it as a run, and start it.

        With the `id` of a run that has the same plan or goal and the same inputs, this continues that run instead.
        `deps` is data for the tools, as `ctx.deps`. It is stored with the run, and no model is shown it.
        With `cache=False` its reads take nothing from the cache, and refresh it.
        """
        self._require_open()
        goal = one_of(plan, goal)
        run = run_id(id)
        python = self._in_python(plan)
        values = self._inputs_for(python, inputs)
        admitted = None if plan is None else self._control.admission.plan(python or plan, values)
        limits = None if budget is None else checked(Budget, budget, "budget")
        request = RunRequest(goal, values, principal, review, limits, priority, deps, cache)
        fresh = await self._control.submit(run, admitted, request)
        if not fresh and (await self._control.runs.head(run)).owner != self._control.runs.owner:
            await self._control.runs.resume(run, os_user(), limits, accept_changes=False, unpause=True)
        return Run(self._backend, run, python)

    async def chat(
        self,
        message: str,
        *,
        thread: str,
        specialist: str | None = None,
        returns: Any = None,
        files: Sequence[File] = (),
        busy: Busy = "queue",
        id: str | None = None,
        budget: BudgetLike | None = None,
        principal: PrincipalLike | None = None,
        deps: Any = None,
    ) -> Run:
        """Add a message to the principal's thread, which is made if it is new, and start the run that answers it.

        `returns` is the answer's type, or a JSON Schema. `busy` says what to do if an earlier message is unfinished.
        With the `id` of a run that has the same message, this continues that run instead.
        """
        self._require_open()
        run, answer = run_id(id), Returns.of(returns)
        fields = {"text": message, "files": files, "specialist": specialist, "returns": answer.schema, "busy": busy}
        limits = None if budget is None else checked(Budget, budget, "budget")
        request = RunRequest(None, {}, principal, False, limits, deps=deps)
        await self._control.chat.send(run, thread, checked(Saying, fields, "chat"), request)
        return Run(self._backend, run, answer)

    async def resume(
        self, id: str, *, budget: BudgetLike | None = None, accept_changes: bool = False, by: str | None = None
    ) -> Run:
        """Carry on with a run that was interrupted, paused or left waiting. `budget` replaces the limits it names."""
        self._require_open()
        limits = None if budget is None else checked(Budget, budget, "budget")
        await self._control.runs.resume(id, by or os_user(), limits, accept_changes, unpause=True)
        return Run(self._backend, id)

    async def check(
        self,
        plan: PlanLike,
        inputs: Mapping[str, Any] | None = None,
        *,
        principal: PrincipalLike | None = None,
    ) -> "Preflight":
        """Validate a plan, and say what it would need and cost. Raises `InvalidPlan` with every problem at once."""
        self._require_open()
        python = self._in_python(plan)
        admitted = self._control.admission.plan(python or plan, self._inputs_for(python, inputs))
        return self._control.preflight(admitted.plan, principal)

    async def plan(
        self,
        goal: GoalLike,
        inputs: Mapping[str, Any] | None = None,
        *,
        principal: PrincipalLike | None = None,
    ) -> Plan:
        """The plan that the planner proposes for a goal. No step runs, and no run is listed."""
        self._require_open()
        return await self._control.propose(goal, inputs, principal)

    async def schedule(
        self,
        name: str,
        plan: "PlanLike | None" = None,
        *,
        cron: str,
        goal: GoalLike | None = None,
        inputs: Mapping[str, Any] | None = None,
        timezone: str = "UTC",
        overlap: Literal["skip", "queue", "allow"] = "skip",
        catch_up: float | str = "1h",
    ) -> Schedule:
        """Run a plan or a goal at the times of `cron`, while this runtime is open.

        The schedule is stored. So when a later runtime is given the same one, it catches up and keeps a pause.
        """
        self._require_open()
        python = self._in_python(plan)
        timing = {"cron": cron, "timezone": timezone, "overlap": overlap, "catch_up": catch_up}
        fields = {"plan": plan, "goal": goal, "inputs": self._inputs_for(python, inputs), **timing}
        wanted, control = checked(ScheduleSettings, fields, "schedule"), self._control
        admitted = None if plan is None else control.admission.plan(python or plan, [*wanted.inputs, SCHEDULED_AT])
        return await self._schedules.put(await control.checked_schedule(name, wanted, admitted, None, "runtime"))

    async def scale(self, specialist: str, n: int) -> None:
        """Give a specialist's pool `n` executors."""
        self._require_open()
        await self._control.scale(specialist, n)

    def _principal(self, given: PrincipalLike | None) -> Principal:
        return self._control.principal(given)

    def _in_python(self, plan: object) -> BuiltPlan | None:
        known, named = self._control.admission.in_python(plan), split_name(plan)
        return known or (load_plan(*named, self._control.settings) if named else None)

    def _inputs_for(self, python: BuiltPlan | None, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
        """The inputs, checked. A plan in Python converts them to its parameters' types, and brings its tools."""
        if python:
            self._control.take_tools(python.tools)
            inputs = python._converted_inputs(inputs) if isinstance(inputs, Mapping) else inputs
        return self._control.admission.inputs(inputs)
