"""Exports the spans of a runtime's runs, at least once.

The journal notes how far each run has been exported. Whoever takes a run over goes on from there, so the trace has
what a killed process had not yet sent, and the decisions that were taken while nobody owned the run.
"""

import asyncio
import logging

from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from planray.observability.journal_tail import JournalTail
from planray.observability.open_spans import RunTracker
from planray.observability.otel_env import content_wanted
from planray.observability.spans import Spans
from planray.runtime.journal.interface import Batch
from planray.runtime.journal.journal import Journal

_SPANS_IN_A_REQUEST = 512

log = logging.getLogger("planray.observability")


class Tracing(JournalTail):
    """A journal tail that turns events into spans, exports them, and records how far each run is exported."""

    def __init__(self, journal: Journal, writer: str, exporter: SpanExporter) -> None:
        self._spans = Spans(content_wanted())
        super().__init__(journal, writer, self._spans)
        self._exporter = exporter
        self._unsent: dict[str, int] = {}
        """For each run with spans that wait to be sent, how many of its events they cover."""
        self._traced = 0
        self._failing = False

    async def _read_new(self) -> None:
        # A failed export blocks for the exporter's whole timeout. After one, `_send` drops the rest of this round's
        # spans, so that a dead collector delays shutdown only once. Each new round tries again.
        self._failing = False
        await super()._read_new()
        await self._send()

    async def _report(self, tracker: RunTracker, batch: Batch) -> None:
        await super()._report(tracker, batch)
        self._unsent[tracker.run] = tracker.seen
        if len(self._spans.ended) >= _SPANS_IN_A_REQUEST:
            await self._send()

    async def _catch_up(self, tracker: RunTracker, before: int | None = None) -> None:
        self._traced = self._unsent.get(tracker.run) or await self._journal.feed.traced(tracker.run)
        await super()._catch_up(tracker, before)

    async def _replay(self, tracker: RunTracker, batch: Batch) -> None:
        if batch.writer and batch.first >= self._traced:
            await self._report(tracker, batch)
        else:
            await super()._replay(tracker, batch)

    async def _send(self) -> None:
        spans, self._spans.ended = self._spans.ended, []
        runs, self._unsent = self._unsent, {}
        while spans and not self._failing:
            request, spans = spans[:_SPANS_IN_A_REQUEST], spans[_SPANS_IN_A_REQUEST:]
            if await asyncio.to_thread(self._exporter.export, request) is not SpanExportResult.SUCCESS:
                self._failing = True
                log.warning("The collector did not take the spans, so traces will have gaps")
        if runs and not self._failing:
            await self._journal.feed.set_traced(runs)
