"""The API as a program with no Planray sees it."""

import asyncio
import json
import sys
import threading

import pytest

from planray.contracts.settings.server import MSGPACK
from planray.contracts.values import Ref, pack
from planray.control.admission import Admission
from planray.control.owner import LiveRuns
from support.probes import Scripted, echoing, eventually, step
from support.servers import serving, token_of

PLAN = [echoing("a", 1)]
QUESTION = [{"id": "q", "ask": "Well?"}]


def strict(text):
    return json.loads(text, parse_constant=lambda constant: pytest.fail(f"{constant} is not JSON"))


async def test_submitting_many_times_at_once_with_one_id_makes_one_run(server, desk):
    http, body = server.http("ann"), {"plan": [step("a", "send")], "inputs": desk.inputs, "id": "once"}
    responses = await asyncio.gather(*(http.post("/v1/runs", json=body) for _ in range(8)))

    assert sorted(response.status_code for response in responses) == [200] * 7 + [201]
    assert (await http.get("/v1/runs/once/result")).json()["status"] == "succeeded"
    assert desk.lines() == ["a"]
    clash = await http.post("/v1/runs", json=body | {"plan": PLAN})
    assert (clash.status_code, clash.json()["error"]["code"]) == (409, "id_taken")


async def test_a_repeated_submission_leaves_a_paused_run_paused():
    for _ in range(2):
        async with serving() as server:
            run = await server.client("ann").submit(QUESTION, id="r")
            if (await run.result()).status == "waiting":
                await run.pause()
            assert [event.type async for event in run.events()].count("run_paused") == 1
            assert (await run.status()).status == "paused"


async def test_problems_in_a_plans_text_come_back_with_their_lines(server):
    text = "steps:\n  - id: a\n    tool: ecko\n  - id: b\n    output: ${c}\n"
    for path in ("/v1/runs", "/v1/check"):
        response = await server.http("ann").post(path, json={"plan": text})
        assert response.status_code == 422
        assert [problem["line"] for problem in response.json()["error"]["problems"]] == [3, 5]


async def test_a_plan_is_never_a_path_on_the_server(server, tmp_path):
    (path := tmp_path / "plan.json").write_text(json.dumps(PLAN))
    http = server.http("ann")
    await http.post("/v1/runs", json={"plan": QUESTION, "id": "r"})
    for route in ("/v1/runs", "/v1/check", "/v1/runs/r/amend"):
        assert (await http.post(route, json={"plan": str(path)})).json()["error"]["code"] == "invalid_plan"


async def test_json_replies_are_strict_and_numbers_keep_their_digits(server):
    inputs = {"nan": float("nan"), "bytes": b"\x00\xff", "half": "\ud800"}
    await (await server.client("ann").submit([echoing("a", "${inputs}")], inputs=inputs, id="odd")).result()
    http = server.http("ann")
    assert strict((await http.get("/v1/runs/odd")).text)["output"]["a"] == inputs | {"nan": "NaN", "bytes": "AP8="}
    assert all(map(strict, (await http.get("/v1/runs/odd/events")).text.splitlines()))

    await http.post("/v1/runs", content='{"id": "pi", "plan": [{"id": "a", "output": 3.14159265358979323846}]}')
    assert (await http.get("/v1/runs/pi/result")).json()["output"] == {"a": "3.14159265358979323846"}


async def test_a_malformed_body_is_refused_with_its_cause(server):
    http = server.http("ann")
    texts = ["{", '{"inputs": {"a": NaN}}', '{"id": "a", "id": "b"}', "[" * 100_000, "9" * 5000, b"\xff"]
    packed = [b"\xc1", b"\x81\x91\x01\x01", b"\xd4\x63\x00", b"\xd4\x01x", b"\x91" * 100_000]
    for media_type, bodies in (("application/json", texts), (MSGPACK, packed)):
        for body in bodies:
            response = await http.post("/v1/runs", content=body, headers={"Content-Type": media_type})
            assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_body"), body[:30]
    assert (await http.get("/v1/runs")).json() == {"runs": [], "next": None}


async def test_a_forged_reference_does_not_fetch_a_stored_value(server):
    run = await server.client("ann").submit([{"id": "a", "tool": "filler", "args": {"size": 100_000}}])
    (ref,) = [event.output async for event in run.events() if event.type == "attempt_ended"]
    assert isinstance(ref, Ref)

    eve, body = server.http("eve"), {"id": "r", "plan": [echoing("a", "${inputs.x}")], "inputs": {"x": ref}}
    await eve.post("/v1/runs", content=pack(body), headers={"Content-Type": MSGPACK})

    assert (await eve.get("/v1/runs/r/result")).json()["output"] == {"a": {"digest": ref.digest, "size": ref.size}}


async def test_an_oversized_body_gets_413_whether_or_not_its_length_is_declared():
    async def pieces():
        for _ in range(20):
            yield b" " * 100

    async with serving(server={"max_body": 1000}) as server:
        for content in (b" " * 1001, pieces()):
            response = await server.http("ann").post("/v1/runs", content=content)
            assert (response.status_code, response.json()["error"]["code"]) == (413, "body_too_large")
        fits = json.dumps({"plan": PLAN}).ljust(1000)
        assert (await server.http("ann").post("/v1/runs", content=fits)).status_code == 201


