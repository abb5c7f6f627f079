"""`--server`: the same commands, sent to a server. The modules of commands do not know the difference."""

import functools
import inspect
import os
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from planray.cli.options import Command

VARIABLE = "PLANRAY_SERVER"

Server = Annotated[
    str | None, Option("--server", metavar="URL", help=f"Ask the server at this URL. By default, {VARIABLE}.")
]

server: ContextVar[str | None] = ContextVar("server", default=None)
"""The URL of the server that this command talks to."""


def with_server(command: "Command") -> "Command":
    """`command` with one more flag. An empty URL means this machine's home, whatever the variable says."""

    @functools.wraps(command)
    async def call(server_url: str | None = None, **arguments: Any) -> int | None:
        server.set((os.environ.get(VARIABLE) if server_url is None else server_url) or None)
        return await command(**arguments)

    signature = inspect.signature(command)
    flag = inspect.Parameter("server_url", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Server)
    vars(call)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), flag])
    call.__annotations__ = command.__annotations__ | {"server_url": Server}
    return call


def server_flags() -> list[str]:
    """What a suggested command needs in order to reach the same runs as this one."""
    url = server.get()
    return ["--server", url] if url and url != os.environ.get(VARIABLE) else []
