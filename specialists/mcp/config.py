"""Which MCP servers are configured: those of an `mcpServers` file, under the `[mcp.NAME]` tables."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.settings.core import Settings
from planray.contracts.settings.integrations import McpServer
from planray.runtime.language.source import read

# Editors allow comments and trailing commas in these files. Strings are matched so that they are passed over.
_STRING = r'("(?:\\.|[^"\\\n])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")

# A file says only how to reach a server. Its other keys belong to other programs, and grant nothing here.
_LAUNCH_FIELDS = ("command", "args", "cwd", "env", "url", "headers")


def servers(settings: Settings) -> dict[str, McpServer]:
    found = _read(Path(settings.mcp_file).expanduser()) if settings.mcp_file else {}
    for name, server in settings.mcp.items():
        found[name] = found.get(name, {}) | server.model_dump(exclude_unset=True)
    return {name: _server(name, fields) for name, fields in found.items() if not fields.pop("disabled", False)}


def _server(name: str, fields: dict[str, Any]) -> McpServer:
    if fields.pop("sse", False):
        raise _invalid(f"the MCP server {name} uses the old SSE transport; give its streamable HTTP url, or disable it")
    try:
        server = McpServer.model_validate(fields)
    except ValidationError as error:
        faults = (": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors())
        raise _invalid(f"the MCP server {name}: {'; '.join(faults)}") from None
    if not server.command and not server.url:
        raise _invalid(f"the MCP server {name} needs a command or a url")
    # An executor may start the server from another working directory, so record this one as the default.
    return server.model_copy(update={"cwd": server.cwd or str(Path.cwd())})


def _read(path: Path) -> dict[str, dict[str, Any]]:
    try:
        text = path.read_text("utf-8-sig")
        for noise in (_COMMENT, _TRAILING_COMMA):
            text = noise.sub(lambda match: match[1] or re.sub(r".", " ", match[0]), text)
        document = read(text, only_json=True).data
    except OSError as error:
        raise _invalid(f"cannot read mcp_file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise _invalid(f"{path} is not UTF-8; save it as UTF-8") from None
    except InvalidPlan as error:
        raise _invalid(f"{path}: {error.problems[0]}") from None

    entries = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise _invalid(f'{path} should hold {{"mcpServers": {{"NAME": {{"command": …}}}}}}')
    return {name: _launch(entry) for name, entry in entries.items()}


def _launch(entry: dict[str, Any]) -> dict[str, Any]:
    entry = {"url": entry.get("serverUrl") or entry.get("httpUrl")} | entry
    fields = {field: entry[field] for field in _LAUNCH_FIELDS if entry.get(field) is not None}
    return fields | {"disabled": entry.get("disabled"), "sse": entry.get("type") == "sse"}


def _invalid(message: str) -> PlanrayError:
    return PlanrayError("invalid_config", message)
