"""Every host here, the forbidden ones too, is a server on loopback that the test starts."""

import json
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from pydantic import ValidationError

from planray.contracts.errors import ToolError, TransientError
from planray.contracts.settings.integrations import Http
from planray.specialists.http_status import ServerError
from support.workbench import Workbench, refused


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, body))
        status, headers, data = self.server.replies.pop(0) if self.server.replies else (200, {}, b"ok")
        if status:
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.replies = [], []
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site():
    with serving() as server:
        yield server


@pytest.fixture
def other():
    with serving() as server:
        yield server


def allowing(*hosts, **options):
    return Workbench(builtin={"http": {"hosts": hosts, "write": True, "max_bytes": 1000, **options}})


@pytest.fixture
async def call(site):
    async with allowing(site.host) as bench:
        yield bench


async def test_sending_is_a_write_unless_the_hosts_honour_the_key(call, site):
    assert call.effects() == {"http.get": "read", "http.send": "write"}
    assert all(tool.spec.untrusted for tool in call.tools.values())
    async with allowing(site.host, idempotent=True) as keyed, allowing(site.host, write=False) as reading:
        assert keyed.effects()["http.send"] == "idempotent"
        assert list(reading.tools) == ["http.get"]


@pytest.mark.parametrize(
    ("kind", "data", "body"),
    [
        ("application/json", b'{"a": [1]}', {"a": [1]}),
        ("application/json", b"{cut", "{cut"),
        ("text/html; charset=latin-1", b"caf\xe9", "café"),
        ("image/png", b"\x89PNG", b"\x89PNG"),
    ],
)
async def test_a_body_is_read_as_its_type_says(call, site, kind, data, body):
    site.replies = [(200, {"Content-Type": kind}, data)]
    assert (await call("http.get", url=site.url + "?a=1", params={"q": "x&y"}))["body"] == body
    assert site.seen[0][1] == "/?a=1&q=x%26y"


async def test_a_write_carries_its_operation_key_and_no_earlier_cookie(call, site):
    site.replies = [(200, {"Set-Cookie": "who=other-run"}, b""), (307, {"Location": "/moved"}, b"")]
    await call("http.get", url=site.url)
    await call("http.send", key="k1", url=site.url, json={"a": "é"})
    method, path, headers, body = site.seen[-1]
    assert (method, path, json.loads(body)) == ("POST", "/moved", {"a": "é"})
    assert (headers["Idempotency-Key"], headers["Cookie"]) == ("k1", None)


async def test_no_url_or_redirect_leads_to_another_host(call, site, other):
    urls = [
        other.url,
        f"http://localhost:{site.server_port}/",
        f"http://{site.host}@{other.host}/",
        f"ftp://{site.host}",
    ]
    for url in urls:
        for tool in ("http.get", "http.send"):
            with refused("out_of_bounds"):
                await call(tool, url=url)
            site.replies = [(307, {"Location": url}, b"")]
            with refused("out_of_bounds"):
                await call(tool, url=site.url)
    assert (len(site.seen), other.seen) == (2 * len(urls), [])


async def test_credentials_do_not_follow_a_redirect(site, other, monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", "abc\n")
    site.replies = [(302, {"Location": other.url}, b"")]
    async with allowing(site.host, other.host, headers={site.host: {"X-Key": "${SITE_TOKEN}"}}) as call:
        assert (await call("http.get", url=site.url))["url"] == other.url
    assert [server.seen[0][2]["X-Key"] for server in (site, other)] == ["abc", None]


async def test_a_loop_of_redirects_ends(call, site):
    site.replies = [(302, {"Location": "/"}, b"")] * 20
    with refused("http_error", "more than 10 redirects"):
        await call("http.get", url=site.url)


async def test_a_write_that_landed_succeeds_whatever_its_answer_holds(call, site, other):
    site.replies = [(303, {"Location": other.url}, b""), (201, {}, b"x" * 1001), (200, {}, b"x" * 1001)]
    assert (await call("http.send", url=site.url))["location"] == other.url
    assert (await call("http.send", url=site.url))["body"] is None
    with refused("too_large"):
        await call("http.get", url=site.url)
    assert other.seen == []


@pytest.mark.parametrize(
    ("tool", "status", "raised"),
    [
        ("http.get", 404, ToolError),
        ("http.get", 500, TransientError),
        ("http.send", 422, ToolError),
        ("http.send", 429, TransientError),
        ("http.send", 500, ServerError),
        ("http.send", 503, ServerError),
        ("http.send", None, httpx.TransportError),
    ],
)
async def test_an_error_is_declared_only_when_nothing_can_have_changed(call, site, tool, status, raised):
    site.replies = [(status, {}, b"no")]
    with pytest.raises(raised):
        await call(tool, url=site.url)


async def test_retry_after_is_passed_on(call, site):
    pauses = []
    for header in ("7", formatdate(time.time() + 3600, usegmt=True), "soon"):
        site.replies = [(429, {"Retry-After": header}, b"")]
        with pytest.raises(TransientError) as raised:
            await call("http.get", url=site.url)
        pauses.append(raised.value.retry_after)
    assert pauses == [7, pytest.approx(3600, abs=100), None]


async def test_a_write_that_could_not_connect_may_be_tried_again(call, site):
    site.shutdown()
    site.server_close()
    with refused("tool_unavailable", kind=TransientError):
        await call("http.send", url=site.url)


@pytest.mark.parametrize("host", ["https://example.com", "example.com/api", "*", "*example.com", "a:b", "me@a"])
def test_an_entry_that_is_not_a_host_is_refused(host):
    with pytest.raises(ValidationError):
        Http(hosts=[host])
