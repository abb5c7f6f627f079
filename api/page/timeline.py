"""When each call ran, in a bounded number of rows, and the chain of calls that the run's length came from."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any

from planray.page.history import AttemptRecord, Gap, History, activity, is_replaced, label, phase
from planray.runtime.state.lookup import needs
from planray.runtime.state.node import Node

MAX_ROWS = 40
_SINGLED_OUT = 10
_MAX_BARS = 30
_SLICES = 120
_DIGITS = re.compile(r"\d+")

Span = tuple[float, float]

_STATUSES = {
    "aborted": "cancelled",
    "asked": "waiting",
    "interrupted": "interrupted",
    "lost": "interrupted",
    "not_applied": "skipped",
}
"""Of the outcomes that are neither a success nor the call's own failure."""


def attempt_status(attempt: AttemptRecord) -> str:
    end = attempt.end
    return "running" if end is None else _STATUSES.get(end.outcome) or ("failed" if end.error else "succeeded")


def delays(attempt: AttemptRecord, before: AttemptRecord | None) -> Iterator[tuple[str, float, float]]:
    """The stretches in which an attempt was queued, each with its cause. `before` is the step's previous attempt."""
    since, started, failed = attempt.start.queued, attempt.start.started, before and before.end
    if failed and (due := min(max(failed.retry_at or 0, failed.pause_until or 0), started)) > failed.at:
        yield "throttled" if failed.pause_until else "backoff", failed.at, due
        since = max(since, due)
    if started > since:
        yield attempt.start.held_by or "queued", since, started


class _Clock:
    """The run's working time. Idle time is left out, or an hour's wait would shrink every call to a sliver."""

    def __init__(self, history: History, now: float) -> None:
        self._start = history.state.created.at
        self.gaps = [gap for gap in (_idle_part(history, gap) for gap in history.gaps) if gap.end > gap.start]
        self._skipped = [0, *accumulate(gap.end - gap.start for gap in self.gaps)]
        self.length = max(self._worked(now), 0.001)

    def _worked(self, moment: float) -> float:
        if not self.gaps:
            return moment - self._start
        begun = bisect_right(self.gaps, moment, key=lambda gap: gap.start)
        resumed = max(moment, self.gaps[begun - 1].end) if begun else moment
        return resumed - self._start - self._skipped[begun]

    def share(self, moment: float) -> float:
        """How far along the run this is, from 0 to 1."""
        return round(min(max(self._worked(moment) / self.length, 0), 1), 5)

    def bar(self, kind: str, start: float, end: float) -> dict[str, Any]:
        return {"kind": kind, "from": self.share(start), "to": self.share(max(start, end)), "took": max(end - start, 0)}


def _idle_part(history: History, gap: Gap) -> Gap:
    """Executors outlive the Orchestrator. So the part of a restart in which a call went on to its end was work."""
    if gap.cause != "restart":
        return gap
    ends = (
        attempt.end.ended
        for attempts in history.attempts.values()
        for attempt in attempts
        if attempt.start.started < gap.end and attempt.end and attempt_status(attempt) != "interrupted"
    )
    return gap._replace(start=max(gap.start, max(ends, default=0)))


