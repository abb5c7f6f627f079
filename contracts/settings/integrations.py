"""The configuration of MCP servers and built-in tools. It names secrets by their variables and holds none."""

from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from planray.contracts.records import Model
from planray.contracts.tools import DEFAULT_POOL
from planray.contracts.units import Duration, EffectClass, Rate, Risk, Texts

Word = Annotated[
    str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool | int | float) else value)
]
"""Text for a command line or a variable, where people write `8080` and `true` without quotes."""


class McpTool(Model):
    """What the operator says of an MCP tool. It overrides what the server says."""

    effect: EffectClass | None = None
    """As in `@tool`."""
    risk: Risk | None = None
    """As in `@tool`."""
    untrusted: bool | None = None
    """As in `@tool`."""
    permissions: Texts | None = None
    """As in `@tool`."""
    concurrency: PositiveInt | None = None
    """As in `@tool`."""
    rate: Rate | None = None
    """As in `@tool`."""
    timeout: Duration | None = None
    """As in `@tool`."""
    settle: Duration | None = None
    """As in `@tool`."""
    atomic: bool | None = None
    """Whether a call that the server answers with an error has changed nothing. MCP itself does not promise it."""


class McpServer(McpTool):
    """One server. The fields of `McpTool` apply to all its tools; `${NAME}` reads the environment."""

    command: str | None = None
    """A program to start, which speaks MCP on standard input and output."""
    args: list[Word] = Field(default_factory=list)
    """Its arguments."""
    cwd: str | None = None
    """By default, the folder of `planray.toml`; for `mcp_file`, the working directory."""
    env: dict[str, Word] = Field(default_factory=dict)
    """A table, or names to pass on. It inherits only `HOME`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`."""
    url: str | None = None
    """A server to reach by streamable HTTP, in place of `command`."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with each request."""
    start_timeout: Duration = 60
    """How long it may take to start."""
    trust_hints: bool = False
    """Believe its hints: read-only gives `read`, idempotent `idempotent`, and closed-world trusted results."""
    stateless: bool = False
    """The server keeps nothing between calls, so it may be restarted unnoticed and may serve several executors."""
    specialist: str | None = None
    """Its pool. By default `mcp-NAME`, which has one executor."""
    only: Texts | None = None
    """Names or patterns of the tools to offer."""
    tools: dict[str, McpTool] = Field(default_factory=dict)
    """Options for one of its tools."""

    @field_validator("env", mode="before")
    @classmethod
    def _passed_on(cls, env: Any) -> Any:
        return {name: f"${{{name}}}" for name in map(str, env)} if isinstance(env, list) else env

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if self.command and self.url:
            raise ValueError("give either command or url, not both")
        return self

    def pool(self, name: str) -> str:
        return self.specialist or f"mcp-{name}"


class OpenApi(McpTool):
    """One HTTP API. The fields of `McpTool` apply to all its operations, except that GET and HEAD stay reads."""

    spec: str
    """The path of its OpenAPI document: 3.0 or 3.1, in YAML or JSON."""
    base_url: str = Field(pattern=r"^(https?://[^/?#@\s]+(/[^?#\s]*)?|\$\{.*)$")
    """Where requests go."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with each request."""
    max_bytes: PositiveInt = 10 * 2**20
    """Of a response."""
    specialist: str = DEFAULT_POOL
    """Its pool."""
    only: Texts | None = None
    """Names or patterns of the operations to offer."""
    tools: dict[str, McpTool] = Field(default_factory=dict)
    """Options for one operation."""


class Builtin(Model):
    specialist: str = DEFAULT_POOL
    """The pool that runs these tools."""


class Files(Builtin):
    root: str
    """The only folder that they can reach."""
    write: bool = False
    """Offer `files.write`."""
    untrusted: bool = True
    """Whether files hold text that strangers wrote."""
    max_bytes: PositiveInt = 10 * 2**20
    """Of a file."""


class Http(Builtin):
    hosts: Texts = Field(min_length=1)
    """`example.com`, `*.example.com` or `localhost:8080`. With no port, only 80 and 443 are allowed."""
    write: bool = False
    """Offer `http.send`."""
    idempotent: bool = False
    """Whether these hosts honour `Idempotency-Key`, so that a request may be sent again."""
    headers: dict[str, dict[str, str]] = Field(default_factory=dict)
    """A table for each entry of `hosts`. For an entry with no port, they are sent only over https."""
    max_bytes: PositiveInt = 10 * 2**20
    """Of a response. A larger one fails `http.get`, and gives `http.send` no `body`."""
    timeout: Duration = Field(default=30, gt=0)
    """For one call."""
    rate: Rate | None = None
    """Across all runs."""

    @model_validator(mode="after")
    def _bare_hosts(self) -> Self:
        for host in self.hosts:
            parts = urlsplit(f"//{host}")
            if parts.netloc != host or not parts.hostname or parts.port == 0 or "@" in host:
                raise ValueError(f"write a host as example.com or example.com:8443, not {host!r}")
            if "*" in host.removeprefix("*."):
                raise ValueError(f"a star can only stand for subdomains, as in *.example.com, not {host!r}")
        if strays := self.headers.keys() - set(self.hosts):
            raise ValueError(f"headers are given for {min(strays)!r}, which is not in hosts")
        return self


class Sql(Builtin):
    url: str
    """A SQLAlchemy URL for SQLite or PostgreSQL, with no password in it."""
    password_env: str | None = None
    """The variable that holds the password."""
    write: bool = False
    """Offer `sql.execute`."""
    untrusted: bool = True
    """Whether rows hold text that strangers wrote."""
    max_rows: PositiveInt = 1000
    """More is an error, never a shorter result."""
    timeout: Duration = Field(default=30, gt=0)
    """For one statement."""


class Python(Builtin):
    timeout: Duration = Field(default=10, gt=0)
    """For one call."""
    memory_mb: PositiveInt = 256
    """For one call."""


class Builtins(Model):
    """A family of tools is off until it has a table."""

    files: Files | None = None
    """Files under one folder."""
    http: Http | None = None
    """Requests to listed hosts."""
    sql: Sql | None = None
    """One database. Needs the `sql` extra, and `postgres` for PostgreSQL."""
    python: Python | None = None
    """A sandbox. Needs the `python` extra."""
