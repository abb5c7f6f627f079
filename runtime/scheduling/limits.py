"""The limits on each tool and model: calls at once, even spacing, and pauses that a service asked for."""

import math
from dataclasses import dataclass

from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.contracts.units import rate_interval


@dataclass(slots=True)
class ToolLimiter:
    concurrency: float = math.inf
    interval: float = 0
    opens: float = -math.inf
    running: int = 0

    def room(self, now: float) -> float:
        """How many calls may begin at this moment."""
        if now < self.opens:
            return 0
        return max(0, min(self.concurrency - self.running, 1 if self.interval else math.inf))

    def close_until(self, moment: float) -> None:
        self.opens = max(self.opens, moment)

    def space(self, now: float) -> None:
        """A call begins now, so the next must wait its interval."""
        if self.interval:
            self.close_until(now + self.interval)


def gates(settings: Settings, catalog: Catalog) -> dict[str, ToolLimiter]:
    """A gate for each tool and each configured model, by name."""
    return {
        name: ToolLimiter(limits.concurrency or math.inf, rate_interval(limits.rate) if limits.rate else 0)
        for source in (settings.model, catalog)
        for name, limits in source.items()
    }
