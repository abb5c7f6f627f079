"""The promises by name, and how a check says that one is broken."""

from collections import Counter

PLAN_FIRST = "Plan first"
COMMIT_THEN_RELEASE = "Commit, then release"
NO_BARRIERS = "No barriers"
ONCE = "Once, or said to be unknown"
NOT_PERMISSION = "A plan is not permission"
LIMITS_HOLD = "Limits hold"
STOP_MEANS_STOP = "Stop means stop"
KEEPS_THE_PAST = "Replanning keeps the past"
LEAST_CONTEXT = "Least context"
SAME_OUTPUT = "Same inputs, same output"
EVERY_RUN_ENDS = "Every run ends or waits for a named thing"
REPLAY = "The journal replays to the live state"
CONTAINED = "A fault stays in its run"
RATES_HOLD = "Rates hold where calls begin"
COST_HOLDS = "A cost budget holds"
TIME_HOLDS = "A time budget holds"
NO_NEEDLESS_DOUBT = "No needless doubt"
MARKED = "Untrusted content is marked"
MEMORY_RETURNED = "An ended run takes no memory"
TIMER = "A timer fires once, and not early"
SIGNAL = "An acknowledged signal is taken once"
CACHE = "A cache hit passes neither policy nor a tenant"
FIRING = "A schedule's firing starts one run, and not early"
SAVED = "The next attempt finds what was saved"
ONE_RETRY = "A run has one retry"

PROMISES = [text for name, text in list(globals().items()) if name.isupper()]

KEEPS_DOUBTS = "A conversation keeps its doubts"
"""Only seeds with `threads` reach it."""
SHARED_LIMITS = "Limits hold across servers"
"""Only seeds with `servers` reach it."""
TENANT_BUDGET = "A tenant's budget holds"
"""Only seeds with `budgets` reach it."""

reached = Counter()
"""How often each has been checked in the current seed."""


class Broken(Exception):
    def __init__(self, promise, run, detail):
        super().__init__(f"{promise}: {run}: {detail}")
        self.promise, self.run = promise, run


def require(holds, promise, run, detail):
    reached[promise] += 1
    if not holds:
        raise Broken(promise, run, detail)
