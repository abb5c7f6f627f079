"""What a failed seed prints: the broken promise, the last things that happened, and how to see them again."""

import re
import traceback

from planray.contracts.events import Event
from planray.contracts.protocol import Loads
from planray.contracts.values import pack, to_json, unpack
from simulation.broken import Broken

UNTOLD = {"at", "queued", "started", "ended", "uid", "key", "rank", "tenant", "priority", "pool", "blobs", "parameters"}


def account(sim, error, lines=30, messages=False):
    """Without `messages`, only the journal's events, people's decisions, effects and faults are shown."""
    run = getattr(error, "run", None)
    others = set(sim.journal.rows) - {run} if run else set()
    entries = [
        (at, who, what)
        for at, who, what in sim.trace
        if not isinstance(what, Loads)
        and others.isdisjoint(who.split())
        and (messages or isinstance(what, str | Event) or " " in who)
    ]
    cause = str(error) if isinstance(error, Broken) else "".join(traceback.format_exception(error, limit=-4)).strip()
    kind = (" --threads" if sim.conversation else "") + (f" --servers {sim.fleet.size}" if sim.fleet else "")
    kind += " --budgets" if sim.budgets else ""
    return "\n".join(
        [
            f"seed {sim.seed}: {cause}",
            *(f"  {at:8.3f} {who}: {_words(what)}" for at, who, what in (entries[-lines:] if lines else ())),
            f"  again: make simulate ARGS='--start {sim.seed} --seeds 1 --lines 200 --messages{kind}'",
        ]
    )


def _words(what):
    if isinstance(what, str):
        return what
    fields = {name: value for name, value in unpack(pack(what)).items() if name not in UNTOLD and value is not None}
    text = re.sub(r'"|(?<=[0-9a-f]{6})[0-9a-f]{26}\b', "", to_json(fields)[1:-1])
    kind = getattr(what, "type", type(what).__name__)
    return f"{kind} {text[:200]}"
