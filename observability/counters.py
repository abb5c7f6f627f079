"""The metrics that count what one runtime did. A label is one of a closed set, or a name that the operator gave."""

from collections.abc import Iterable
from typing import get_args

from prometheus_client.core import Metric

from planray.contracts.plan import Trigger
from planray.contracts.protocol import PLANNER_POOL
from planray.contracts.results import ENDED, Effect, WaitKind
from planray.contracts.settings.core import Settings
from planray.contracts.tools import DEFAULT_POOL, Catalog
from planray.observability.instruments import Counter, Histogram
from planray.observability.open_spans import Fields, RunListener, RunTracker, charged, phase_of

NO_TOOL = "(none)", "(none)"
OTHER = "(other)"
PYTHON_PLANNER = "(python)"
ROLES = ("planner", "replanner", "agent")

_QUICK = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
_SLOW = (0.1, 1, 5, 15, 60, 300, 1800, 3600, 4 * 3600, 24 * 3600)
_COMMITS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2)
_SIZES = (1, 4, 16, 64, 256, 1024, 4096)


class Counters(RunListener):
    """Updates the Prometheus counters and histograms from the events that this runtime commits."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._tools = {name: (name, spec.specialist) for name, spec in catalog.items()}
        self._pools = {DEFAULT_POOL, PLANNER_POOL, *settings.specialists, *(pool for _, pool in self._tools.values())}
        named = [*dict(settings.models).values(), *(pool.model for pool in settings.specialists.values())]
        self._models = {model: model for model in named if model}

        tool, model = ("tool", "specialist"), ("model", "role")
        self._runs_created = Counter("runs_created", "Runs submitted.")
        self._runs = Counter("runs_ended", "Runs that ended, with the phase of their error.", "status", "phase")
        self._run_time = Histogram("run_duration_seconds", "From submission to the end, waits included.", _SLOW)
        self._steps = Counter("steps", "Steps that finished, with the phase of their error.", *tool, "status", "phase")
        self._step_time = Histogram("step_duration_seconds", "From ready to finished, for tool steps.", _QUICK, *tool)
        self._attempts = Counter("attempts", "Calls to tools that ended.", *tool, "outcome")
        self._attempt_time = Histogram("attempt_duration_seconds", "Time in the tool.", _QUICK, *tool)
        self._retries = Counter("retries", "Calls to tools after the first of a step.", *tool)
        self._queue_time = Histogram("queue_wait_seconds", "From dispatch to an attempt's start.", _QUICK, "specialist")
        self._plannings = Counter("plannings", "Rounds of planning that ended.", "outcome")
        self._planning_time = Histogram("planning_duration_seconds", "A round, repairs and review included.", _SLOW)
        self._replans = Counter("replans", "Rounds of planning that began on an existing plan.", "trigger")
        self._rejections = Counter("plans_rejected", "Proposals that failed validation.")
        self._denials = Counter("calls_denied", "Calls that policy refused.", *tool)
        self._wait_time = Histogram("wait_duration_seconds", "Waits for a person that ended.", _SLOW, "kind")
        self._effects = Counter("effects", "Changes of a write's effect, by the new effect.", "effect")
        self._not_undone = Counter("compensations_skipped", "Writes that a compensation left in place.")
        self._model_calls = Counter("model_calls", "Calls to models and planners that ended.", *model, "outcome")
        self._model_time = Histogram("model_call_duration_seconds", "Time in the model.", _QUICK, *model)
        self._tokens = Counter("model_tokens", "Tokens charged to budgets.", *model, "type")
        self._cached = Counter("model_cached_tokens", "Input tokens that a provider read from its cache.", *model)
        self._cost = Counter("model_cost_dollars", "US dollars charged to budgets.", *model)
        self._commit_time = Histogram("journal_commit_duration_seconds", "One commit, with its fsync.", _COMMITS)
        self._commit_size = Histogram("journal_commit_events", "Events in one commit.", _SIZES)
        self._start_at_zero()

    def _start_at_zero(self) -> None:
        for single in (self._runs_created, self._rejections, self._not_undone, self._run_time, self._planning_time):
            single.expect()
        self._runs.expect(["succeeded", "cancelled"], ["none"])
        self._runs.expect(sorted(ENDED - {"succeeded", "cancelled"}), ["planning", "execution"])
        self._plannings.expect(["committed", "unchanged", "failed", "abandoned"])
        self._replans.expect(trigger for trigger in get_args(Trigger) if trigger != "initial")
        self._effects.expect(get_args(Effect))
        self._wait_time.expect(get_args(WaitKind))
        self._model_calls.expect(self._models, ROLES, ["returned"])
        self._tokens.expect(self._models, ROLES, ["input", "output"])
        self._cached.expect(self._models, ROLES)
        self._cost.expect(self._models, ROLES)
        for tool, pool in self._tools.values():
            self._steps.expect([tool], [pool], ["succeeded"], ["none"])
            self._steps.expect([tool], [pool], ["failed"], ["execution"])
            self._retries.expect([tool], [pool])

    def families(self) -> list[Metric]:
        return [metric.family() for metric in vars(self).values() if isinstance(metric, Counter | Histogram)]

    def committed(self, commits: Iterable[tuple[float, int]]) -> None:
        for seconds, events in commits:
            self._commit_time.observe((), seconds)
            self._commit_size.observe((), events)

    def on_event(self, tracker: RunTracker, type: str, event: Fields) -> None:
        if type == "effect_changed":
            self._effects.counts[event["effect"],] += 1
        elif type == "run_created":
            self._runs_created.counts[()] += 1
        elif type == "planning_started" and event["trigger"] != "initial":
            self._replans.counts[event["trigger"],] += 1
        elif type == "plan_rejected":
            self._rejections.counts[()] += 1
        elif type == "call_denied":
            self._denials.counts[self._tool(event)] += 1
        elif type == "undo_skipped":
            self._not_undone.counts[()] += 1

    def step_ended(self, tracker: RunTracker, start: Fields, end: Fields) -> None:
        tool = NO_TOOL
        if start.get("tool"):
            tool = self._tool(start)
            self._step_time.observe(tool, end["at"] - start["at"])
        self._steps.counts[*tool, end["status"], phase_of(end)] += 1

    def attempt_started(self, tracker: RunTracker, start: Fields) -> None:
        pool = start["pool"]
        self._queue_time.observe((pool if pool in self._pools else OTHER,), start["started"] - start["queued"])
        if start["attempt"] > 1 and start.get("kind", "call") == "call":
            self._retries.counts[self._tool(start)] += 1

    def attempt_ended(self, tracker: RunTracker, start: Fields, end: Fields) -> None:
        kind, seconds = start.get("kind", "call"), end["ended"] - start["started"]
        if start.get("cached"):
            self._attempts.counts[*self._tool(start), "cached"] += 1
        elif kind == "call":
            tool = self._tool(start)
            self._attempts.counts[*tool, end["outcome"]] += 1
            self._attempt_time.observe(tool, seconds)
        elif kind != "reconcile":
            self._model_call_ended(tracker, start, end, seconds)

    def _model_call_ended(self, tracker: RunTracker, start: Fields, end: Fields, seconds: float) -> None:
        planning = tracker.planning.get(start["step"].rpartition("/")[0], {})
        planner = "planner" if planning.get("trigger", "initial") == "initial" else "replanner"
        name = self._models.get(start["tool"], OTHER) if start["tool"] else PYTHON_PLANNER
        model = name, "agent" if start["kind"] == "turn" else planner
        self._model_calls.counts[*model, end["outcome"]] += 1
        self._model_time.observe(model, seconds)
        usage, read = charged(start, end), end.get("input_tokens", 0)
        if tokens := usage.get("tokens", 0):
            self._tokens.counts[*model, "input"] += read
            self._tokens.counts[*model, "output" if read else "unreported"] += max(tokens - read, 0)
            self._cached.counts[model] += usage.get("cached_tokens", 0)
            self._cost.counts[model] += usage.get("cost", 0)

    def wait_ended(self, tracker: RunTracker, start: Fields, end: Fields) -> None:
        self._wait_time.observe((start["wait"]["kind"],), end["at"] - start["at"])

    def planning_ended(self, tracker: RunTracker, start: Fields, end: Fields, outcome: str) -> None:
        self._plannings.counts[outcome,] += 1
        if start is not end:
            self._planning_time.observe((), end["at"] - start["at"])

    def run_ended(self, tracker: RunTracker, end: Fields) -> None:
        self._runs.counts[end["status"], phase_of(end)] += 1
        self._run_time.observe((), end["at"] - tracker.began)

    def _tool(self, event: Fields) -> tuple[str, str]:
        return self._tools.get(event["tool"]) or (OTHER, OTHER)
