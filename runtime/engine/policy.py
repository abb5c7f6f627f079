"""Whether a call may be made. The plan is evidence here, never authority: it can only make a ruling stricter."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from planray.contracts.settings.core import Rule, Settings
from planray.contracts.tools import Catalog, Principal, ToolSpec
from planray.contracts.units import Risk, higher
from planray.runtime.language.expressions import ExpressionError, MappingLookup, holds

Action = Literal["allow", "approve", "deny"]
_STRICTNESS = {"allow": 0, "approve": 1, "deny": 2}


@dataclass(frozen=True)
class Ruling:
    action: Action
    rule: str
    reason: str = ""
    expires: float | None = None


@dataclass(frozen=True)
class Circumstances:
    """What is known of a call only when it is about to be made."""

    args: dict[str, Any]
    untrusted: Sequence[str] = ()
    by_model: bool = False
    gated: bool = False
    repeat: bool = False


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def belongs_to(spec: ToolSpec, specialist: str, settings: Settings) -> bool:
    """Whether the tool runs in the specialist's pool, or is among its `tools`."""
    return spec.specialist == specialist or matches(spec.name, settings.specialist(specialist).tools or ())


def missing_permissions(spec: ToolSpec, principal: Principal) -> list[str]:
    return [permission for permission in spec.permissions if not matches(permission, principal.permissions)]


def permitted(spec: ToolSpec, principal: Principal) -> bool:
    return not missing_permissions(spec, principal)


class Policy:
    def __init__(self, settings: Settings) -> None:
        self._rules = [(rule.name or f"policy[{index}]", rule) for index, rule in enumerate(settings.policy)]
        self._expires = settings.approval_expires

    def usable(self, catalog: Catalog, principal: Principal) -> dict[str, ToolSpec]:
        """The tools that a planner or an agent is shown."""
        rulings = {name: self.foresee(spec, principal) for name, spec in catalog.items() if not spec.hidden}
        return {name: catalog[name] for name, ruling in rulings.items() if not ruling or ruling.action != "deny"}

    def foresee(self, spec: ToolSpec, principal: Principal, risk: Risk | None = None) -> Ruling | None:
        """The operator's ruling on every call to this tool, or None if it depends on the call."""
        for level in _levels(spec, risk) if permitted(spec, principal) else ():
            first = next((rule for _, rule in self._rules if _covers(rule, spec, principal, level)), None)
            if first and (first.when is not None or first.untrusted is not None):
                return None
        return self.decide(spec, principal, risk, Circumstances({}))

    def decide(self, spec: ToolSpec, principal: Principal, risk: Risk | None, call: Circumstances) -> Ruling:
        if missing := missing_permissions(spec, principal):
            return Ruling("deny", "permissions", f"{principal.name} lacks the permission {', '.join(missing)}")
        # Ruling at the tool's own risk too keeps a plan from slipping past a rule by raising it.
        rulings = [self._at_risk(spec, principal, level, call) for level in _levels(spec, risk)]
        ruling = max(rulings, key=lambda ruling: _STRICTNESS[ruling.action])
        if ruling.action != "allow":
            return ruling
        if call.gated:
            return self._ask("plan", "the plan asks for approval")
        if call.repeat and call.by_model and spec.effect != "read":
            return self._ask("repeat", "a model asks for this write even if it was already made")
        return ruling

    def _at_risk(self, spec: ToolSpec, principal: Principal, risk: Risk, call: Circumstances) -> Ruling:
        steered = bool(call.untrusted) and call.by_model and spec.effect != "read"
        ruling = self._ask("risk", "its risk is high") if risk == "high" else Ruling("allow", "default")
        for name, rule in self._rules:
            if not _covers(rule, spec, principal, risk) or rule.untrusted not in (None, bool(call.untrusted)):
                continue
            try:
                if rule.when is not None and not holds(rule.when, _names(spec, principal, risk, call)):
                    continue
            except ExpressionError as error:
                return Ruling("deny", name, f"the condition of {name} cannot be evaluated: {error}")
            reason = f"{name} matches" + (f": {rule.when}" if rule.when else "")
            ruling = Ruling(rule.action, name, reason, self._expires if rule.expires is None else rule.expires)
            steered = steered and not rule.untrusted
            break
        if steered and ruling.action == "allow":
            return self._ask("untrusted", f"a model planned it, and content from {', '.join(call.untrusted)} shaped it")
        return ruling

    def _ask(self, rule: str, reason: str) -> Ruling:
        return Ruling("approve", rule, reason, self._expires)


def _levels(spec: ToolSpec, risk: Risk | None) -> list[Risk]:
    raised = higher(spec.risk, risk)
    return [spec.risk] if raised == spec.risk else [spec.risk, raised]


def _covers(rule: Rule, spec: ToolSpec, principal: Principal, risk: Risk) -> bool:
    return (
        (rule.tool is None or matches(spec.name, rule.tool))
        and (rule.risk is None or risk in rule.risk)
        and (rule.effect is None or spec.effect in rule.effect)
        and (rule.principal is None or matches(principal.name, rule.principal))
        and (rule.tenant is None or matches(principal.tenant, rule.tenant))
    )


def _names(spec: ToolSpec, principal: Principal, risk: Risk, call: Circumstances) -> MappingLookup:
    return MappingLookup(
        {
            "args": call.args,
            "tool": spec.name,
            "risk": risk,
            "effect": spec.effect,
            "principal": principal.name,
            "tenant": principal.tenant,
            "untrusted": list(call.untrusted),
        }
    )
