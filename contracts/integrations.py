"""The configuration of MCP servers and built-in tools."""

from planray.contracts.wire import Model


class McpServer(Model):
    command: str | None = None


class Builtins(Model):
    pass
