"""Makes the spans that a tool starts children of its attempt, whose own span is written later, from the journal."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from planray.contracts.protocol import Attempt
from planray.observability.ids import attempt_span
from planray.observability.sdk import inside, load_exporter, resource


class ToolSpans:
    """Runs tools with their attempt as the current span, and exports the spans that they start."""

    def __init__(self, exporter: str) -> None:
        self._provider = TracerProvider(resource=resource(), shutdown_on_exit=False)
        # A program that has set up its own provider keeps it.
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider) and (found := load_exporter(exporter)):
            self._provider.add_span_processor(BatchSpanProcessor(found))
            trace.set_tracer_provider(self._provider)

    def within(self, attempt: Attempt, function: Callable[[], Any]) -> Any:
        """Call `function`. If it gives a coroutine, that runs within the attempt too."""
        span = attempt_span(attempt.uid, attempt.step, attempt.kind, attempt.number)
        parent = inside(self._provider, attempt.uid, span)
        token = context.attach(parent)
        try:
            value = function()
        finally:
            context.detach(token)
        return _await_within(parent, value) if inspect.iscoroutine(value) else value

    def flush(self) -> None:
        if isinstance(provider := trace.get_tracer_provider(), TracerProvider):
            provider.force_flush()


async def _await_within(parent: context.Context, work: Awaitable[Any]) -> Any:
    token = context.attach(parent)
    try:
        return await work
    finally:
        context.detach(token)
