"""A model, not a measurement: many servers that queue for one database, with the costs that were measured on a few.

Each server has one core and never lacks work. It decides for a while, and then waits for its commit, which takes a core
of the database and then a flush and a round trip. What servers ask while idle takes the database's cores too. The model
has no locks inside the database, no vacuum and no limit on the disk.
"""

import heapq
import math
from itertools import count
from random import Random
from typing import NamedTuple

from planray.actors.orchestrator import SLICE

COMMIT_LATENCY = 0.002
"""Assumed, for a flush to a synchronous standby."""
MOST_BUSY = 0.6
"""The share of its time for which the database is planned to be busy."""
SECONDS = 200 * SLICE
"""Long enough that the commits which are still queued at the end add little."""


class Costs(NamedTuple):
    """Seconds of CPU."""

    server: float
    """For a step."""
    database: float
    """For a step."""
    idle: float
    """The database's, for each second of each server."""


class Outcome(NamedTuple):
    steps: float
    """In a second."""
    busy: float


def simulate(costs: Costs, servers: int, cores: int) -> Outcome:
    random, steps, busy = Random(0), 0.0, 0.0
    free_at = [0.0] * cores
    # When each server next commits, and for how long it has decided by then.
    commits = sorted((decided, decided) for decided in (random.uniform(0, SLICE) for _ in range(servers)))
    while commits[0][0] < SECONDS:
        at, decided = commits[0]
        work = decided / costs.server * costs.database + (decided + COMMIT_LATENCY) * costs.idle
        done = max(at, free_at[0]) + work
        heapq.heapreplace(free_at, done)
        steps, busy = steps + decided / costs.server, busy + work
        decided = SLICE * random.uniform(0.5, 1.5)
        heapq.heapreplace(commits, (done + COMMIT_LATENCY + decided, decided))
    return Outcome(steps / SECONDS, min(1, busy / SECONDS / cores))


def cores_for(costs: Costs, servers: int) -> int:
    return next(cores for cores in count(1) if simulate(costs, servers, cores).busy <= MOST_BUSY)


def servers_for(costs: Costs, steps: float) -> int:
    """The fewest that make so many steps in a second."""
    servers = math.ceil(steps * costs.server)
    while (made := simulate(costs, servers, cores_for(costs, servers)).steps) < steps:
        servers = math.ceil(servers * steps / made)
    return servers
