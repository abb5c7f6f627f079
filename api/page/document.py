"""The page as one file. Its policy lets only its own script and style run, and lets it reach only its own server."""

import base64
import hashlib
import json
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

_SCRIPTS = ("dom.js", "dag.js", "timeline.js", "step.js", "waits.js", "run.js", "app.js")


@cache
def _source(*names: str) -> str:
    return "\n".join(files("planray.page").joinpath(name).read_text(encoding="utf-8") for name in names)


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def policy(live: bool) -> str:
    rules = [
        "default-src 'none'",
        f"script-src {_digest(_source(*_SCRIPTS))}",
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
        script=_source(*_SCRIPTS),
        view=json.dumps(view, separators=(",", ":")).replace("<", "\\u003c"),
    )
