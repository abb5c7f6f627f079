"""The metrics that say how things stand. Those about runs come from the journal, so a restart does not change them."""

from collections.abc import Mapping, Sequence
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from planray.contracts.fleet import BudgetUse, ServerSummary
from planray.contracts.protocol import Role
from planray.contracts.results import RunCounts, RunStatus, WaitKind
from planray.observability.instruments import Counter, gauge
from planray.observability.open_spans import RunTracker

_POOLS = {
    "executors": ("executors", "Executors that can be given work."),
    "unplaced": ("executors_starting", "Executors that are starting, or wait for a node with room."),
    "draining": ("executors_draining", "Executors that finish their attempts before they stop."),
    "slots": ("executor_slots", "Attempts that the pool can run at once."),
    "running": ("attempts_running", "Attempts that hold a slot."),
    "queued": ("attempts_queued", "Attempts that wait for a slot, a limit or a backoff."),
}
_BUDGETS = {
    "cost": ("tenant_budget_dollars", "A tenant's budget for each period."),
    "spent": ("tenant_spent_dollars", "What it has spent or reserved in this period."),
    "waiting": ("tenant_waiting_runs", "Its runs that wait for that budget."),
}


def of_runs(
    statuses: Mapping[str, int], trackers: Sequence[RunTracker], resting: RunCounts, now: float
) -> list[Metric]:
    """`resting` counts the waiting and paused runs, which have no tracker."""
    unfinished = [tracker for tracker in trackers if not tracker.ended]
    progress = {
        "pending": sum(len(tracker.pending) for tracker in unfinished),
        "started": sum(len(tracker.steps) for tracker in unfinished),
        "finished": sum(tracker.finished for tracker in unfinished),
    }
    progress = {state: count + resting.steps.get(state, 0) for state, count in progress.items()}
    ages: dict[str, list[float]] = {kind: [] for kind in get_args(WaitKind)}
    for tracker in trackers:
        for opened in tracker.waits.values():
            ages[opened["wait"]["kind"]].append(now - opened["at"])
    waits = {kind: len(seconds) for kind, seconds in ages.items()}
    for kind, (count, first) in resting.waits.items():
        waits[kind] += count
        ages[kind].append(now - first)
    oldest = {kind: max(seconds, default=0) for kind, seconds in ages.items()}
    unknown = sum(len(tracker.unknown) for tracker in trackers)
    return [
        gauge("runs", "Runs in the home.", "status", {**dict.fromkeys(get_args(RunStatus), 0), **statuses}),
        gauge("run_steps", "The steps of unfinished runs.", "state", progress),
        gauge("waits", "Open waits: for a person, a time or a signal.", "kind", waits),
        gauge("oldest_wait_age_seconds", "The age of the oldest open wait.", "kind", oldest),
        GaugeMetricFamily("planray_unknown_outcomes", "Writes that may or may not have taken effect.", unknown),
    ]


def of_servers(
    servers: Sequence[ServerSummary], own: str, takeovers: int, stranded: int, lateness: float
) -> list[Metric]:
    """`own` is this process's name as an owner."""
    statuses = {status: sum(each.status == status for each in servers) for status in ("serving", "stopping", "lost")}
    lease = GaugeMetricFamily("planray_lease_left_seconds", "Until this server's lease runs out.")
    for each in servers:
        if each.name == own and each.lease is not None:
            lease.add_metric([], each.lease)
    taken = Counter("takeovers", "Interrupted runs that this process has gone on with.")
    taken.counts[()] = takeovers
    return [
        gauge("servers", "Servers that share the journal.", "status", statuses),
        lease,
        taken.family(),
        GaugeMetricFamily("planray_stranded_runs", "Runs that no server can take.", stranded),
        GaugeMetricFamily("planray_timer_lateness_seconds", "How overdue the latest unfired timer is.", lateness),
    ]


def of_budgets(budgets: Sequence[BudgetUse], by_tenant: bool) -> list[Metric]:
    """Without `by_tenant` they give no name and no sum of money, and only how many runs wait."""
    if not by_tenant:
        return [gauge(*_BUDGETS["waiting"], "tenant", {"(all)": sum(each.waiting for each in budgets)})]
    return [
        gauge(name, meaning, "tenant", {each.tenant: getattr(each, field) for each in budgets})
        for field, (name, meaning) in _BUDGETS.items()
    ]


def of_actors(pools: Mapping[str, Mapping[str, int]], restarts: Mapping[str, int]) -> list[Metric]:
    replaced = Counter("actor_restarts", "Actors that died or were replaced.", "role")
    replaced.counts.update({(role,): restarts.get(role, 0) for role in get_args(Role)})
    sizes = [
        gauge(name, meaning, "specialist", {pool: figures[field] for pool, figures in pools.items()})
        for field, (name, meaning) in _POOLS.items()
    ]
    return [*sizes, replaced.family()]
