"""One connection to an MCP server, from its start to its end. Closing it ends the server's process."""

import asyncio
import json
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import mcp
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND, CallToolResult
from mcp_types import Tool as Listing
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from planray.contracts.errors import ToolError, TransientError
from planray.contracts.limits import MAX_VALUE_BYTES
from planray.contracts.settings.integrations import McpServer
from planray.specialists.http_status import status_error
from planray.specialists.mcp.calls import KEY_FIELD, Calls, Disconnected
from planray.specialists.variables import expanded

_STARTING = ""
"""Stands for the operation key in the requests that open the connection, which have none."""
_OF_THE_RESULT = re.compile(r"output (schema|validation)|structured content", re.IGNORECASE)
"""Some servers also say "invalid params" when the tool has run, and its result does not fit its schema."""


class McpConnection:
    """A session with one server. It runs in its own task, as the task that opens an MCP client must close it."""

    def __init__(self, name: str, server: McpServer, taken_up: set[str]) -> None:
        self.title = f"the MCP server {name}"
        self.listings: list[Listing] = []
        self.left_out: dict[str, str] = {}
        """The tools whose listings are not valid, each with the reason."""
        self.instructions = ""
        self.ended = asyncio.Event()
        self._listing_under: str | None = None
        """While the tools are being listed, the protocol's version."""
        self._responses: dict[str, httpx2.Response | None] = {_STARTING: None}
        """By operation key, the latest HTTP response to each call under way. The SDK does not pass on its status."""
        self._server = server
        self._calls = Calls(self.title, taken_up)
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115 (closed by `_hold`)
        self._last_stderr = ""
        self._client: asyncio.Future[mcp.Client | Exception] = asyncio.get_running_loop().create_future()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + server.start_timeout)
        self._holder = asyncio.create_task(self._hold())

    async def ready(self) -> mcp.Client:
        client = await asyncio.shield(self._client)
        if isinstance(client, Exception):
            raise client
        return client

    async def call(
        self, tool: str, args: dict[str, Any], key: str, reply: dict[str, Any] | None, reading: bool
    ) -> CallToolResult:
        """Raises `ToolError` or `TransientError` only if the server cannot have acted, or the call is `taken_up`."""
        client = await self.ready()
        if self.ended.is_set():
            raise self._unavailable("has stopped")
        self._responses[key] = None
        try:
            return await self._calls.make(client, tool, args, key, reply, reading)
        except SessionNotFoundError:
            self.ended.set()
            raise self._unavailable("has forgotten this session") from None
        except ConnectionClosedError as error:
            self.ended.set()
            # The SDK also connects to resume an answer that broke off, and by then the server has the call.
            unsent = reading or self._responses[key] is None
            if unsent and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise self._unavailable("cannot be reached") from None
            raise Disconnected(f"{self.title} stopped during the call{self._stderr_tail()}") from None
        except MCPError as error:
            if error.code == METHOD_NOT_FOUND:
                raise ToolError(f"{self.title} no longer has {tool}", code="tool_unavailable") from None
            if error.code == INVALID_PARAMS and not _OF_THE_RESULT.search(error.message):
                raise ToolError(f"{self.title} refused the arguments: {error}", code="invalid_arguments") from None
            if refusal := self._status_error(key, reading, error):
                raise refusal from None
            return CallToolResult.model_validate({"content": [{"type": "text", "text": str(error)}], "isError": True})
        finally:
            self._responses.pop(key, None)

    async def close(self) -> None:
        self.ended.set()
        if not self._client.done():
            self._scope.cancel()
        await asyncio.wait([self._holder])

    async def _hold(self) -> None:
        failure: Exception = self._unavailable(f"did not answer within {self._server.start_timeout:g} s")
        try:
            with self._scope:
                async with mcp.Client(
                    self._streams(), validate_tool_results=False, cache=None, elicitation_callback=self._calls.elicit
                ) as client:
                    self.instructions = client.instructions or ""
                    await self._list(client)
                    self._scope.deadline = float("inf")
                    self._client.set_result(client)
                    await self.ended.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            reason = error.__cause__ or error
            error = self._status_error(_STARTING, True, error) or error
            declared = isinstance(error, ToolError | TransientError)
            failure = error if declared else self._unavailable(f"did not start: {reason or type(reason).__name__}")
        finally:
            self.ended.set()
            self._calls.close()
            self._stderr_tail()
            self._log.close()
            if not self._client.done():
                self._client.set_result(failure)

    async def _list(self, client: mcp.Client) -> None:
        cursor, self._listing_under = None, client.protocol_version
        try:
            while True:
                page = await client.list_tools(cursor=cursor)
                self.listings += page.tools
                if not (cursor := page.next_cursor):
                    return
        except MCPError as error:
            # This is how a server answers that has only prompts or resources.
            if error.code != METHOD_NOT_FOUND:
                raise
        finally:
            self._listing_under = None

    def _drop_invalid_listings(self, message: Any, version: str) -> None:
        """The SDK refuses a whole page of tools for one that is not valid, so take those out before it sees them."""
        page = getattr(getattr(message, "message", None), "result", {})
        if not isinstance(page.get("tools"), list):
            return
        listed, page["tools"] = page["tools"], []
        for tool in listed:
            try:
                validate_server_result("tools/list", version, page | {"tools": [tool]})
            except ValidationError as error:
                if faults := [fault for fault in error.errors() if "tools" in fault["loc"]]:
                    name = tool.get("name") if isinstance(tool, dict) else None
                    self.left_out[str(name)] = f"{'.'.join(map(str, faults[0]['loc'][2:]))}: {faults[0]['msg']}"
                    continue
            page["tools"].append(tool)

    async def _note_response(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            params = json.loads(await response.request.aread()).get("params") or {}
            key = params.get("_meta", {}).get(KEY_FIELD, _STARTING)
            if key in self._responses:
                self._responses[key] = response

    def _status_error(self, key: str, reading: bool, error: Exception) -> Exception | None:
        """The error for the HTTP status with which the call was answered, if that was a failure."""
        response = self._responses.get(key)
        if response is None or not response.is_error:
            return None
        message = f"{self.title} answered {response.status_code} {response.reason_phrase}: {error}"
        return status_error(response.status_code, response.headers, message, reading=reading)

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        """The transport's streams, wrapped so that `ended` is set as soon as the server goes away.

        The client would notice only when a call fails, and a write sent by that call would then be in doubt.
        """
        async with AsyncExitStack() as exits:
            incoming, outgoing = await exits.enter_async_context(await self._transport(exits))
            sink, source = anyio.create_memory_object_stream[Any]()

            async def relay() -> None:
                with sink, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in incoming:
                        if self._listing_under:
                            self._drop_invalid_listings(message, self._listing_under)
                        await sink.send(message)
                self.ended.set()

            exits.enter_context(source)
            exits.callback(asyncio.create_task(relay()).cancel)
            yield source, outgoing

    async def _transport(self, exits: AsyncExitStack) -> Any:
        server = self._server

        def filled(text: str) -> str:
            return expanded(text, self.title)

        if server.url:
            headers = {name: filled(value).strip() for name, value in server.headers.items()}
            http = httpx2.AsyncClient(
                headers=headers,
                timeout=httpx2.Timeout(None, connect=10),
                event_hooks={"response": [self._note_response]},
            )
            return streamable_http_client(
                filled(server.url),
                http_client=await exits.enter_async_context(http),
                keep_open_on_network_error=True,
                max_sse_event_size=MAX_VALUE_BYTES,
            )
        command, folder = (os.path.expanduser(filled(text or ".")) for text in (server.command, server.cwd))
        env = {name: filled(value) for name, value in server.env.items()}
        if not shutil.which(os.path.join(folder, command) if os.sep in command else command, path=env.get("PATH")):
            cure = "its arguments belong in args" if " " in command else "install it, or give its full path"
            raise ToolError(
                f"{self.title} cannot start: there is no program {command!r}; {cure}", code="tool_unavailable"
            )
        launch = mcp.StdioServerParameters(command=command, args=list(map(filled, server.args)), env=env, cwd=folder)
        return stdio_client(launch, errlog=self._log)

    def _unavailable(self, what: str) -> TransientError:
        return TransientError(f"{self.title} {what}{self._stderr_tail()}", code="tool_unavailable")

    def _stderr_tail(self) -> str:
        """The last lines of the server's standard error."""
        if not self._log.closed:
            size = os.fstat(self._log.fileno()).st_size
            tail = os.pread(self._log.fileno(), 2000, max(0, size - 2000)).decode(errors="replace")
            self._last_stderr = "\n".join(tail.strip().splitlines()[size > 2000 :][-5:])
        return f"; it last wrote: {self._last_stderr}" if self._last_stderr else ""
