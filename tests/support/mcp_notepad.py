"""An MCP server with state, which dies on request. Given a port, it speaks streamable HTTP there."""

import os
import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS, ElicitRequest, ElicitRequestFormParams, InputRequiredResult

server = MCPServer("notepad", log_level="ERROR")
notes = []
NO_FIELDS = {"type": "object", "properties": {}}


@server.tool()
def add(note: str) -> int:
    notes.append(note)
    return os.getpid()


@server.tool()
def recall() -> list[str]:
    return notes


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.request_context.request.headers[name]


@server.tool()
def copies(ctx: Context) -> str | InputRequiredResult:
    if answer := (ctx.input_responses or {}).get("count"):
        return f"{answer.action} {answer.content}"
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
    request = ElicitRequest(params=ElicitRequestFormParams(message="How many?", requested_schema=schema))
    return InputRequiredResult(input_requests={"count": request})


@server.tool()
def bind(ask: bool, ctx: Context) -> str | InputRequiredResult:
    """Does its work, asks to be called again, perhaps puts a question, and refuses the last call."""
    if ask and ctx.request_state == "begun":
        request = ElicitRequest(params=ElicitRequestFormParams(message="Sure?", requested_schema=NO_FIELDS))
        return InputRequiredResult(input_requests={"sure": request}, request_state="asked")
    if ctx.request_state:
        raise MCPError(INVALID_PARAMS, "the state has expired")
    notes.append("bound")
    return InputRequiredResult(request_state="begun")


@server.tool()
def die() -> None:
    print("out of ink", file=sys.stderr, flush=True)
    os._exit(1)


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
