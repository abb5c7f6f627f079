"""A client's requests to a server. Reads are retried while the server restarts; nothing else is sent twice."""

import asyncio
import ipaddress
import os
import time
from collections.abc import AsyncIterator
from typing import Any

import httpx

from planray.config import default_home
from planray.contracts.errors import InvalidPlan, PlanrayError, Problem
from planray.contracts.settings.server import MSGPACK, TOKEN_FILE
from planray.contracts.values import pack, unpack, unpacker

_TRANSIENT_CODES = ("server_unreachable", "server_stopping", "runtime_closed", "run_too_new")
_RETRY_INTERVAL = 0.5
_CONNECT_TIMEOUT = 10
_READ_TIMEOUT = 90
"""Seconds without data after which a read is sent again. It is longer than the server's default wait for a result."""


class HttpTransport:
    """Sends msgpack requests with a token, and raises the server's errors as `PlanrayError`."""

    def __init__(self, url: str, token: str | None, patience: float) -> None:
        base = _parsed(url)
        here = _is_loopback(base.host)
        self._url = str(base).rstrip("/")
        self._http = httpx.AsyncClient(
            base_url=f"{self._url}/v1/",
            headers={"Authorization": f"Bearer {_token(token, here)}", "Accept": MSGPACK, "Content-Type": MSGPACK},
            timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            trust_env=not here,
        )
        self._patience = patience
        self._has_answered = False

    async def close(self) -> None:
        await self._http.aclose()

    async def send(self, method: str, path: str, body: Any) -> Any:
        try:
            return self._decode(await self._client().request(method, path, content=pack(body)))
        except httpx.RequestError as error:
            sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            raise self._unreachable(error, "; the request may or may not have been carried out" * sent) from None

    async def get(self, path: str, **query: Any) -> Any:
        given = {name: _url_safe(value) for name, value in query.items() if value is not None}
        since = None
        while True:
            try:
                return self._decode(await self._client().get(path, params=given, timeout=self._read_timeout()))
            except (httpx.RequestError, PlanrayError) as error:
                await self._wait_or_raise(error, since := since or time.monotonic())

    async def stream(self, path: str, after: int, follow: bool) -> AsyncIterator[dict[str, Any]]:
        """Numbered entries, each once and in order, however often the stream breaks. A provisional one has None."""
        since = None
        while True:
            query = {"after": after, "follow": follow}
            try:
                async with self._client().stream("GET", path, params=query, timeout=self._read_timeout()) as response:
                    if response.status_code != 200 or response.headers.get("content-type") != MSGPACK:
                        await response.aread()
                        self._decode(response)
                    entries = unpacker()
                    async for chunk in response.aiter_bytes():
                        entries.feed(chunk)
                        for entry in entries:
                            if "number" not in entry:
                                raise _server_error(**entry["error"])
                            after, since = entry["number"] or after, None
                            yield entry
                return
            except httpx.ReadTimeout:
                since = None  # A long step produces no events, so a timeout does not mean that the server is down.
            except (httpx.RequestError, PlanrayError) as error:
                await self._wait_or_raise(error, since := since or time.monotonic())

    def _client(self) -> httpx.AsyncClient:
        if self._http.is_closed:
            raise PlanrayError("closed", "this Client is closed; use it inside `async with planray.Client(...)`")
        return self._http

    def _read_timeout(self) -> httpx.Timeout:
        return httpx.Timeout(_READ_TIMEOUT, connect=_CONNECT_TIMEOUT)

    async def _wait_or_raise(self, error: httpx.RequestError | PlanrayError, since: float) -> None:
        """Wait a moment if the server may be restarting. Otherwise, raise."""
        failure = error if isinstance(error, PlanrayError) else self._unreachable(error)
        if failure.code not in _TRANSIENT_CODES or not self._has_answered or time.monotonic() - since >= self._patience:
            raise failure from None
        await asyncio.sleep(_RETRY_INTERVAL)

    def _decode(self, response: httpx.Response) -> Any:
        if response.status_code != 204 and response.headers.get("content-type") != MSGPACK:
            code = "server_unreachable" if response.status_code in (502, 503, 504) else "bad_reply"
            status = f"{response.status_code} {response.reason_phrase}"
            raise PlanrayError(code, f"{self._url} answered {status}, and not as a Planray server does")
        self._has_answered = True
        value: Any = unpack(response.content) if response.content else None
        if not response.is_success:
            raise _server_error(**value["error"])
        return value

    def _unreachable(self, error: httpx.RequestError, remark: str = "") -> PlanrayError:
        cause = str(error) or type(error).__name__
        return PlanrayError("server_unreachable", f"no answer from the server at {self._url}: {cause}{remark}")


def _server_error(code: str, message: str, problems: list[dict[str, Any]], **_: Any) -> PlanrayError:
    return InvalidPlan([Problem(**problem) for problem in problems]) if problems else PlanrayError(code, message)


def _url_safe(value: Any) -> Any:
    """Replace lone surrogates, which a URL cannot hold. Python makes them of undecodable bytes on a command line."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _parsed(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url.strip())
        usable = parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16
        if usable and not (parsed.userinfo or parsed.query or parsed.fragment):
            return parsed
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise PlanrayError("invalid_argument", "a server's URL is http://HOST:PORT or https://HOST, perhaps with a path")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _token(given: str | None, here: bool) -> str:
    """The token that was given, or else `PLANRAY_TOKEN`, or else the one in the home.

    The home's token has every permission on this machine's server, so it is never sent to another machine.
    """
    token = given or os.environ.get("PLANRAY_TOKEN")
    path = default_home() / TOKEN_FILE
    if not token and here and os.access(path, os.R_OK):
        token = path.read_text(encoding="utf-8-sig", errors="replace")
    if not token or not (token := token.strip()):
        raise PlanrayError("no_token", "set PLANRAY_TOKEN; the first token is in the file `token` in the server's home")
    if not (token.isascii() and token.isprintable()):
        raise PlanrayError("no_token", "the token has characters that no token has; copy it again")
    return token
