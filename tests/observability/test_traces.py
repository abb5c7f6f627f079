"""Spans as a collector receives them over OTLP. The model is scripted.

A process has one tracer provider for life, so the tests of tools' own spans use processes of their own.
"""

import json
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import planray
from planray.observability.ids import parent_step
from support.model_server import Error, ModelServer, calls
from support.providers import ENVIRONMENT, StandIn
from support.scraping import TOOLS, Scrape, step
from support.shop import patch

ECHO = step("echo", args={"value": "private"})
BROKEN = step("broken", args={"why": "private"})


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.spans, self.services, self.refusing = [], set(), False

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def paths(self):
        """Each span as its ancestors' names and its own. A span with a missing parent fails here."""
        spans = {span.span_id: span for span in self.spans}

        def path(span):
            return f"{path(spans[span.parent_span_id])} > {span.name}" if span.parent_span_id else span.name

        return sorted(map(path, spans.values()))


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        for group in () if self.server.refusing else request.resource_spans:
            self.server.services.add(attributes(group.resource)["service.name"])
            self.server.spans += [span for scope in group.scope_spans for span in scope.spans]
        self.send_response(400 if self.server.refusing else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


@pytest.fixture
def collector(monkeypatch):
    monkeypatch.setattr(trace, "get_tracer_provider", trace.NoOpTracerProvider)
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


async def traced(plan=None, config=None, **options):
    async with planray.Runtime(TOOLS, in_process=True, config=config) as runtime:
        return await (await runtime.submit(plan, **options)).result()


def called(path, *inner):
    """The spans of a tool step under `path`, with those that its tool makes."""
    attempt = f"{path} > execute_tool {path.rpartition(' ')[2]}"
    return [path, f"{path} > queue", attempt, *(f"{attempt} > {name}" for name in inner)]


async def test_a_goal_is_one_tree_of_planning_validation_steps_and_model_calls(collector):
    task = {"id": "note", "task": "Say something private", "tools": ["echo"]}
    script = [[step("nothing")], [BROKEN], patch(task, drop=["broken"]), calls(("echo", ECHO["args"])), "private"]
    with ModelServer(script) as model:
        result = await traced(goal="A private matter", config=model.config(planning={"stream": False}))
    asked = ["chat scripted", "queue", "validate"]
    assert collector.paths() == sorted(
        [
            *("run", "run > plan", "run > replan", "run > step"),
            *(f"run > plan > {name}" for name in asked * 2),
            *called("run > step broken"),
            *(f"run > replan > {name}" for name in asked),
            *(f"run > step > {name}" for name in asked[:2] * 2),
            *called("run > step > step echo"),
        ]
    )
    assert len({span.trace_id for span in collector.spans}) == 1 and collector.services == {"planray"}
    chats = [attributes(span) for span in collector.named("chat scripted")]
    assert {(chat["gen_ai.operation.name"], chat["gen_ai.provider.name"]) for chat in chats} == {("chat", "openai")}
    tokens = sum(chat["gen_ai.usage.input_tokens"] + chat["gen_ai.usage.output_tokens"] for chat in chats)
    assert tokens == result.usage.tokens
    failed = {span.name: attributes(span)["planray.phase"] for span in collector.spans if span.status.code}
    assert failed == {"validate": "planning", "step broken": "execution", "execute_tool broken": "execution"}
    assert all(span.start_time_unix_nano < span.end_time_unix_nano for span in collector.named("validate"))
    assert "private" not in str(collector.spans)


async def test_a_run_that_could_not_be_planned_says_so(collector):
    with ModelServer([Error(401)]) as model:
        await traced(goal="Anything", config=model.config())
    failed = {span.name: attributes(span)["planray.phase"] for span in collector.spans if span.status.code}
    assert failed == dict.fromkeys(["run", "plan", "chat scripted"], "planning")


async def test_content_is_there_when_it_is_asked_for(collector, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    await traced([ECHO, step("broken", args={"why": "half a pair \ud83d"}, depends_on=["echo"])])
    call = attributes(*collector.named("execute_tool echo"))
    assert json.loads(call["gen_ai.tool.call.arguments"]) == ECHO["args"]
    assert json.loads(call["gen_ai.tool.call.result"]) == "private"
    assert "broken by half a pair" in collector.named("execute_tool broken")[0].status.message


async def test_a_large_fan_out_loses_no_span(collector):
    await traced([ECHO | {"for_each": "${range(800)}"}])
    assert len(collector.spans) == len(collector.paths()) == 3 * 800 + 3


async def test_a_fork_is_a_trace_of_its_own_that_links_to_its_parent(collector):
    await traced([ECHO | {"checkpoint": True}, step("wrapped", depends_on=["echo"])], id="parent")
    (parent,), collector.spans = collector.named("run"), []
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        fork = await (await runtime.get("parent")).fork(at="echo")
        await (await runtime.resume(fork.id)).result()
    assert collector.paths() == sorted(["run", *called("run > step wrapped")])
    (root,) = collector.named("run")
    assert [link.span_id for link in root.links] == [parent.span_id] and root.trace_id != parent.trace_id


async def test_a_collector_that_refuses_stops_no_run_and_the_next_owner_sends_again(collector, caplog):
    plan = [ECHO, step("pay", args={"amount": 5}, depends_on=["echo"])]
    collector.refusing = True
    assert (await traced(plan, id="r1")).status == "waiting" and "traces will have gaps" in caplog.text
    collector.refusing = False
    async with planray.Home() as home:
        await (await home.get("r1")).approve("pay")
    await traced(plan, id="r1")
    steps = [*called("run > step echo"), *called("run > step pay"), "run > step pay > wait approval"]
    assert collector.paths() == sorted(["run", "run > validate", *steps])


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OTEL_SDK_DISABLED", "TRUE"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_EXPORTER", "not_installed"),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off"),
    ],
)
async def test_the_standard_variables_turn_spans_off(collector, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    assert (await traced([ECHO])).status == "succeeded" and collector.spans == []


@pytest.mark.parametrize(
    ("key", "parent"),
    [
        ("pay@2", ""),
        ("refunds[10]", "refunds"),
        ("refunds@2[0].pay@3", "refunds@2[0]"),
        ("poll/2.check", "poll/2"),
        ("note/1.2", "note"),
        ("pay/undo@2", "pay"),
        ("/plan1", ""),
    ],
)
def test_a_key_names_its_parent(key, parent):
    assert parent_step(key) == parent


@contextmanager
def command(log, *words):
    with log.open("w") as errors:
        words = [sys.executable, "-m", "planray", *map(str, words)]
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors) as process:
            try:
                yield process
            finally:
                process.kill()


