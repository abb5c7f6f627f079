"""What a valid plan may do, worked out before anything runs. It informs: each call is still authorised when made."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from planray.contracts.plan import Plan, Step
from planray.contracts.records import Model
from planray.contracts.settings.core import Settings
from planray.contracts.tools import DEFAULT_POOL, Catalog, Principal, ToolSpec
from planray.contracts.units import EffectClass, Risk, higher
from planray.contracts.usage import Budget, Usage
from planray.runtime.engine.policy import Policy, belongs_to, missing_permissions
from planray.runtime.language.graph import Graph, build, in_order, steps_named
from planray.runtime.language.undeclared import undeclared_in_steps

Use = Literal["call", "fallback", "undo", "agent"]


class PlannedCall(Model):
    step: str
    """Such as `refunds[*].pay`."""
    tool: str
    use: Use
    effect: EffectClass
    risk: Risk
    per_item: bool
    certain: bool
    """False if a condition, a failure or a model decides whether this comes about."""
    reason: str = ""


class Preflight(Model):
    steps: int = 0
    missing_permissions: list[str] = Field(default_factory=list)
    denials: list[PlannedCall] = Field(default_factory=list)
    writes: list[PlannedCall] = Field(default_factory=list)
    approvals: list[PlannedCall] = Field(default_factory=list)
    unused_reads: list[str] = Field(default_factory=list)
    sub_plans: list[str] = Field(default_factory=list)
    """The `goal` steps, whose calls are not yet known."""
    estimate: Usage = Field(default_factory=Usage)
    """For one attempt at each step. Tokens and cost are the plan's own estimates."""
    seconds: float = 0
    """The longest path, by the plan's own estimates."""
    open_ended: list[str] = Field(default_factory=list)
    """The steps that the estimate counts once, although their items, rounds or turns may be many."""
    budget: Budget = Field(default_factory=Budget)
    over_budget: list[str] = Field(default_factory=list)
    """The meters whose estimate is past the budget."""
    warnings: list[str] = Field(default_factory=list)
    """What is probably a mistake, although the plan may run."""


@dataclass(frozen=True)
class _Place:
    """What a step inherits from the blocks around it."""

    name: str = ""
    per_item: bool = False
    certain: bool = True
    risk: Risk | None = None
    approval: str | bool = False

    def of(self, step: Step) -> "_Place":
        looped = step.for_each is not None
        return _Place(
            name=f"{self.name}{'.' if self.name else ''}{step.id}{'[*]' if looped else ''}",
            per_item=self.per_item or looped,
            certain=self.certain and step.when in (None, True),
            risk=higher(self.risk, step.risk),
            approval=True if True in (self.approval, step.approval) else step.approval or self.approval,
        )


def preflight(plan: Plan, catalog: Catalog, settings: Settings, principal: Principal) -> Preflight:
    survey = _Survey(catalog, settings, principal)
    graph = build(plan.steps, plan.output)
    report = survey.report
    totals = survey.scope(graph, _Place())
    report.seconds = totals.pop("time", 0)
    report.estimate = Usage.model_validate(dict(totals))
    report.budget = settings.budget.tightened(plan.budget)
    expected = dict(report.estimate, time=report.seconds)
    report.over_budget = [meter for meter, limit in report.budget.limits().items() if expected[meter] > limit]
    report.missing_permissions = sorted(set(report.missing_permissions))
    used = {*steps_named(plan.success), *steps_named(plan.stop_when)}
    survey.find_unused(graph, _Place(), used, has_output=plan.output is not None)
    return report


