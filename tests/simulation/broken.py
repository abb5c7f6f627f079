"""The promises by name, and how a check says that one is broken."""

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


class Broken(Exception):
    def __init__(self, promise, run, detail):
        super().__init__(f"{promise}: {run}: {detail}")
        self.promise, self.run = promise, run


def require(holds, promise, run, detail):
    if not holds:
        raise Broken(promise, run, detail)
