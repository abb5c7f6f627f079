"""The page as one file. Its policy lets only its own script and style run, and lets it reach only its own server."""

import base64
import hashlib
import json
import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.resources import files
from string import Template
from typing import Any

_LIBRARIES = ("vendor/preact.umd.js", "vendor/hooks.umd.js", "vendor/htm.umd.js", "vendor/markdown-it.umd.min.js")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)
_SOURCE_MAP = re.compile(r"^//# sourceMappingURL=.*", re.MULTILINE)


@cache
def _source(name: str) -> str:
    return files("planray.page").joinpath(f"web/{name}").read_text(encoding="utf-8")


@cache
def _libraries() -> str:
    """Every copy of the page holds them, so it holds their licences too."""
    licences = [f"/* {name}:\n{_source(f'vendor/{name}.LICENSE')}*/" for name in ("preact", "htm", "markdown-it")]
    return "\n".join([*licences, *(_SOURCE_MAP.sub("", _source(name)) for name in _LIBRARIES)])


@cache
def _script() -> str:
    """Each of the page's modules, after those that it imports.

    One file cannot hold modules that import each other, so they share one scope, and no two may define the same name.
    """
    imports, todo = {}, ["app.js"]
    while todo:
        name = todo.pop()
        imports[name] = _IMPORT.findall(_source(name))
        todo += (other for other in imports[name] if other not in imports)
    return "\n".join(_IMPORT.sub("", _source(name)) for name in TopologicalSorter(imports).static_order())


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def policy(live: bool) -> str:
    rules = [
        "default-src 'none'",
        f"script-src {_digest(_libraries())} {_digest(_script())}",
        f"style-src {_digest(_source('page.css'))}",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        # With this the browser itself refuses to parse a string as markup.
        "require-trusted-types-for 'script'",
    ]
    return "; ".join([*rules, "connect-src 'self'"] if live else rules)


def document(view: dict[str, Any] | None = None) -> str:
    """The page of one view or, with none, the live page."""
    return Template(_source("page.html")).substitute(
        policy=policy(live=view is None),
        style=_source("page.css"),
        libraries=_libraries(),
        script=_script(),
        view=json.dumps(view, separators=(",", ":")).replace("<", "\\u003c"),
    )