class _Survey:
    def __init__(self, catalog: Catalog, settings: Settings, principal: Principal) -> None:
        self._catalog = catalog
        self._settings = settings
        self._principal = principal
        self._policy = Policy(settings)
        self.report = Preflight()

    def scope(self, graph: Graph, outer: _Place) -> dict[str, float]:
        """Records the calls in a scope, and returns its estimate by meter."""
        totals: Counter[str] = Counter()
        seconds: dict[str, float] = {}
        for name, vertex in graph.vertices.items():
            step, place = vertex.step, outer.of(vertex.step)
            self._step(step, place)
            own = self.scope(vertex.body, place) if vertex.body else {}
            if step.kind in ("tool", "task", "goal"):
                own["tool_calls" if step.kind == "tool" else "model_calls"] = 1
            if step.estimate:
                own |= step.estimate.model_dump(exclude_none=True)
            seconds[name] = own.pop("time", 0)
            items = len(step.for_each) if isinstance(step.for_each, list) else 1
            totals.update({meter: amount * items for meter, amount in own.items()})
        for vertex in in_order(graph):
            seconds[vertex.step.id] += max((seconds[need] for need in vertex.needs), default=0)
        return {**totals, "time": max(seconds.values(), default=0)}

    def _step(self, step: Step, place: _Place) -> None:
        self.report.steps += 1
        self.report.warnings += map(str, undeclared_in_steps([step], self._catalog))
        if isinstance(step.for_each, str) or step.until is not None or step.kind in ("task", "goal"):
            self.report.open_ended.append(place.name)
        if step.kind == "goal":
            self.report.sub_plans.append(place.name)
        if step.tool:
            self._call(self._catalog[step.tool], "call", place)
        perhaps = replace(place, certain=False) if step.fallback or step.undo or step.task else place
        if step.fallback:
            self._call(self._catalog[step.fallback.tool], "fallback", perhaps)
        if step.undo:
            self._call(self._catalog[step.undo.tool], "undo", replace(perhaps, risk=None, approval=False))
        for spec in self._tools_of(step) if step.task else ():
            self._call(spec, "agent", perhaps)

    def _tools_of(self, task: Step) -> list[ToolSpec]:
        if task.tools is not None or task.specialist is None or task.specialist == DEFAULT_POOL:
            return [self._catalog[name] for name in task.tools or ()]
        specialist = self._settings.specialist(task.specialist)
        if specialist.agent:
            return [self._catalog[name] for name in specialist.tools or ()]
        usable = self._policy.usable(self._catalog, self._principal).values()
        return [spec for spec in usable if belongs_to(spec, task.specialist, self._settings)]

    def _call(self, spec: ToolSpec, use: Use, place: _Place) -> None:
        def call(reason: str = "", sure: bool = True) -> PlannedCall:
            return PlannedCall(
                step=place.name,
                tool=spec.name,
                use=use,
                effect=spec.effect,
                risk=higher(spec.risk, place.risk),
                per_item=place.per_item,
                certain=place.certain and sure,
                reason=reason,
            )

        self.report.missing_permissions += missing_permissions(spec, self._principal)
        ruling = self._policy.foresee(spec, self._principal, place.risk)
        if ruling and ruling.action == "deny":
            self.report.denials.append(call(ruling.reason))
            return
        writes = spec.effect != "read"
        if writes:
            self.report.writes.append(call())
        if ruling and ruling.action == "approve":
            self.report.approvals.append(call(ruling.reason))
        elif place.approval is True:
            self.report.approvals.append(call("the plan asks for approval"))
        elif place.approval:
            self.report.approvals.append(call(f"the plan asks for approval when {place.approval}", sure=False))
        elif ruling is None:
            self.report.approvals.append(call("policy decides when it sees the call", sure=False))
        elif writes and use == "agent" and any(s.untrusted for s in self._catalog.values()):
            self.report.approvals.append(call("if untrusted content shapes it, since a model plans it", sure=False))

    def find_unused(self, graph: Graph, outer: _Place, used: set[str], *, has_output: bool) -> set[str]:
        """Records the reads whose results go nowhere, and returns the outer steps whose results this scope uses."""
        used.update(graph.output_reads if has_output else graph.sinks)
        for vertex in graph.vertices.values():
            step = vertex.step
            used.update(vertex.reads, step.depends_on if step.kind in ("task", "goal") else ())
            if vertex.body:
                used |= self.find_unused(vertex.body, outer.of(step), set(), has_output=step.output is not None)
        for name, vertex in graph.vertices.items():
            step = vertex.step
            checked = step.ensures is not None or step.until is not None
            if step.tool and self._catalog[step.tool].effect == "read" and name not in used and not checked:
                self.report.unused_reads.append(outer.of(step).name)
        return used - graph.vertices.keys()
