"""What must be true before a run is stored or resumed. It starts no actor, so bad input is refused at once."""

from collections.abc import Collection, Mapping
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

from planray.arguments import PlanLike
from planray.authoring.built import BuiltPlan, built, python_lines
from planray.contracts.decisions import Answer, Approve, Decision, Deny, Resolve, Signal
from planray.contracts.errors import PlanrayError
from planray.contracts.limits import INLINE_REPEATED_BYTES, INLINE_VALUE_BYTES, MAX_STEPS
from planray.contracts.plan import Plan, Step
from planray.contracts.settings.core import Settings
from planray.contracts.tools import DEFAULT_POOL, Catalog, Principal, ToolSpec
from planray.contracts.usage import Budget
from planray.contracts.values import fingerprint, pack, plain, stow
from planray.runtime import clock
from planray.runtime.language.source import Source, read_file
from planray.runtime.language.undeclared import undeclared_in_steps
from planray.runtime.language.validator import validate
from planray.runtime.state.run_state import RunState, all_steps
from planray.specialists.secrets import DATABASE, Redactor
from planray.specialists.threads import in_thread
from planray.validation_errors import nearest

_PLANS_KEPT = 64
_KEPT_PLAN_BYTES = 2**18
_NAME_A_MODEL = "Name one with --model PROVIDER:NAME, PLANRAY_MODEL, or `planner` under [models] in planray.toml"


@dataclass(frozen=True, slots=True)
class Needs:
    """What, besides tools, a run may call."""

    planner: str | None = None
    """Why it needs a planner, if it does."""
    specialists: frozenset[str] = frozenset()
    """The specialists to which its plan gives a task that has no model of its own."""
    models: frozenset[str] = frozenset()
    """The models that its tasks choose."""


@dataclass(frozen=True, slots=True)
class Admitted:
    """A plan that has passed validation, with what is needed to start a run of it."""

    plan: Plan
    fingerprint: str
    """The same for plans that differ only in layout."""
    needs: Needs
    seconds: float
    """How long validating it took."""
    warnings: tuple[str, ...] = ()


GOAL = Needs(planner="A goal")


