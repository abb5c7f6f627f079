"""What to say when an optional package is missing."""

import shlex
import sys
from importlib.util import find_spec

from planray.contracts.errors import PlanrayError

_MODULES = {
    "agui": ["ag_ui"],
    "openapi": ["jsonschema_path", "openapi_pydantic"],
    "google": ["google.genai"],
    "bedrock": ["boto3"],
    "postgres": ["psycopg"],
    "sql": ["sqlalchemy"],
    "python": ["pydantic_monty"],
    "local": ["gguf", "huggingface_hub", "xllamacpp"],
}


def require_extra(extra: str, user: str) -> None:
    if all(map(find_spec, _MODULES.get(extra, []))):
        return
    from importlib.metadata import requires

    # Planray is on no package index, so the command names the extra's own packages.
    marker = f'; extra == "{extra}"'
    packages = [line.removesuffix(marker) for line in requires("planray") or [] if line.endswith(marker)]
    raise missing(f"{user} needs the `{extra}` extra", packages)


def missing(need: str, packages: list[str]) -> PlanrayError:
    return PlanrayError("missing_extra", f"{need}: {shlex.join([sys.executable, '-m', 'pip', 'install', *packages])}")
