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
    risk: Risk | None = None
    untrusted: bool | None = None
    permissions: Texts | None = None
    concurrency: PositiveInt | None = None
    rate: Rate | None = None
    timeout: Duration | None = None
    settle: Duration | None = None
    atomic: bool | None = None
    """Whether a call that the server answers with an error has changed nothing. MCP itself does not promise it."""


class McpServer(McpTool):
    """One server. The fields of `McpTool` apply to all its tools; `${NAME}` reads the environment."""

    command: str | None = None
    args: list[Word] = Field(default_factory=list)
    cwd: str | None = None
    env: dict[str, Word] = Field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    start_timeout: Duration = 60
    trust_hints: bool = False
    """Take each tool's effect class from the server's read-only and idempotent hints."""
    stateless: bool = False
    """The server keeps nothing between calls, so it may be restarted unnoticed and may serve several executors."""
    specialist: str | None = None
    only: Texts | None = None
    """Names or patterns of the tools to offer."""
    tools: dict[str, McpTool] = Field(default_factory=dict)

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
    """The path of its OpenAPI document."""
    base_url: str = Field(pattern=r"^(https?://[^/?#@\s]+(/[^?#\s]*)?|\$\{.*)$")
    headers: dict[str, str] = Field(default_factory=dict)
    max_bytes: PositiveInt = 10 * 2**20
    specialist: str = DEFAULT_POOL
    only: Texts | None = None
    """Names or patterns of the operations to offer."""
    tools: dict[str, McpTool] = Field(default_factory=dict)


class Builtin(Model):
    specialist: str = DEFAULT_POOL


class Files(Builtin):
    root: str
    write: bool = False
    untrusted: bool = True
    max_bytes: PositiveInt = 10 * 2**20


class Http(Builtin):
    hosts: Texts = Field(min_length=1)
    """`example.com`, `*.example.com` or `localhost:8080`. With no port, only 80 and 443 are allowed."""
    write: bool = False
    idempotent: bool = False
    """Whether these hosts honour `Idempotency-Key`, so that a request may be sent again."""
    headers: dict[str, dict[str, str]] = Field(default_factory=dict)
    """By entry of `hosts`; `${NAME}` reads the environment."""
    max_bytes: PositiveInt = 10 * 2**20
    timeout: Duration = Field(default=30, gt=0)
    rate: Rate | None = None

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
    """A SQLAlchemy URL with no password in it."""
    password_env: str | None = None
    write: bool = False
    untrusted: bool = True
    max_rows: PositiveInt = 1000
    timeout: Duration = Field(default=30, gt=0)


class Python(Builtin):
    timeout: Duration = Field(default=10, gt=0)
    memory_mb: PositiveInt = 256


class Builtins(Model):
    """A family of tools is off until it has a table."""

    files: Files | None = None
    http: Http | None = None
    sql: Sql | None = None
    python: Python | None = None
