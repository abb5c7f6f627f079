"""`files.*`: text files inside one folder. Neither `..` nor a link leads out of it."""

from fnmatch import fnmatchcase
from typing import Any

from typing_extensions import TypedDict

from planray.contracts.errors import ToolError
from planray.contracts.settings.integrations import Files
from planray.specialists.builtin.folder import Folder, Written
from planray.specialists.tools.tool import Context, Tool, tool

MAX_LISTED = 10_000
MAX_MATCHES = 200
EXCERPT = 400


# A line that `files.search` found. A docstring would become part of the tool's schema.
class Match(TypedDict):
    path: str
    line: int
    text: str


# The result of `files.search`.
class Found(TypedDict):
    matches: list[Match]
    truncated: bool
    skipped: list[str]


def tools(options: Files) -> list[Tool[..., Any]]:
    folder = Folder(options.root, options.max_bytes)
    reading: dict[str, Any] = {"effect": "read", "untrusted": options.untrusted, "specialist": options.specialist}

    def paths(path: str, pattern: str) -> list[str]:
        found = []
        for name in folder.walk(path):
            if fnmatchcase(name, pattern) or fnmatchcase(f"/{name}", pattern) or fnmatchcase(name, f"*/{pattern}"):
                found.append(name)
            if len(found) > MAX_LISTED:
                raise ToolError(
                    f"more than {MAX_LISTED:,} files match; narrow the path or the pattern", code="too_large"
                )
        return sorted(found)

    @tool(name="files.list", **reading)
    def list_files(path: str = ".", pattern: str = "*") -> list[str]:
        """The paths of the files under a folder, at any depth, that match a pattern such as `*.md`."""
        return paths(path, pattern)

    @tool(name="files.read", **reading)
    def read(path: str) -> str:
        """The text of a file."""
        return folder.text(path)

    @tool(name="files.search", **reading)
    def search(text: str, path: str = ".", pattern: str = "*") -> Found:
        """The lines that contain `text`, in any case. Files that are too large or not text are listed as skipped."""
        found = Found(matches=[], truncated=False, skipped=[])
        wanted = text.lower()
        for name in paths(path, pattern):
            try:
                lines = folder.text(name).split("\n")
            except ToolError:
                found["skipped"].append(name)
                continue
            for number, line in enumerate(lines, 1):
                if (column := line.lower().find(wanted)) < 0:
                    continue
                if len(found["matches"]) == MAX_MATCHES:
                    found["truncated"] = True
                    return found
                start = max(0, column - EXCERPT // 2) if len(line) > EXCERPT else 0
                found["matches"].append(Match(path=name, line=number, text=line[start : start + EXCERPT].rstrip()))
        return found

    @tool(name="files.write", effect="write", specialist=options.specialist)
    def write(path: str, content: str, ctx: Context) -> Written:
        """Create a text file or replace all of it. Missing folders are made."""
        return folder.write(path, content, ctx.key)

    @write.reconcile
    def find_write(ctx: Context) -> Any:
        return folder.outcome(ctx.key)

    @write.compensate(effect="idempotent")
    def restore(result: Written) -> None:
        folder.restore(result)

    return [list_files, read, search, *([write] if options.write else [])]
