"""OpenTelemetry's SDK as the `OTEL_*` variables configure it, and contexts for spans that are only written later."""

import logging
from importlib.metadata import entry_points

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.sdk.trace.sampling import Decision

log = logging.getLogger("planray.observability")


def load_exporter(name: str) -> SpanExporter | None:
    """The exporter, or None if it is not installed. That is no error: `OTEL_*` is often set for a whole machine."""
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    package = f"opentelemetry-exporter-{name.replace('_', '-')}"
    log.warning("Traces are off, because the exporter %s is missing: pip install %s", name, package)
    return None


def resource() -> Resource:
    return Resource.create({SERVICE_NAME: "planray"}).merge(OTELResourceDetector().detect())


def inside(provider: TracerProvider, uid: str, span: int) -> Context:
    """A context for the children of a span. The sampler is asked about the run, so a trace is kept or dropped whole."""
    trace_id = int(uid, 16)
    sampled = provider.sampler.should_sample(Context(), trace_id, "run").decision is Decision.RECORD_AND_SAMPLE
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if sampled else trace.TraceFlags.DEFAULT)
    return trace.set_span_in_context(trace.NonRecordingSpan(trace.SpanContext(trace_id, span, False, flags)), Context())
