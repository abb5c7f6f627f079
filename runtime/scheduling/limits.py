"""The limits on each tool and model: calls at once, even spacing, and pauses that a service asked for."""

import math
from dataclasses import dataclass

from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.contracts.units import rate_interval


@dataclass(slots=True)
class ToolLimiter:
    """Says how many calls to one tool or model may begin, across all runs."""

    concurrency: float = math.inf
    interval: float = 0
    """The least time between the starts of two calls."""
    paused_until: float = -math.inf
    running: int = 0

    def room(self, now: float) -> float:
        """How many calls may begin at this moment."""
        if now < self.paused_until:
            return 0
        return max(0, min(self.concurrency - self.running, 1 if self.interval else math.inf))

    def pause_until(self, moment: float) -> None:
        self.paused_until = max(self.paused_until, moment)

    def note_start(self, now: float) -> None:
        """A call begins now, so the next must wait its interval."""
        if self.interval:
            self.pause_until(now + self.interval)


def tool_limiters(settings: Settings, catalog: Catalog) -> dict[str, ToolLimiter]:
    """A limiter for each tool and each configured model, by name."""
    return {
        name: ToolLimiter(limits.concurrency or math.inf, rate_interval(limits.rate) if limits.rate else 0)
        for source in (settings.model, catalog)
        for name, limits in source.items()
    }
