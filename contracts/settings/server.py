"""The configuration of `planray serve`, and what a server and its clients agree on."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from planray.contracts.records import Model
from planray.contracts.units import AnyCase, Duration, OneOrMany, Texts

MSGPACK = "application/msgpack"
"""The media type that keeps every value exact."""

TOKEN_FILE = "token"
"""Where, in a home, the server's first token is."""

DEFAULT_LEASE = 10.0

Action = Literal[
    "read", "submit", "approve", "answer", "signal", "resolve", "rollback", "prune", "scale", "impersonate", "monitor"
]


class Token(Model):
    """Who holds a token and what they may do. The token itself is never in the settings."""

    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$"), AnyCase] | None = None
    """The token's digest."""
    variable: str | None = None
    """The environment variable that holds the token (16 characters or more), in place of its digest."""
    tenant: Annotated[str, Field(min_length=1)] = "default"
    """Whose runs it sees."""
    may: Annotated[list[Annotated[Action, AnyCase]], OneOrMany] = Field(default=["read", "submit"])
    """What it may ask of the server."""
    permissions: Texts = Field(default_factory=list)
    """What the tools in its runs may require."""
    max_priority: int = 0
    """The highest priority that it may give a run."""

    @model_validator(mode="after")
    def _named_once(self) -> Self:
        if (self.sha256 is None) == (self.variable is None):
            raise ValueError("give either sha256 or variable")
        return self


class ServerSettings(Model):
    host: str = "127.0.0.1"
    """Where it listens, as does `--metrics-port`."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """0 takes a free one."""
    url: Annotated[str, Field(pattern="^https?://")] | None = None
    """Where outside services reach the server, for signal URLs. By default, the address that it listens on."""
    tokens: dict[str, Token] = Field(default_factory=dict)
    """A token, under the name of its principal."""
    queue: PositiveInt = 1_000_000
    """The unfinished runs that each tenant may have, waiting and paused ones included."""
    max_body: PositiveInt = 8 * 2**20
    """Bytes in a request."""
    drain: Duration = 60
    """How long a server that is told to stop waits for the writes under way."""
    lease: Annotated[Duration, Field(ge=1)] = DEFAULT_LEASE
    """On PostgreSQL: how long after a server was last heard of the others take its runs."""
    assume_stopped_after: Annotated[Duration, Field(ge=1)] | Literal["never"] | None = None
    """How long after an executor was lost, with no proof of its death, it counts as stopped. It holds outside a
    server too. By default twice `stall`, and at least a minute, but only for executors of the same Ray cluster."""

    @property
    def address(self) -> str:
        return self.url or http_url(self.host, self.port)


def http_url(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