class Admission:
    """Checks plans, inputs, models and tools against one runtime's settings. A failed check raises `PlanrayError`."""

    def __init__(
        self, settings: Settings, catalog: Catalog, custom_planner: bool, python_plans: Mapping[str, BuiltPlan]
    ) -> None:
        self._python_plans = python_plans
        self._settings = settings
        self._catalog = catalog
        self._custom_planner = custom_planner
        self._redactor = Redactor(settings)
        self._admitted: dict[tuple[bytes, frozenset[str]], Admitted] = {}
        self._usable_models: set[tuple[str, bool]] = set()
        self.read_catalog()

    def read_catalog(self) -> None:
        """Call this again when the catalog has gained tools."""
        self.signatures = {name: spec.signature() for name, spec in self._catalog.items()}
        self.blobs: dict[str, bytes] = {}
        self.stored_signatures = stow(self.signatures, self.blobs, "the tools", INLINE_REPEATED_BYTES)
        """`signatures` as a run's first event has them. If that is a reference, its value is in `blobs`."""
        self._check_policy()
        for name in self._settings.plans.keys() & self._catalog.keys():
            raise PlanrayError("invalid_config", f"plans.{name}: a tool has this name; give the plan another")

    def plan(self, plan: PlanLike, inputs: Collection[str]) -> Admitted:
        """Read and validate a plan. A program tends to submit one plan many times, so the result is cached."""
        if python := self.in_python(plan):
            with python_lines(python):
                return self.plan(python.data(), inputs)
        if isinstance(plan, str) and "\n" in plan:
            raise PlanrayError("invalid_argument", "a plan given as text is the path of its file; parse this one first")
        if isinstance(plan, str) and plan in self._settings.plans:
            plan = self.named_plan(plan)
        if isinstance(plan, str | Path):
            plan = read_file(Path(plan))
        if isinstance(plan, Source):
            return self.validated(plan, inputs)
        data = plan if isinstance(plan, Plan) else plain(_as_written(plan), "plan")
        key = pack(data), frozenset(inputs)
        if key in self._admitted:
            return self._admitted[key]
        admitted = self.validated(data.data() if isinstance(data, Plan) else data, inputs)
        if len(key[0]) <= _KEPT_PLAN_BYTES:
            if len(self._admitted) == _PLANS_KEPT:
                del self._admitted[next(iter(self._admitted))]
            self._admitted[key] = replace(admitted, seconds=0)
        return admitted

    def in_python(self, plan: object) -> BuiltPlan | None:
        """`plan`, built, if it is a plan in Python or the name of one that was loaded with the settings."""
        if isinstance(plan, str):
            return self._python_plans.get(self._settings.plans.get(plan, plan))
        return built(plan)

    def named_plan(self, name: str) -> Source:
        """The plan that the settings call `name`, as its file is now. An error does not say where the file is."""
        if python := self.in_python(name):
            return Source(python.data(), "")
        try:
            return read_file(Path(self._settings.plans[name]).expanduser())
        except PlanrayError as error:
            if error.code != "unreadable_file":
                raise
            raise PlanrayError(error.code, f"cannot read the file of plans.{name}") from None

    def validated(
        self, source: Any, inputs: Collection[str], catalog: Catalog | None = None, max_steps: int = MAX_STEPS
    ) -> Admitted:
        """Validate a plan's data or parsed source. It reads no file, and uses no cache."""
        began = clock.monotonic()
        specialists = {*self._settings.specialists, DEFAULT_POOL}
        if not (self._custom_planner or self._settings.models.planner or any(map(self._executor, specialists))):
            specialists = set()
        tools = self._catalog if catalog is None else catalog
        models = self._settings.task_models()
        plan = validate(source, tools, inputs=inputs, specialists=specialists, models=models, max_steps=max_steps)
        data = plan.data()
        self.no_secrets(data, "the plan")
        for name in set(inputs) - plan.inputs.keys():
            if (meant := nearest(name, plan.inputs.keys() - set(inputs), 0.75)) and f"inputs.{name}" not in str(data):
                raise PlanrayError("invalid_argument", f"the plan has no input {name} (did you mean {meant}?)")
        seconds = clock.monotonic() - began
        warnings = tuple(map(str, undeclared_in_steps(all_steps(plan.steps), tools)))
        return Admitted(plan, fingerprint(plan.model_dump(exclude_defaults=True)), _needs(plan), seconds, warnings)

    def inputs(self, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
        if inputs is None:
            return {}
        data = plain(inputs, "inputs")
        if not isinstance(data, dict) or not all(isinstance(name, str) for name in data):
            raise PlanrayError("invalid_argument", "inputs must be a mapping from names to values")
        self.no_secrets(data, "an input")
        return data

    def deps(self, deps: Any) -> Any:
        """`deps` as plain data. It travels with every attempt, so it must be small."""
        if deps is None:
            return None
        data = plain(deps, "deps")
        if (size := len(pack(data))) > INLINE_VALUE_BYTES:
            raise PlanrayError(
                "value_too_large",
                f"deps is {size:,} bytes and the limit is {INLINE_VALUE_BYTES:,}; give an id for the tools to look up",
            )
        self.no_secrets(data, "deps")
        return data

    def decision(self, decision: Decision) -> Decision:
        """Refuse one in which a person has put a secret. A signal's sender often cannot help it, so there it is cut."""
        if isinstance(decision, Signal):
            return decision.model_copy(update={"value": self._redactor.value(decision.value)})
        if isinstance(decision, Answer | Approve | Deny | Resolve):
            said = [value for name, value in decision if name in ("args", "reason", "value", "output")]
            self.no_secrets(said, f"this `{decision.type}`")
        return decision

    def no_secrets(self, data: Any, what: str) -> None:
        """Refuse `data` if it contains the value of a configured secret. `what` names it in the error."""
        if not self._redactor.has_secrets or (redacted := pack(self._redactor.value(data))) == pack(data):
            return
        names = ", ".join(
            name for name in (*self._settings.secrets, DATABASE) if f"[secret {name}]".encode() in redacted
        )
        raise PlanrayError(
            "secret_in_input",
            f"{what} holds the value of the secret {names}, and would be stored; let the tool read the variable itself",
        )

    async def models(self, needs: Needs, budget: Budget, principal: Principal) -> None:
        """Refuse unless every model that the run may call is named, has its key and, under a cost budget, a price."""
        roles = self._settings.models
        wanted: set[str | None] = set(needs.models)
        if needs.planner:
            if not self._custom_planner:
                if not (roles.planner or (roles.replanner and needs.planner == _REPLAN)):
                    raise PlanrayError("no_model", f"{needs.planner} needs a model to plan with. {_NAME_A_MODEL}")
                wanted |= {roles.planner, roles.cheap_planner, roles.replanner}
            # The planner may give a task to any specialist.
            wanted |= {self._executor(name) for name in (*self._settings.specialists, DEFAULT_POOL)}
        for specialist in needs.specialists:
            if not self._executor(specialist):
                raise PlanrayError("no_model", f"A task for the specialist {specialist} needs a model. {_NAME_A_MODEL}")
            wanted.add(self._executor(specialist))

        priced = budget.cost is not None or self._settings.tenant(principal.tenant).budget is not None
        # An agent that has its own loop also has its own client, which Planray does not open.
        of_agents = {each.model for each in self._settings.specialists.values() if each.agent}
        of_agents -= {
            *dict(roles).values(),
            *(each.model for each in self._settings.specialists.values() if not each.agent),
        }
        for model in sorted(filter(None, wanted)):
            if (model, priced) not in self._usable_models:
                # This imports the provider's library, which takes seconds.
                check = partial(_check_model, model, self._settings, priced, model in of_agents)
                await in_thread(partial(copy_context().run, check))
                self._usable_models.add((model, priced))

    async def models_to_resume(self, state: RunState, budget: Budget | None) -> None:
        needs = _needs(state.plan) if state.plan else GOAL
        for node in state.nodes.values():
            first = node.children[0] if node.kind == "task" and node.children and not node.finished else None
            if first and first.status == "succeeded":
                name = node.step.specialist or DEFAULT_POOL
                if bool(state.blobs.get(first.output).get("units")) != bool(self._settings.specialist(name).agent):
                    cure = f"give the same one, in `agents` or as `agent` under [specialists.{name}]"
                    message = f"{node.name} was begun by another kind of agent than {name} is now; {cure}"
                    raise PlanrayError("tools_changed", message)
        if state.goal:
            needs = replace(needs, planner=GOAL.planner)
        await self.models(needs, state.account.budget.tightened(budget), state.created.principal)

    def changed_tools(self, state: RunState, accept: bool) -> dict[str, dict[str, str]] | None:
        """The new signatures of the run's tools that have changed; an empty one for a tool that is gone."""
        changed, lines = {}, []
        for name in sorted(state.tools_in_use()):
            old, new = state.tools.get(name), self.signatures.get(name, {})
            if old is None or old == new or (new and old == _undescribed(self._catalog[name]).signature()):
                continue
            changed[name] = new
            parts = [
                "its parameters have changed" if part == "schema" else f"its {part} was {old[part]} and is {new[part]}"
                for part in new
                if part in old and old[part] != new[part]
            ]
            lines.append(f"  {name}: {'; '.join(parts) or ('it is back' if new else 'it is missing')}")
        if changed and not accept:
            listed = "\n".join(lines)
            raise PlanrayError(
                "tools_changed",
                f"the tools of the run {state.id} are not those that it was started with:\n{listed}\n"
                "Give the same tools, or resume with --accept-changes, which voids their approvals",
            )
        return changed or None

    def _executor(self, specialist: str) -> str | None:
        return self._settings.executor_model(specialist)

    def _check_policy(self) -> None:
        """Refuse a policy rule that misspells a tool, since it would silently guard nothing.

        A name that is unlike every loaded tool is allowed, because one configuration may serve several sets of tools.
        """
        for index, rule in enumerate(self._settings.policy):
            for name in rule.tool or ():
                exact = not set(name) & set("*?[")
                if exact and name not in self._catalog and (meant := self._misspelt(name)):
                    raise PlanrayError(
                        "invalid_config", f"policy[{index}].tool: there is no tool {name} (did you mean {meant}?)"
                    )

    def _misspelt(self, name: str) -> str | None:
        visible = {tool.lower(): tool for tool, spec in self._catalog.items() if not spec.hidden}
        return visible.get(nearest(normalize("NFKC", name).lower(), visible, 0.8) or "")


_REPLAN = "`on_failure: replan`"


def _check_model(model: str, settings: Settings, priced: bool, has_client: bool) -> None:
    from planray.specialists.models.calls import check_model

    check_model(model, settings, priced, has_client)


def _needs(plan: Plan) -> Needs:
    planner, specialists, models = None, set(), set()
    for step in all_steps(plan.steps):
        if step.model:
            models.add(step.model)
        elif step.kind == "task":
            specialists.add(step.specialist or DEFAULT_POOL)
        if step.kind == "goal":
            planner = f"The step {step.id}, which has a goal,"
        elif step.on_failure == "replan":
            planner = planner or _REPLAN
    return Needs(planner, frozenset(specialists), frozenset(models))


def _as_written(plan: Any) -> Any:
    """A plan's data with each `Step` among its steps as it was written, without the defaults of its other fields."""
    if isinstance(plan, Mapping) and "steps" in plan:
        return {**plan, "steps": _as_written(plan["steps"])}
    if isinstance(plan, list | tuple):
        return [step.data() if isinstance(step, Step) else step for step in plan]
    return plan


def _undescribed(spec: ToolSpec) -> ToolSpec:
    """The tool as it was before its parameters had descriptions. Release 0.1 read none from a NumPy docstring."""
    properties = {
        name: {key: value for key, value in schema.items() if key != "description"} if type(schema) is dict else schema
        for name, schema in spec.parameters.get("properties", {}).items()
    }
    return spec.model_copy(update={"parameters": spec.parameters | {"properties": properties}})
