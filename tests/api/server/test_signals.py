"""Signals over HTTP, and a server's waiting runs across a restart."""

import asyncio

import pytest

import planray
from planray.contracts import limits
from planray.runtime.engine import loading
from support.servers import serving


@planray.tool
def start_export(ctx: planray.Context, name: str = "done") -> str:
    return ctx.signal_url(name)


EXPORT = [{"id": "url", "tool": "start_export"}, {"id": "done", "wait_for": "done", "depends_on": "url"}]
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture
async def server():
    async with serving(tools=[start_export]) as started:
        yield started


async def exporting(client, plan=EXPORT, **options):
    run = await client.submit(plan, **options)
    return run, (await run.result()).steps["url"].output


@pytest.mark.parametrize(
    ("sent", "value"),
    [
        ({}, None),
        ({"json": {"rows": 3}}, {"rows": 3}),
        ({"content": '{"n": 1.5, "q": "a=b"}', "headers": FORM}, {"n": 1.5, "q": "a=b"}),
        ({"content": "to=%2B49+1&tag=a&tag=b&note=", "headers": FORM}, {"to": "+49 1", "tag": ["a", "b"], "note": ""}),
        (
            {"data": {"tag": ["ä", "b"], "no": ""}, "files": {"é": b"1\r\n"}},
            {"tag": ["ä", "b"], "no": "", "é": "1\r\n"},
        ),
        ({"content": "läuft", "headers": {"Content-Type": "text/plain; charset=utf-8"}}, "läuft"),
    ],
)
async def test_a_signal_url_takes_what_webhooks_send_with_no_token(server, sent, value):
    run, url = await exporting(server.client("ann"))
    assert (await server.http().post(url, **sent)).status_code == 204
    assert (await run.result()).output == {"done": value}


async def test_a_bad_request_to_a_signal_url_is_refused_and_changes_nothing(server):
    ann, http = server.client("ann"), server.http()
    run, url = await exporting(ann, [EXPORT[0], EXPORT[1] | {"returns": {"type": "object"}}], id="r")
    other = (await exporting(server.client("eve"), id="r"))[1]
    events = len([event async for event in run.events()])

    async def refusal(target, **sent):
        response = await http.post(target, **sent)
        return response.status_code, response.json()["error"]["code"]

    borrowed = f"{url.rpartition('.')[0]}.{other.rpartition('.')[2]}"
    for forged in (url[:-1], borrowed, f"{server.url}/signals/é.é", f"{server.url}/signals/W10.00"):
        assert await refusal(forged, json={}) == (404, "unknown_signal_url")
    assert await refusal(url, json=[1]) == (422, "invalid_signal")
    assert await refusal(url, content="{") == (400, "invalid_body")
    assert await refusal(url, files={"picture": b"\xff"}) == (400, "invalid_body")
    for cut in ("no parts--", '--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n1', "--b\r\n\r\n1\r\n--b--"):
        multipart = {"Content-Type": "multipart/form-data; boundary=b"}
        assert await refusal(url, content=cut, headers=multipart) == (400, "invalid_body")
    assert await refusal(url, json="x" * limits.MAX_SIGNAL_BYTES) == (413, "signal_too_large")
    assert await refusal(url, content=bytes(3 * limits.MAX_SIGNAL_BYTES)) == (413, "body_too_large")
    assert len([event async for event in run.events()]) == events

    for _ in range(2):
        assert (await http.post(url, json={}, headers={"Idempotency-Key": "k"})).status_code == 204
        await run.result()
    assert await refusal(url, json={}) == (409, "run_ended")
    await ann.prune()
    assert await refusal(url, json={}) == (404, "unknown_signal_url")
    namesake, _ = await exporting(ann, id="r")
    assert await refusal(url, json={}) == (404, "unknown_signal_url")
    assert (await namesake.result()).status == "waiting"


async def test_a_client_needs_the_permission_and_its_values_stay_exact(server):
    run = await server.client("ann").submit([{"id": "done", "wait_for": "a b?é"}], id="r")
    for name, code in (("sam", "forbidden"), ("eve", "unknown_run")):
        response = await server.http(name).post("/v1/runs/r/signals/x")
        assert response.json()["error"]["code"] == code
    for _ in range(2):
        await run.signal("a b?é", b"\x00 ", id="a&b/c")
    assert (await run.result()).output == {"done": b"\x00 "}


async def test_a_server_loads_a_waiting_run_only_when_it_has_something_to_do(monkeypatch):
    async with serving(tools=[start_export]) as server:
        client = server.client("ann")
        _, url = await exporting(
            client, [*EXPORT, {"id": "again", "tool": "start_export", "depends_on": "done"}], id="hook"
        )
        await client.submit([{"id": "nap", "sleep": "2d"}], id="long")
        await client.submit([{"id": "nap", "sleep": "2s"}], id="short")
        while await client.runs("running"):
            await asyncio.sleep(0.01)

    loaded, begin = set(), loading.Loading.__init__
    monkeypatch.setattr(
        loading.Loading, "__init__", lambda self, id, *rest, **more: loaded.add(id) or begin(self, id, *rest, **more)
    )
    async with serving(tools=[start_export], server={"queue": 2}) as server:
        client = server.client("ann")
        while not await client.runs("succeeded"):
            await asyncio.sleep(0.05)
        assert loaded <= {"acme/short"}
        with pytest.raises(planray.PlanrayError, match="2 unfinished runs"):
            await client.submit(EXPORT)
        metrics = (await server.http().get("/metrics")).text
        assert 'planray_waits{kind="timer"} 1.0' in metrics and 'planray_waits{kind="signal"} 1.0' in metrics

        assert (await server.http().post(url[url.index("/signals") :])).status_code == 204
        assert (await (await client.get("hook")).result()).status == "succeeded"
        assert (await server.http("ann").get("/v1/runs/long/result?wait=0.1")).status_code == 204
