"""A run's spending. A call is charged its most when it starts, and the difference comes back when it ends."""

from math import inf

from planray.contracts.usage import METERS, Budget, Usage

ONE_TOOL_CALL = Usage(tool_calls=1)
NOTHING = Usage()
NEARLY_SPENT = 0.8


class BudgetAccount:
    """A run's budget, and how much of each meter it has used."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.spent: dict[str, float] = dict.fromkeys((*METERS, "cached_tokens", "time"), 0)
        self.reservations = 0
        """Model calls under way, each of which may give some of its charge back."""

    def charge(self, usage: Usage, sign: int = 1) -> None:
        for meter, amount in usage.__dict__.items():
            if amount:
                self.spent[meter] += sign * amount

    def usage(self) -> Usage:
        cached = {"cached_tokens": self.spent["cached_tokens"]} if self.spent["cached_tokens"] else {}
        return Usage.model_validate({meter: round(self.spent[meter], 10) for meter in METERS} | cached)

    def left(self) -> Budget:
        limits = self.budget.limits()
        return Budget.model_validate({meter: max(limit - self.spent[meter], 0) for meter, limit in limits.items()})

    def shortfall(self, usage: Usage) -> str | None:
        """The meter that `usage` would take past its limit."""
        for meter, amount in usage.__dict__.items():
            limit = getattr(self.budget, meter) if amount else None
            if limit is not None and self.spent[meter] + amount > limit + 1e-12:
                return meter
        return None

    def capped(self, usage: Usage) -> Usage:
        left = self.left().limits()
        return Usage.model_validate({meter: min(amount, left.get(meter, inf)) for meter, amount in usage})

    def nearly_spent(self) -> str | None:
        limits = self.budget.limits()
        return next((meter for meter, limit in limits.items() if self.spent[meter] >= NEARLY_SPENT * limit), None)
