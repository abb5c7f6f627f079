"""Turns on metrics, traces and logs for a runtime. What is not asked for is not imported, and nothing of it runs."""

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.control.owner import LiveRuns
from planray.observability.otel_env import trace_exporter
from planray.runtime.journal.journal import Journal

if TYPE_CHECKING:
    from planray.control.metrics import Metrics


async def start_telemetry(
    exits: AsyncExitStack, live: LiveRuns, settings: Settings, catalog: Catalog, measured: bool
) -> "Metrics | None":
    """Start what is configured, and return the metrics if `measured`.

    `live` commits its last events as it closes, so close `exits` after it, or they are not reported.
    """
    exporter_name = trace_exporter()
    if not (measured or exporter_name or settings.log):
        return None
    # Telemetry reads every event. It gets its own connection, so that submissions do not queue behind those reads.
    journal = await Journal.open(live.journal.home, live.journal.url)
    exits.push_async_callback(journal.close)

    if exporter_name:
        from planray.observability.sdk import load_exporter
        from planray.observability.tracing import Tracing

        if exporter := load_exporter(exporter_name):
            exits.callback(exporter.shutdown)
            await exits.enter_async_context(Tracing(journal, live.owner, exporter).following())
    if settings.log:
        from planray.observability.journal_tail import JournalTail
        from planray.observability.logs import Logs

        await exits.enter_async_context(JournalTail(journal, live.owner, Logs(settings.log)).following())
    if not measured:
        return None
    from planray.control.metrics import Metrics

    return await exits.enter_async_context(Metrics(journal, live, settings, catalog).gathering())
