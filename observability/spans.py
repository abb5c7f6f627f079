"""The spans of a run, each made when the event that ends it is read. Content stays out unless it is asked for."""

from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import Link, SpanContext, SpanKind, StatusCode

from planray.contracts.events import step_name
from planray.contracts.values import preview
from planray.observability.ids import attempt_span, parent_step, span_id, step_span
from planray.observability.open_spans import Fields, RunListener, RunTracker, charged, phase_of
from planray.observability.sdk import inside, resource

_LONGEST_CONTENT = 4000
_VALIDATED = ("plan_rejected", "plan_proposed", "plan_committed")
_PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
"""OpenTelemetry's name for each provider that Pydantic AI calls by another."""


class _PresetIds(IdGenerator):
    """Makes the SDK use the ids that were just set here, instead of random ones."""

    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class Spans(RunListener, SpanProcessor):
    """Builds a span for each run, step, attempt, wait and planning round that ends, and adds it to `ended`."""

    def __init__(self, content: bool) -> None:
        self.ended: list[ReadableSpan] = []
        self._content = content
        self._ids = _PresetIds()
        self._provider = TracerProvider(resource=resource(), id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(self)
        self._tracer = self._provider.get_tracer("planray")

    def on_end(self, span: ReadableSpan) -> None:
        self.ended.append(span)

    def run_ended(self, tracker: RunTracker, end: Fields) -> None:
        root = step_span(tracker.uid, "")
        attributes = {"planray.status": end["status"], "planray.tenant": tracker.tenant}
        attributes["gen_ai.operation.name"] = "invoke_workflow"
        id, parent = (span_id(tracker.uid, "again", tracker.endings), root) if tracker.endings else (root, None)
        self._span(tracker, "run", id, parent, tracker.began, end["at"], attributes, end)

    def on_event(self, tracker: RunTracker, type: str, event: Fields) -> None:
        if type not in _VALIDATED or not event.get("validation"):
            return
        scope, at = event.get("version", event).get("scope", ""), event["at"]
        problems = event.get("rejection", {}).get("problems")
        error = problems and {"code": "invalid_plan", "phase": "planning", "message": "; ".join(problems)}
        id, parent = span_id(tracker.uid, "validate", tracker.seen), self._planning_or_step(tracker, scope)
        self._span(tracker, "validate", id, parent, at - event["validation"], at, {}, {"error": error})

    def planning_ended(self, tracker: RunTracker, start: Fields, end: Fields, outcome: str) -> None:
        scope, trigger = start.get("scope", ""), start.get("trigger")
        attributes = {"planray.step": step_name(scope) or None, "planray.trigger": trigger, "planray.outcome": outcome}
        if outcome == "committed":
            attributes["planray.version"] = end["version"].get("version", 1)
        name, id = "plan" if trigger == "initial" else "replan", self._planning_or_step(tracker, scope)
        ending = end if outcome == "failed" else {}
        self._span(tracker, name, id, step_span(tracker.uid, scope), start["at"], end["at"], attributes, ending)

    def step_ended(self, tracker: RunTracker, start: Fields, end: Fields) -> None:
        step, tool = end["step"], start.get("tool")
        attributes = {"planray.step": step_name(step), "planray.status": end["status"], "planray.tool": tool}
        id, parent = step_span(tracker.uid, step), step_span(tracker.uid, parent_step(step))
        self._span(tracker, f"step {tool}" if tool else "step", id, parent, start["at"], end["at"], attributes, end)

    def attempt_ended(self, tracker: RunTracker, start: Fields, end: Fields) -> None:
        step, kind, number, tool = start["step"], start.get("kind", "call"), start["attempt"], start["tool"]
        if kind in ("call", "reconcile"):
            parent, about = step_span(tracker.uid, step), self._tool_call(tracker, start, end)
            name = f"execute_tool {tool}" if kind == "call" else f"reconcile {tool}"
        else:
            parent, about = self._planning_or_step(tracker, parent_step(step)), self._model_call(start, end)
            name = f"chat {about['gen_ai.request.model']}" if tool else "planner"
        id = attempt_span(tracker.uid, step, kind, number)
        place = {"planray.step": step_name(step), "planray.attempt": number, "planray.specialist": start["pool"]}
        self._span(
            tracker, "queue", span_id(tracker.uid, "queue", id), parent, start["queued"], start["started"], place
        )
        about |= place | {"planray.executor": start["executor"], "planray.outcome": end["outcome"]}
        self._span(tracker, name, id, parent, start["started"], end["ended"], about, end)

    def wait_ended(self, tracker: RunTracker, start: Fields, end: Fields) -> None:
        step, kind = start["step"], start["wait"]["kind"]
        attributes = {"planray.step": step_name(step) or None, "planray.wait": end["wait"]}
        attributes |= {"planray.verdict": end["verdict"], "planray.by": end.get("by")}
        id, parent = span_id(tracker.uid, "wait", end["wait"]), self._planning_or_step(tracker, step)
        self._span(tracker, f"wait {kind}", id, parent, start["at"], end["at"], attributes)

    def _planning_or_step(self, tracker: RunTracker, step: str) -> int:
        planning = tracker.planning.get(step)
        return span_id(tracker.uid, "planning", step, planning["at"]) if planning else step_span(tracker.uid, step)

    def _tool_call(self, tracker: RunTracker, start: Fields, end: Fields) -> Fields:
        args = start.get("args") or tracker.steps.get(start["step"], {}).get("args")
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": start["tool"],
            "gen_ai.tool.call.arguments": self._shown(args),
            "gen_ai.tool.call.result": self._shown(end.get("output")),
            "planray.rule": start.get("rule"),
        }

    def _model_call(self, start: Fields, end: Fields) -> Fields:
        reply: Fields = {"planray.reply": self._shown(end.get("output"))}
        if not start["tool"]:
            return reply
        provider, _, model = start["tool"].partition(":")
        usage, read = charged(start, end), end.get("input_tokens")
        return reply | {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model or provider,
            "gen_ai.usage.input_tokens": read,
            "gen_ai.usage.cache_read.input_tokens": usage.get("cached_tokens") or None,
            "gen_ai.usage.output_tokens": read and usage.get("tokens", read) - read,
            "planray.cost": float(usage.get("cost", 0)),
        }

    def _shown(self, value: Any) -> str | None:
        return preview(value, _LONGEST_CONTENT) if self._content and value is not None else None

    def _span(
        self,
        tracker: RunTracker,
        name: str,
        id: int,
        parent: int | None,
        began: float,
        ended: float,
        attributes: Fields,
        ending: Fields | None = None,
    ) -> None:
        attributes = attributes | {"planray.run": tracker.run}
        if error := ending and ending.get("error"):
            attributes |= {"error.type": error["code"], "planray.phase": phase_of({"error": error})}
        origin = tracker.forked_from if parent is None else None
        self._ids.trace, self._ids.span = int(tracker.uid, 16), id
        span = self._tracer.start_span(
            _encodable(name),
            Context() if parent is None else inside(self._provider, tracker.uid, parent),
            SpanKind.CLIENT if "gen_ai.request.model" in attributes else SpanKind.INTERNAL,
            {key: _encodable(value) for key, value in attributes.items() if value is not None},
            [Link(SpanContext(int(origin, 16), step_span(origin, ""), True))] if origin else (),
            int(began * 1e9),
        )
        if error:
            # A message may quote an argument or a result.
            span.set_status(StatusCode.ERROR, _encodable(error["message" if self._content else "code"]))
        span.end(int(max(began, ended) * 1e9))


def _encodable(value: Any) -> Any:
    """Escapes lone surrogates in text. The exporter cannot encode them, and would drop the whole batch of spans."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
