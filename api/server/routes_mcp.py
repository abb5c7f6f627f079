"""`/mcp`: MCP over streamable HTTP. It has no sessions, so each request stands on its own token."""

import asyncio
import importlib

from fastapi import APIRouter, Request, Response
from starlette.types import Receive, Scope, Send

from planray.server.auth import Anyone, Served
from planray.server.errors import described
from planray.server.service import Service
from planray.server.tokens import Caller

router = APIRouter(include_in_schema=False)


@router.post("/mcp")
async def mcp(request: Request, service: Served, caller: Anyone) -> Response:
    # The SDK takes a second to import, for which other requests should not stand still.
    await asyncio.to_thread(importlib.import_module, "planray.server.mcp_gateway")
    return _McpResponse(request, service, caller)


class _McpResponse(Response):
    """Has the SDK read the request and write the answer."""

    def __init__(self, request: Request, service: Service, caller: Caller) -> None:
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from planray.server.mcp_gateway import Gateway

        super().__init__()
        gateway = Gateway(
            service, caller, str(request.base_url), lambda error: described(request, error)["error"]["message"]
        )
        most = service.control.settings.server.max_body
        self._transport = StreamableHTTPSessionManager(gateway.server, stateless=True, max_request_body_size=most)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._transport.run():
            await self._transport.handle_request(scope, receive, send)
