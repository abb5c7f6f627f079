"""What goes wrong, and how often. Each seed turns some kinds of fault off, so that the others can reach further."""

RATES = {
    # For each envelope
    "lost envelope": 0.04,
    "repeated envelope": 0.04,
    "slow envelope": 0.02,
    # For each write to the journal. A `write` is any but a commit: a new run, a new owner or a decision.
    "crash": 0.006,
    "failed commit": 0.015,
    "failed release": 0.2,
    "failed write": 0.015,
    "slow commit": 0.01,
    "commit stored but reported as an error": 0.015,
    "write stored but reported as an error": 0.015,
    # For each call
    "failed call": 0.3,
    "slow call": 0.15,
    "bad reply": 0.25,
    # For each of the engine's operations in `stand_ins.py`
    "exception in the core": 0.002,
    # For each executor on another machine
    "clock skew": 0.5,
    # For each beat
    "kill": 0.25,
    "pause": 0.1,
    "false report of death": 0.15,
    "clock jump": 0.06,
    "full disk": 0.03,
    "outage": 0.06,
    "takeover": 0.06,
    "shutdown": 0.03,
    "meddling": 0.25,
}
FLEET_RATES = {
    # For each machine
    "skew between servers": 0.3,
    # For each write to the journal
    "write stored after its error": 0.01,
    # For each beat
    "partition": 0.15,
    "paused machine": 0.1,
    "database restart": 0.03,
}
"""With several servers, in place of `takeover`."""


def usual_rates(servers):
    return {kind: rate for kind, rate in RATES.items() if kind != "takeover"} | FLEET_RATES if servers else RATES


class Injected(Exception):
    """The fault `exception in the core`."""


class Faults:
    def __init__(self, random, seen, usual, rates):
        self._random, self._seen = random, seen
        self._rates = {kind: rate * random.choice([0, 0.5, 1, 2]) for kind, rate in usual.items()}
        self._rates |= rates
        self.stopped = False
        self.disk_is_full = False

    def would_strike(self, kind):
        """For a fault that may turn out to have nothing to act on. The caller counts it."""
        return not self.stopped and self._random.random() < self._rates[kind]

    def strikes(self, kind):
        struck = not self.stopped and self._random.random() < self._rates[kind]
        if struck:
            self._seen[f"fault: {kind}"] += 1
        return struck

    def latency(self):
        return self._random.random() * (0.5 if self.strikes("slow envelope") else 0.01)

    def disk_latency(self, committing):
        return self._random.random() * (3 if committing and self.strikes("slow commit") else 0.01)

    def jump(self):
        return self._random.choice([-1, 1]) * self._random.choice([0.3, 2, 10])

    def skew(self):
        return self.jump() * self._random.choice([1, 300]) if self.strikes("clock skew") else 0