class Timeline:
    """The times of a history's calls, up to `now`."""

    def __init__(self, history: History, now: float) -> None:
        self._history, self._now = history, now
        self._clock = _Clock(history, now)
        self._spans = {node: span for node in history.state.nodes.values() if (span := history.span(node, now))}
        self.critical = {node: place for place, node in enumerate(self._critical_path(history.state.root))}

    def _critical_path(self, parent: Node) -> Iterator[Node]:
        """As measured: start at the child that ended last, and step back to what each last waited for."""
        spans = {node: self._spans[node] for node in self._history.children.get(parent, ()) if node in self._spans}

        def end(node: Node) -> float:
            return spans[node][1]

        ordered = sorted(spans, key=end)
        plans = [node for node in ordered if node.role == "plan"]
        path: dict[Node, None] = {}
        node = ordered[-1] if ordered else None
        while node:
            path[node] = None
            # Besides its dependencies, a step waits for the planner call that made it. A loop's item waits for nothing.
            # Any other node is taken to wait for whatever ended just before it began.
            before = plans if node.role == "step" else [] if node.role == "item" else ordered
            latest = bisect_right(before, spans[node][0], key=end)
            causes = [*needs(node), *before[max(latest - 2, 0) : latest]]
            node = max((cause for cause in causes if cause in spans and cause not in path), key=end, default=None)
        for node in reversed(path):
            yield node
            if node in self._history.children:
                yield from self._critical_path(node)

    def data(self) -> dict[str, Any]:
        history, clock = self._history, self._clock
        calls = [node for node in self._spans if node.call or (node.key and node.key in history.waits)]
        rows = [
            self._row(nodes[0]) if len(nodes) == 1 else self._summary_row(name, nodes)
            for name, nodes in self._calls_by_row(calls)
        ]
        rows.sort(key=lambda row: row["span"][0])
        left_out: defaultdict[str, float] = defaultdict(float)
        for gap in clock.gaps:
            left_out[gap.cause] += gap.end - gap.start
        start = history.state.created.at
        return {"start": start, "took": self._now - start, "length": clock.length, "left_out": left_out, "rows": rows}

    def _calls_by_row(self, calls: list[Node]) -> list[tuple[str, list[Node]]]:
        """The calls of each row. When there are too many, failures and the longest critical ones keep their own."""
        if len(calls) <= MAX_ROWS:
            return [("", [node]) for node in calls]
        spans = self._spans
        troubled = [node for node in calls if self._history.status(node) in ("in_doubt", "failed")]
        slow = sorted((node for node in calls if node in self.critical), key=lambda n: spans[n][0] - spans[n][1])
        alone = dict.fromkeys([*troubled[:_SINGLED_OUT], *slow[:_SINGLED_OUT]])
        namings: list[Callable[[Node], str]] = [
            lambda node: _DIGITS.sub("*", label(node)),
            activity,
            lambda _: "others",
        ]
        for naming in namings:
            crowds: defaultdict[str, list[Node]] = defaultdict(list)
            for node in calls:
                if node not in alone:
                    crowds[naming(node)].append(node)
            if len(alone) + len(crowds) <= MAX_ROWS:
                break
        return [*(("", [node]) for node in alone), *crowds.items()]

    def _row(self, node: Node) -> dict[str, Any]:
        history, span, bars = self._history, self._spans[node], []
        attempts = history.attempts.get(node.key, [])
        for attempt, before in list(zip(attempts, [None, *attempts], strict=False))[-_MAX_BARS:]:
            kind = "failed" if node.key in history.faults else attempt_status(attempt)
            if kind == "succeeded" and history.status(node) in ("undone", "not_undone"):
                kind = history.status(node)
            bars += [*delays(attempt, before), (kind, attempt.start.started, self._end(attempt))]
        for wait in history.waits.get(node.key, [])[-_MAX_BARS:]:
            kind = "waiting" if wait.for_people else wait.opened.wait.kind
            bars.append((kind, wait.opened.at, wait.closed.at if wait.closed else self._now))
        status = history.status(node)
        return {
            "key": node.key,
            "label": label(node)[:200] + " (replaced)" * is_replaced(node),
            "status": status,
            "phase": phase(node),
            "critical": node in self.critical,
            "span": span,
            "bars": [self._clock.bar(*bar) for bar in bars or [(status, *span)]],
        }

    def _end(self, attempt: AttemptRecord) -> float:
        return attempt.end.ended if attempt.end else self._now

    def _summary_row(self, name: str, nodes: list[Node]) -> dict[str, Any]:
        """One row for many calls."""
        attempts = [attempt for node in nodes for attempt in self._history.attempts.get(node.key, ())]
        span = min(self._spans[node][0] for node in nodes), max(self._spans[node][1] for node in nodes)
        return {
            "key": None,
            "label": name[:200],
            "inside": self._history.tally(nodes),
            "critical": False,
            "span": span,
            "bars": [],
            "load": self._load(attempts),
        }

    def _load(self, attempts: list[AttemptRecord]) -> list[int]:
        """For each slice of the run, the most attempts that were under way at one moment in it."""
        # At one moment an end sorts before a start, because the attempt that starts took the slot that was freed.
        moves = sorted([(each.start.started, 1) for each in attempts] + [(self._end(each), -1) for each in attempts])
        under_way = [0, *accumulate(move for _, move in moves)]
        firsts = [bisect_left(moves, n / _SLICES, key=lambda move: self._clock.share(move[0])) for n in range(_SLICES)]
        return [max(under_way[first : after + 1]) for first, after in pairwise([*firsts, len(moves)])]
