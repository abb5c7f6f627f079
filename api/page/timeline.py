"""When each call ran, in a bounded number of rows, and the chain of calls that the run's length came from."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import accumulate
from typing import Any

from planray.page.history import History, activity, label, phase
from planray.runtime.state.lookup import needs
from planray.runtime.state.node import Node

MAX_ROWS = 40
_SINGLED_OUT = 10
_MAX_BARS = 30
_SLICES = 120

Span = tuple[float, float]


class _Clock:
    """The run's working time. Idle time is left out, or an hour's wait would shrink every call to a sliver."""

    def __init__(self, history: History) -> None:
        self._start, self._idle = history.state.created.at, history.idle
        self._skipped = [0, *accumulate(end - start for start, end in self._idle)]
        self.length = max(self._worked(history.now), 0.001)
        self.idle = self._skipped[-1]

    def _worked(self, moment: float) -> float:
        begun = bisect_right(self._idle, moment, key=lambda stretch: stretch[0])
        resumed = max(moment, self._idle[begun - 1][1]) if begun else moment
        return resumed - self._start - self._skipped[begun]

    def share(self, moment: float) -> float:
        """How far along the run this is, from 0 to 1."""
        return round(min(max(self._worked(moment) / self.length, 0), 1), 5)

    def bar(self, kind: str, start: float, end: float) -> dict[str, Any]:
        return {"kind": kind, "from": self.share(start), "to": self.share(end), "took": max(end - start, 0)}


def critical_path(history: History, parent: Node) -> Iterator[Node]:
    """The measured critical path: start at the child that ended last, and step back to what each last waited for."""
    spans = {node: span for node in history.children.get(parent, ()) if (span := history.span(node))}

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
        yield from critical_path(history, node)


def timeline(history: History, critical: Collection[Node]) -> dict[str, Any]:
    state = history.state
    busy = (node for node in state.nodes.values() if node.call or (node.key and node.key in history.waits))
    spans = {node: span for node in busy if (span := history.span(node))}
    clock = _Clock(history)
    rows = [
        _row(history, clock, nodes[0], spans[nodes[0]])
        if len(nodes) == 1
        else _summary_row(history, clock, name, nodes, spans)
        for name, nodes in _calls_by_row(history, spans, critical)
    ]
    keys = {node.key for node in critical}
    for row in rows:
        row["critical"] = row["key"] in keys
    rows.sort(key=lambda row: row["span"][0])
    return {"start": state.created.at, "length": clock.length, "idle": clock.idle, "rows": rows}


def _calls_by_row(
    history: History, spans: dict[Node, Span], critical: Collection[Node]
) -> list[tuple[str, list[Node]]]:
    """The calls of each row. When there are too many, failures and the longest critical ones keep their own."""
    if len(spans) <= MAX_ROWS:
        return [("", [node]) for node in spans]
    troubled = [node for node in spans if history.status(node) in ("failed", "waiting")]
    slow = sorted((node for node in spans if node in critical), key=lambda node: spans[node][0] - spans[node][1])
    alone = dict.fromkeys([*troubled[:_SINGLED_OUT], *slow[:_SINGLED_OUT]])
    namings: list[Callable[[Node], str]] = [lambda node: re.sub(r"\d+", "*", label(node)), activity, lambda _: "others"]
    for naming in namings:
        crowds: defaultdict[str, list[Node]] = defaultdict(list)
        for node in spans:
            if node not in alone:
                crowds[naming(node)].append(node)
        if len(alone) + len(crowds) <= MAX_ROWS:
            break
    return [*(("", [node]) for node in alone), *crowds.items()]


def _row(history: History, clock: _Clock, node: Node, span: Span) -> dict[str, Any]:
    bars = []
    for attempt in history.attempts.get(node.key, [])[-_MAX_BARS:]:
        start, end = attempt.start, attempt.end
        fine = end and not end.error and node.key not in history.faults
        kind = "running" if end is None else "succeeded" if fine else "failed"
        bars += [("queued", start.queued, start.started), (kind, start.started, end.ended if end else history.now)]
    for wait in history.waits.get(node.key, [])[-_MAX_BARS:]:
        bars.append(("waiting", wait.opened.at, wait.closed.at if wait.closed else history.now))
    status = history.status(node)
    return {
        "key": node.key,
        "label": label(node)[:200],
        "status": status,
        "phase": phase(node),
        "span": span,
        "bars": [clock.bar(*bar) for bar in bars or [(status, *span)]],
    }


def _summary_row(
    history: History, clock: _Clock, name: str, nodes: list[Node], spans: dict[Node, Span]
) -> dict[str, Any]:
    """One row for many calls: how many of their attempts were under way in each slice of the run."""

    def slice_at(moment: float) -> int:
        return min(int(clock.share(moment) * _SLICES), _SLICES - 1)

    changes = [0] * (_SLICES + 1)
    for attempt in (attempt for node in nodes for attempt in history.attempts.get(node.key, ())):
        changes[slice_at(attempt.start.started)] += 1
        changes[slice_at(attempt.end.ended if attempt.end else history.now) + 1] -= 1
    span = min(spans[node][0] for node in nodes), max(spans[node][1] for node in nodes)
    return {
        "key": None,
        "label": name[:200],
        "inside": history.tally(nodes),
        "span": span,
        "bars": [clock.bar("queued", *span)],
        "load": list(accumulate(changes))[:_SLICES],
    }
