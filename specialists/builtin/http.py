"""`http.*`: requests to allowed hosts only, redirects included. A write that may have been made stays in doubt."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from fnmatch import fnmatchcase
from typing import Any, Literal
from urllib.parse import urlsplit

import httpx
from typing_extensions import TypedDict

from planray.contracts.errors import ToolError, TransientError
from planray.contracts.settings.integrations import Http
from planray.contracts.values import from_json, to_json
from planray.specialists.http_status import status_error
from planray.specialists.tools.tool import Context, Tool, resource, tool
from planray.specialists.variables import expanded

MAX_REDIRECTS = 10
_NOTHING_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


# The result of an `http.*` tool. A docstring would become part of the tool's schema.
class Reply(TypedDict):
    status: int
    url: str
    location: str | None
    body: Any


@resource
async def _client() -> AsyncIterator[httpx.AsyncClient]:
    async with httpx.AsyncClient() as client:
        yield client


def tools(options: Http) -> list[Tool[..., Any]]:
    shared: dict[str, Any] = {
        "untrusted": True,
        "pause_by": "url",
        **options.model_dump(include={"specialist", "timeout", "rate"}),
    }

    @tool(name="http.get", effect="read", description=f"Fetch a URL. {_terms(options)}", **shared)
    async def get(url: str, ctx: Context, params: dict[str, str | int | float | bool] | None = None) -> Reply:
        target = _parsed(url)
        return await exchange(
            options, ctx, "GET", target.copy_merge_params(params) if params else target, {}, None, reading=True
        )

    @tool(
        name="http.send",
        effect="idempotent" if options.idempotent else "write",
        description=f"Send a request that changes something, with a JSON body or plain text. {_terms(options)}",
        **shared,
    )
    async def send(
        url: str,
        ctx: Context,
        method: Literal["POST", "PUT", "PATCH", "DELETE"] = "POST",
        json: Any = None,
        text: str | None = None,
    ) -> Reply:
        if json is not None and text is not None:
            raise ToolError("give json or text, not both", code="invalid_arguments")
        headers = {"Idempotency-Key": ctx.key}
        if json is not None:
            headers["Content-Type"], text = "application/json", to_json(json)
        elif text is not None:
            headers["Content-Type"] = "text/plain; charset=utf-8"
        return await exchange(options, ctx, method, _parsed(url), headers, text, reading=False)

    return [get, send] if options.write else [get]


def _terms(options: Http) -> str:
    return f"A JSON answer comes back parsed in `body`. Allowed hosts: {', '.join(options.hosts)}."


def _parsed(url: str) -> httpx.URL:
    try:
        return httpx.URL(url.strip())
    except httpx.InvalidURL as error:
        raise ToolError(f"{url!r} is not a URL: {error}", code="invalid_arguments") from None


def _admit(options: Http, url: httpx.URL) -> dict[str, str]:
    """The operator's headers for `url`, if it may be asked at all."""
    if url.scheme not in ("http", "https"):
        raise ToolError(f"a URL must start with http:// or https://, unlike {str(url)!r}", code="out_of_bounds")
    usual = 443 if url.scheme == "https" else 80
    port = usual if url.port is None else url.port
    # An exact name comes before a pattern that covers it too.
    for entry in sorted(options.hosts, key=lambda entry: entry.startswith("*")):
        allowed = urlsplit(f"//{entry}")
        if fnmatchcase(url.host, allowed.hostname or "") and port == (allowed.port or usual):
            headers = options.headers.get(entry, {})
            if headers and url.scheme == "http" and allowed.port in (None, 443):
                raise ToolError(f"{entry} has credentials, which are sent only over https", code="out_of_bounds")
            return {name: expanded(value, f"the header {name}").strip() for name, value in headers.items()}
    raise ToolError(f"{url.host}:{port} is not an allowed host ({', '.join(options.hosts)})", code="out_of_bounds")


async def exchange(
    options: Http,
    ctx: Context,
    method: str,
    url: httpx.URL,
    headers: dict[str, str],
    content: str | bytes | None,
    *,
    reading: bool,
) -> Reply:
    """Make a request, and follow its redirects, within the allowed hosts. `reading` says that it changes nothing."""
    client = await ctx.use(_client)
    timeout = httpx.Timeout(options.timeout, connect=options.timeout / 2, pool=options.timeout / 4).as_dict()
    for _ in range(MAX_REDIRECTS + 1):
        # Built here and not by the client, which would add the cookies of other runs.
        sent = {"User-Agent": "planray", **headers, **_admit(options, url)}
        request = httpx.Request(method, url, headers=sent, content=content, extensions={"timeout": timeout})
        try:
            response = await client.send(request, stream=True)
        except _NOTHING_SENT as error:
            raise TransientError(f"cannot connect to {url.host}: {error}", code="tool_unavailable") from None
        async with aclosing(response):
            # After a write, only 307 and 308 mean "not here"; the other redirects point at its result.
            if response.next_request and (
                (reading and method in ("GET", "HEAD")) or response.status_code in (307, 308)
            ):
                url = response.next_request.url
                continue
            data = await _body(response, options.max_bytes)
        _check_status(response, data or b"", reading)
        if data is None:
            excess = f"the answer from {url.host} is larger than max_bytes ({options.max_bytes:,})"
            if reading:
                raise ToolError(excess, code="too_large")
            ctx.observe(f"{excess}, so its body is left out")
        location = response.headers.get("Location")
        return Reply(status=response.status_code, url=str(url), location=location, body=_decoded(response, data))
    raise ToolError(f"more than {MAX_REDIRECTS} redirects, the last to {url}", code="http_error")


async def _body(response: httpx.Response, limit: int) -> bytes | None:
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > limit:
            return None
    return bytes(data)


def _check_status(response: httpx.Response, data: bytes, reading: bool) -> None:
    status = response.status_code
    if status < 400:
        return
    # The executor shortens this once it has taken out the secrets. Half of one would not be recognised.
    message = f"{response.url.host} answered {status} {response.reason_phrase}: {data.decode(errors='replace')}"
    raise status_error(status, response.headers, message, reading=reading)


def _decoded(response: httpx.Response, data: bytes | None) -> Any:
    if not data:
        return None
    kind = response.headers.get("Content-Type", "text/plain").partition(";")[0].strip().lower()
    if not kind.startswith("text/") and not kind.endswith(("json", "xml", "yaml", "javascript")):
        return data
    if kind.endswith("json"):
        with suppress(ValueError):
            return from_json(data)
    return data.decode(response.encoding or "utf-8", errors="replace")
