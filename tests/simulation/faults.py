"""What goes wrong, and how often. Each seed turns some kinds of fault off, so that the others can reach further."""

RATES = {
    "lost envelope": 0.04,
    "repeated envelope": 0.04,
    "slow envelope": 0.02,
    "crash": 0.006,
    "failed commit": 0.015,
    "failed call": 0.3,
    "slow call": 0.15,
    "bad reply": 0.25,
    "kill": 0.25,
    "outage": 0.06,
    "takeover": 0.06,
    "shutdown": 0.03,
    "meddling": 0.25,
}


class Faults:
    def __init__(self, random, seen):
        self._random, self._seen = random, seen
        self._rates = {kind: rate * random.choice([0, 0.5, 1, 2]) for kind, rate in RATES.items()}
        self.stopped = False

    def strikes(self, kind):
        struck = not self.stopped and self._random.random() < self._rates[kind]
        if struck:
            self._seen[kind] += 1
        return struck

    def latency(self):
        return self._random.random() * (0.5 if self.strikes("slow envelope") else 0.01)
