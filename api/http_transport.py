"""A client's requests to a server. Reads outlast a restart of the server; nothing else is ever sent twice."""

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

_PASSING = ("server_unreachable", "server_stopping", "runtime_closed")
_RETRY_INTERVAL = 0.5
_CONNECT_TIME = 10
_SILENCE = 90
"""Seconds after which a read that has brought nothing is asked again. The server ends a wait for a result sooner."""


class Connection:
    def __init__(self, url: str, token: str | None, patience: float) -> None:
        base = _parsed(url)
        here = _is_loopback(base.host)
        self._url = str(base).rstrip("/")
        self._http = httpx.AsyncClient(
            base_url=f"{self._url}/v1/",
            headers={"Authorization": f"Bearer {_token(token, here)}", "Accept": MSGPACK, "Content-Type": MSGPACK},
            timeout=httpx.Timeout(None, connect=_CONNECT_TIME),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            trust_env=not here,
        )
        self._patience = patience
        self._answered = False

    async def close(self) -> None:
        await self._http.aclose()

    async def send(self, method: str, path: str, body: Any) -> Any:
        try:
            return self._value(await self._open().request(method, path, content=pack(body)))
        except httpx.RequestError as error:
            sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            raise self._unreachable(error, "; the request may or may not have been carried out" * sent) from None

    async def get(self, path: str, **query: Any) -> Any:
        given = {name: _sayable(value) for name, value in query.items() if value is not None}
        since = None
        while True:
            try:
                return self._value(await self._open().get(path, params=given, timeout=self._reading()))
            except (httpx.RequestError, PlanrayError) as error:
                await self._bear(error, since := since or time.monotonic())

    async def stream(self, path: str, after: int, follow: bool) -> AsyncIterator[dict[str, Any]]:
        """Numbered entries, each once and in order, however often the stream breaks."""
        since = None
        while True:
            query = {"after": after, "follow": follow}
            try:
                async with self._open().stream("GET", path, params=query, timeout=self._reading()) as response:
                    if response.status_code != 200 or response.headers.get("content-type") != MSGPACK:
                        await response.aread()
                        self._value(response)
                    entries = unpacker()
                    async for chunk in response.aiter_bytes():
                        entries.feed(chunk)
                        for entry in entries:
                            if "number" not in entry:
                                raise _refusal(**entry["error"])
                            after, since = entry["number"], None
                            yield entry
                return
            except httpx.ReadTimeout:
                since = None  # A long step is silent.
            except (httpx.RequestError, PlanrayError) as error:
                await self._bear(error, since := since or time.monotonic())

    def _open(self) -> httpx.AsyncClient:
        if self._http.is_closed:
            raise PlanrayError("closed", "this Client is closed; use it inside `async with planray.Client(...)`")
        return self._http

    def _reading(self) -> httpx.Timeout:
        return httpx.Timeout(_SILENCE, connect=_CONNECT_TIME)

    async def _bear(self, error: httpx.RequestError | PlanrayError, since: float) -> None:
        """Wait a moment if the server may be restarting. Otherwise, raise."""
        refusal = error if isinstance(error, PlanrayError) else self._unreachable(error)
        if refusal.code not in _PASSING or not self._answered or time.monotonic() - since >= self._patience:
            raise refusal from None
        await asyncio.sleep(_RETRY_INTERVAL)

    def _value(self, response: httpx.Response) -> Any:
        if response.status_code != 204 and response.headers.get("content-type") != MSGPACK:
            code = "server_unreachable" if response.status_code in (502, 503, 504) else "bad_reply"
            status = f"{response.status_code} {response.reason_phrase}"
            raise PlanrayError(code, f"{self._url} answered {status}, and not as a Planray server does")
        self._answered = True
        value: Any = unpack(response.content) if response.content else None
        if not response.is_success:
            raise _refusal(**value["error"])
        return value

    def _unreachable(self, error: httpx.RequestError, remark: str = "") -> PlanrayError:
        cause = str(error) or type(error).__name__
        return PlanrayError("server_unreachable", f"no answer from the server at {self._url}: {cause}{remark}")


def _refusal(code: str, message: str, problems: list[dict[str, Any]], **_: Any) -> PlanrayError:
    return InvalidPlan([Problem(**problem) for problem in problems]) if problems else PlanrayError(code, message)


def _sayable(value: Any) -> Any:
    """A URL cannot hold half a surrogate pair, which is what a command line makes of a stray byte."""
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
    """The home's token may do everything on this machine's server, so it is never sent to another machine."""
    token = given or os.environ.get("PLANRAY_TOKEN")
    path = default_home() / TOKEN_FILE
    if not token and here and os.access(path, os.R_OK):
        token = path.read_text(encoding="utf-8-sig", errors="replace")
    if not token or not (token := token.strip()):
        raise PlanrayError("no_token", "set PLANRAY_TOKEN; the first token is in the file `token` in the server's home")
    if not (token.isascii() and token.isprintable()):
        raise PlanrayError("no_token", "the token has characters that no token has; copy it again")
    return token
