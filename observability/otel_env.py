"""Whether the `OTEL_*` variables ask for traces. It imports nothing, so asking costs nothing."""

import os


def trace_exporter() -> str | None:
    """The name of the exporter's entry point, or None if tracing is off."""
    addressed = _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("OTEL_EXPORTER_OTLP_ENDPOINT")
    name = _variable("OTEL_TRACES_EXPORTER") or ("otlp" if addressed else "none")
    if name == "none" or _variable("OTEL_SDK_DISABLED") == "true":
        return None
    if name != "otlp":
        return name
    protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")
    return "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"


def content_wanted() -> bool:
    """Whether spans may hold arguments, results and error messages."""
    wanted = _variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    return wanted in ("true", "span_only", "span_and_event")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
