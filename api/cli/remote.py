"""`--server` and `--database`: the same commands, for runs that are elsewhere. Commands do not know the difference."""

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
Database = Annotated[
    str | None,
    Option("--database", metavar="URL", help="Keep runs in this PostgreSQL database. By default, PLANRAY_DATABASE."),
]

server: ContextVar[str | None] = ContextVar("server", default=None)
"""The URL of the server that this command talks to."""


def with_server(command: "Command") -> "Command":
    """`command` with one more flag. An empty URL means this machine's home, whatever the variable says."""

    @functools.wraps(command)
    async def call(server_url: str | None = None, **arguments: Any) -> int | None:
        server.set((os.environ.get(VARIABLE) if server_url is None else server_url) or None)
        return await command(**arguments)

    return _with_flag(call, command, "server_url", Server)


def with_database(command: "Command") -> "Command":
    @functools.wraps(command)
    async def call(database_url: str | None = None, **arguments: Any) -> int | None:
        if database_url is not None:
            os.environ["PLANRAY_DATABASE"] = database_url
        return await command(**arguments)

    return _with_flag(call, command, "database_url", Database)


def _with_flag(call: "Command", command: "Command", name: str, annotation: Any) -> "Command":
    signature = inspect.signature(command)
    flag = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
    vars(call)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), flag])
    call.__annotations__ = command.__annotations__ | {name: annotation}
    return call


def server_flags() -> list[str]:
    """What a suggested command needs in order to reach the same runs as this one."""
    url = server.get()
    return ["--server", url] if url and url != os.environ.get(VARIABLE) else []