@pytest.mark.ray
def test_one_trace_spans_actors_and_a_killed_process_with_tools_own_spans_inside(
    collector, ray_address, tmp_path, monkeypatch
):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("PLANRAY_LOG", "debug")
    gate, plan, log = tmp_path / "gate", tmp_path / "plan.json", tmp_path / "log"
    later = {
        "id": "later",
        "depends_on": ["hold"],
        "steps": [ECHO, step("wrapped"), step("flaky", retry={"backoff": 0})],
    }
    plan.write_text(json.dumps([step("book"), step("hold", args={"gate": str(gate)}, depends_on=["book"]), later]))

    with command(log, "run", plan, "--tools", TOOLS, "--id", "r1", "--in-process", "--metrics-port", 0) as first:
        while not re.search(r'"attempt_started".*"hold"', log.read_text()):
            assert first.poll() is None, log.read_text()
            time.sleep(0.02)
        url = re.search(r"Metrics on (\S+)", log.read_text())[1]
        assert Scrape(httpx.get(url, trust_env=False, timeout=60).text)("steps_total", tool="book") == 1
    gate.touch()
    with command(log, "resume", "r1", "--address", ray_address, "--metrics-port", 0) as second:
        assert second.wait() == 0, log.read_text()

    assert collector.paths() == sorted(
        [
            *("run", "run > validate", "run > step"),
            *called("run > step book"),
            *called("run > step hold"),
            *called("run > step hold")[1:],
            *called("run > step > step echo", "inside async"),
            *called("run > step > step wrapped", "inside wrapped"),
            *called("run > step > step flaky", "inside sync 1"),
            *called("run > step > step flaky", "inside sync 2")[1:],
        ]
    )
    outcomes = {attributes(span)["planray.outcome"] for span in collector.named("execute_tool hold")}
    assert outcomes == {"interrupted", "returned"} and collector.services == {"shop"}
    lines = [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{")]
    ids = {(span.trace_id.hex(), span.span_id.hex()) for span in collector.spans}
    assert lines and {(line["trace_id"], line["span_id"]) for line in lines} <= ids
    assert len({trace_id for trace_id, _ in ids}) == 1 and "Metrics on" in log.read_text()


@pytest.mark.parametrize(("provider", "name"), [("bedrock", "aws.bedrock"), ("gemini", "gcp.gemini")])
async def test_a_model_span_has_the_conventional_name_of_its_provider_and_its_cached_tokens(
    collector, monkeypatch, provider, name
):
    for variable, value in ENVIRONMENT.items():
        monkeypatch.setenv(variable, value)
    plan = [{"id": "a", "task": "Think"}, {"id": "b", "task": "Think", "depends_on": "a"}]
    with StandIn(provider, ["Done", "Done"]) as server:
        result = await traced(plan, config=server.config())
    chats = [attributes(span) for span in collector.spans if span.name.startswith("chat ")]
    assert [chat["gen_ai.provider.name"] for chat in chats] == [name] * 2
    assert sum(chat.get("gen_ai.usage.cache_read.input_tokens", 0) for chat in chats) == result.usage.cached_tokens > 0
