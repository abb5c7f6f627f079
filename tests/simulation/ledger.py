"""What really happened in the simulated world. Only the tools write here, and the core never reads it."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from simulation.tools import CATALOG, UNDOS, token


@dataclass(eq=False)
class Deed:
    """One execution of a tool's function."""

    run: str
    step: str
    key: str
    tool: str
    args: dict
    executor: object
    ticket: int
    running: bool = True
    landing: bool = False
    """Its effect is on the way."""
    lands_at: float = 0
    landed: bool = False

    def __post_init__(self):
        self.token = token(self.tool, self.args)
        self.writes = CATALOG[self.tool].effect != "read"

    def stop(self, now):
        """The function is over. What it had sent may still land, for as long as the tool's `settle`."""
        if self.running:
            self.running = False
            self.landing &= self.lands_at <= now + CATALOG[self.tool].settle


class Ledger:
    def __init__(self):
        self.writes = defaultdict(list)
        """Each run's writes. A fork's begin with those that its parent had begun."""
        self.by_key = defaultdict(list)
        self.spent = defaultdict(Counter)
        self.voided = set()
        """The operation keys that their service refuses."""
        self._by_executor = defaultdict(list)

    def begin(self, deed):
        self.spent[deed.run]["undos" if deed.tool in UNDOS else "tool_calls"] += 1
        self._by_executor[deed.executor].append(deed)
        if deed.writes:
            self.writes[deed.run].append(deed)
            self.by_key[deed.key].append(deed)

    def running_in(self, executor):
        return [deed for deed in self._by_executor[executor] if deed.running]

    def void(self, key):
        self.voided.add(key)
        for deed in self.by_key[key]:
            deed.landing = False

    def landed(self, key):
        return next((deed for deed in self.by_key[key] if deed.landed), None)

    def is_open(self, key):
        """Whether what became of the operation may yet change."""
        return any(deed.running or deed.landing for deed in self.by_key[key])

    def made(self, run, token):
        """How often a write took effect. An idempotent tool's service does so once for each key."""
        return _effects([deed for deed in self.writes[run] if deed.token == token])

    def undone(self, run, token):
        undos = [deed for deed in self.writes[run] if deed.tool in UNDOS]
        return _effects([deed for deed in undos if deed.args["result"]["token"] == token])


def _effects(deeds):
    return len({deed.key if CATALOG[deed.tool].effect == "idempotent" else deed for deed in deeds if deed.landed})