async def test_a_full_queue_answers_429_to_its_own_tenant_until_a_run_ends_even_after_a_restart():
    async with serving(server={"queue": 3}) as server:
        ann = server.http("ann")
        responses = await asyncio.gather(*(ann.post("/v1/runs", json={"plan": QUESTION}) for _ in range(10)))
        assert sorted(response.status_code for response in responses) == [201] * 3 + [429] * 7
        id = next(response.json()["run"] for response in responses if response.is_success)

    async with serving(server={"queue": 3}) as server:
        ann = server.http("ann")
        for path, body in (("/v1/runs", {"plan": PLAN}), (f"/v1/runs/{id}/fork", {})):
            full = await ann.post(path, json=body)
            assert (full.status_code, int(full.headers["retry-after"]) > 0) == (429, True)
        assert (await ann.post("/v1/runs", json={"plan": QUESTION, "id": id})).status_code == 200
        assert (await server.http("eve").post("/v1/runs", json={"plan": PLAN})).status_code == 201

        await ann.post(f"/v1/runs/{id}/cancel")
        await ann.get(f"/v1/runs/{id}/result")
        assert (await ann.post("/v1/runs", json={"plan": PLAN})).status_code == 201


async def test_other_runs_go_on_while_large_plans_are_validated(server, monkeypatch):
    entered, leave, validated = threading.Event(), threading.Event(), Admission.validated

    def slowly(self, source, *rest):
        if len(source) > 100:
            entered.set()
            assert leave.wait(60)
        return validated(self, source, *rest)

    monkeypatch.setattr(Admission, "validated", slowly)
    ann, large = server.client("ann"), [{"id": f"s{n}", "output": n} for n in range(201)]
    # More of them than Python's pool has threads on any machine.
    checks = asyncio.gather(*(ann.check(large) for _ in range(33)))
    try:
        await eventually(entered.is_set)
        assert (await (await ann.submit(PLAN)).result()).status == "succeeded"
        assert not checks.done()
    finally:
        leave.set()
    assert {preflight.steps for preflight in await checks} == {201}


async def test_runs_are_listed_in_pages_newest_first_and_by_status(server):
    client, http = server.client("ann"), server.http("ann")
    for number in range(5):
        await (await client.submit(QUESTION if number == 2 else PLAN, id=f"r{number}")).result()

    pages, query = [], {"limit": 2}
    while query.get("after", True):
        page = (await http.get("/v1/runs", params=query)).json()
        pages.append([run["run"] for run in page["runs"]])
        query["after"] = page["next"]

    assert pages == [["r4", "r3"], ["r2", "r1"], ["r0"]]
    assert [summary.run for summary in await client.runs("waiting")] == ["r2"]
    assert [summary.run for summary in await client.runs(limit=2, after="r3")] == ["r2", "r1"]


async def test_events_stream_as_they_are_committed_and_go_on_from_a_cursor(server, desk):
    http = server.http("ann")
    await http.post("/v1/runs", json={"plan": [step("a", "hold")], "inputs": desk.inputs, "id": "r"})
    assert (await http.get("/v1/runs/r/result", params={"wait": 0.05})).status_code == 204

    seen = []
    async with http.stream("GET", "/v1/runs/r/events", params={"follow": True, "after": 1}) as response:
        async for line in response.aiter_lines():
            seen.append(strict(line))
            if seen[-1]["type"] == "step_started":
                desk.open("a")

    everything = [strict(line) for line in (await http.get("/v1/runs/r/events")).text.splitlines()]
    assert [event["number"] for event in everything] == list(range(1, len(everything) + 1))
    assert (seen, seen[-1]["status"], everything[0]["launch"]) == (everything[1:], "succeeded", {})


async def test_it_is_alive_at_once_and_ready_when_its_actors_are(monkeypatch):
    go, start = asyncio.Event(), LiveRuns.start

    async def late(self):
        await go.wait()
        return await start(self)

    monkeypatch.setattr(LiveRuns, "start", late)
    async with serving() as server:
        http = server.http()
        early = asyncio.create_task(server.client("ann").submit(PLAN))
        assert [(await http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        go.set()
        assert (await (await early).result()).status == "succeeded"
        assert (await http.get("/readyz")).status_code == 200


@pytest.mark.slow
async def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_schema(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-path-regex = "[{]run[}]"\nparameters = { "path.run" = "waits" }\n'
    )
    async with serving(planner=Scripted(PLAN)) as server:
        await server.client("ann").submit([{"id": "first", "output": 1, "checkpoint": True}, *QUESTION], id="waits")
        fuzzer = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {token_of('ann')}", "--phases", "coverage,fuzzing"),
            *("--checks", "not_a_server_error,status_code_conformance,response_schema_conformance"),
            *("--max-examples", "15", "--seed", "1", "--no-color"),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
        )
        report = (await fuzzer.communicate())[0].decode()
    assert fuzzer.returncode == 0, report


async def test_a_reader_of_events_is_not_sent_the_deps():
    async with serving() as server:
        run = await server.client("sam").submit([{"id": "one", "output": 1}], deps={"session": "s3ss10n"})
        await run.result()
        events = (await server.http("ann").get(f"/v1/runs/{run.id}/events")).text
    assert "run_created" in events and "s3ss10n" not in events
