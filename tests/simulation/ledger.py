"""What really happened in the simulated world. Only executors write here, and the core never reads it."""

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
    running: bool = True
    landing: bool = False
    """Its effect is on the way."""
    landed: bool = False

    def __post_init__(self):
        self.token = token(self.tool, self.args)
        self.writes = CATALOG[self.tool].effect != "read"


class Ledger:
    def __init__(self):
        self.writes = defaultdict(list)
        """Each run's writes. A fork's begin with those that its parent had begun."""
        self.by_key = defaultdict(list)
        self.spent = defaultdict(Counter)

    def begin(self, deed):
        self.spent[deed.run]["undos" if deed.tool in UNDOS else "tool_calls"] += 1
        if deed.writes:
            self.writes[deed.run].append(deed)
            self.by_key[deed.key].append(deed)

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
