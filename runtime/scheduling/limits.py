"""The limits on each tool, model and tenant: calls at once, a rate, and pauses that a service asked for."""

import math
from dataclasses import dataclass, field

from planray.contracts.events import Limit
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.runtime.scheduling.pace import Pace


@dataclass(slots=True, eq=False)
class Limiter:
    """Says how many calls to one tool or model, or of one tenant, may begin, across all runs."""

    allowed: float = math.inf
    """Calls at once: the whole limit, or this server's share of it."""
    pace: Pace | None = None
    paused_until: float = -math.inf
    paused_scopes: dict[str, float] = field(default_factory=dict)
    """By scope, such as a host, the end of each pause that holds back only some of the calls."""
    running: int = 0

    @property
    def ready_at(self) -> float:
        """When the pause and the rate next allow a call."""
        return max(self.paused_until, self.pace.ready_at) if self.pace else self.paused_until

    def room(self, now: float) -> float:
        """How many calls may begin at this moment."""
        if now < self.paused_until or (self.pace and now < self.pace.ready_at):
            return 0
        return max(0, min(self.allowed - self.running, 1 if self.pace else math.inf))

    def obstacle(self, now: float) -> Limit | None:
        """What keeps a call from beginning at this moment."""
        if self.room(now):
            return None
        return "throttled" if now < self.paused_until else "rate" if self.running < self.allowed else "concurrency"

    def pause_until(self, moment: float, scope: str, now: float) -> None:
        if scope:
            self.paused_scopes = {other: end for other, end in self.paused_scopes.items() if end > now}
            self.paused_scopes[scope] = max(self.paused_scopes.get(scope, moment), moment)
        else:
            self.paused_until = max(self.paused_until, moment)


def tool_limiters(settings: Settings, catalog: Catalog) -> dict[str, Limiter]:
    """A limiter for each tool and each configured model, by name."""
    return {
        name: Limiter(limits.concurrency or math.inf, Pace(limits.rate) if limits.rate else None)
        for source in (settings.model, catalog)
        for name, limits in source.items()
    }


def tenant_limiters(settings: Settings) -> dict[str, Limiter]:
    """A limiter for each tenant that has a limit."""
    return {name: Limiter(tenant.concurrency) for name, tenant in settings.tenants.items() if tenant.concurrency}
