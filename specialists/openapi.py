"""The operations of an OpenAPI document, as tools. They send their requests as the `http` tools do.

FastMCP reads each operation and builds its requests. It is given one operation at a time, with only the components that
it refers to, because it refuses a whole document for one fault and drops a parameter whose reference is broken.
"""

import json
import logging
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import httpx
import openapi_pydantic
from fastmcp.utilities.openapi import HTTPRoute, extract_output_schema_from_responses, parse_openapi_to_http_routes
from fastmcp.utilities.openapi.director import RequestDirector
from jsonschema_path import SchemaPath
from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from planray.contracts.errors import PlanrayError, ToolError
from planray.contracts.settings.integrations import Http, McpTool, OpenApi
from planray.contracts.tools import ToolSpec
from planray.contracts.values import jsonable
from planray.runtime.language.spelling import choice
from planray.runtime.language.yaml_reader import explained
from planray.specialists.builtin.http import exchange
from planray.specialists.http_status import ServerError
from planray.specialists.tools.tool import Context, Tool
from planray.specialists.variables import expanded

log = logging.getLogger("planray")

Fields = dict[str, Any]

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options")
_SET_BY_THE_CLIENT = ("idempotency-key", "host", "content-length", "transfer-encoding")


def tools(name: str, api: OpenApi) -> list[Tool[..., Any]]:
    document = _read(name, Path(api.spec).expanduser())
    operations = dict(_operations(document))
    unknown = [named for named in api.tools if named not in operations]
    unknown += [pattern for pattern in api.only or () if not any(fnmatchcase(each, pattern) for each in operations)]
    if unknown:
        cure = choice(unknown[0], operations, "operations")
        raise PlanrayError("invalid_config", f"openapi.{name}: there is no operation {unknown[0]} ({cure})")
    found = []
    for operation, (path, method, item) in operations.items():
        if api.only is None or any(fnmatchcase(operation, pattern) for pattern in api.only):
            try:
                found.append(_tool(name, operation, api, _route(document, api, path, method, item)))
            except ValueError as error:
                log.warning("the operation %s.%s (%s %s) is left out: %s", name, operation, method.upper(), path, error)
    return found


def _read(name: str, path: Path) -> Fields:
    try:
        text = path.read_text("utf-8-sig")
        document = json.loads(text) if text.lstrip().startswith("{") else jsonable(YAML(typ="safe").load(text))
    except (OSError, ValueError, YAMLError, PlanrayError) as error:
        cause = explained(error, text) if isinstance(error, YAMLError) else error
        raise PlanrayError("invalid_config", f"openapi.{name}: cannot read {path}: {cause}") from None
    version = re.match(r"3\.[01]\b", str(document.get("openapi"))) if isinstance(document, dict) else None
    if not version or not isinstance(document.get("paths"), dict):
        raise PlanrayError("invalid_config", f"openapi.{name}: {path} is not an OpenAPI 3.0 or 3.1 document with paths")
    return {**document, "openapi": f"{version[0]}.0"}


def _operations(document: Fields) -> Iterator[tuple[str, tuple[str, str, Fields]]]:
    """Each operation's name, with its path, its method and its path's item."""
    taken = set()
    for path, item in document["paths"].items():
        if isinstance(item, dict) and "$ref" in item:
            log.warning("the operations of %s are left out: the path is a reference", path)
        for method in _METHODS if isinstance(item, dict) else ():
            if isinstance(item.get(method), dict):
                name = re.sub(r"\W+", "_", str(item[method].get("operationId") or "")).strip("_")
                if not name or name in taken:
                    name = re.sub(r"\W+", "_", f"{method} {path}").strip("_")
                taken.add(name)
                yield name, (path, method, item)


def _route(document: Fields, api: OpenApi, path: str, method: str, item: Fields) -> HTTPRoute:
    """Raises ValueError, with the reason, if the operation cannot be used."""
    operation = {"responses": {}} | item[method]
    components: dict[str, Fields] = {}
    given = {header.lower() for header in (*api.headers, *_SET_BY_THE_CLIENT)}

    def for_plans(parameters: Any) -> list[Any]:
        """Less the headers that Planray sets, which a plan must not replace."""
        resolved = (_resolved(document, each) for each in parameters or ())
        return [each for each in resolved if _header_of(each) not in given]

    operation["parameters"] = for_plans(operation.get("parameters"))
    own = {method: operation, "parameters": for_plans(item.get("parameters"))}
    paths = {path: _with_components(document, own, components)}
    part = {"openapi": document["openapi"], "info": {"title": "", "version": ""}, "paths": paths}
    part["components"] = components
    try:
        openapi_pydantic.parse_obj(part)
    except ValidationError as error:
        fault = max(error.errors(), key=lambda fault: len(fault["loc"]))
        raise ValueError(f"{'.'.join(map(str, fault['loc'][3:]))}: {fault['msg']}") from None
    routes = parse_openapi_to_http_routes(part)
    if not routes:
        raise ValueError("it cannot be read")
    route = routes[0]
    if missing := set(re.findall(r"\{([^{}]+)\}", path)) - {each.name for each in route.parameters}:
        raise ValueError(f"the path has {min(missing)}, which is not among its parameters")
    if route.request_body and any(kind.startswith("multipart/") for kind in [*route.request_body.content_schema][:1]):
        raise ValueError("its body is multipart")
    return route


def _header_of(parameter: Fields) -> str | None:
    place = parameter.get("in")
    return str(parameter.get("name")).lower() if place == "header" else "cookie" if place == "cookie" else None


def _resolved(document: Fields, value: Any) -> Fields:
    """The mapping that `value` is, or that its chain of references ends at."""
    seen = set()
    while isinstance(value, dict) and isinstance(reference := value.get("$ref"), str):
        if reference in seen or not reference.startswith("#/"):
            raise ValueError(f"{reference} is {'a loop of references' if reference in seen else 'in another file'}")
        seen.add(reference)
        value = document
        for key in (unquote(key).replace("~1", "/").replace("~0", "~") for key in reference.split("/")[1:]):
            members = {str(at): member for at, member in enumerate(value)} if isinstance(value, list) else value
            if not isinstance(members, dict) or key not in members:
                raise ValueError(f"{reference} refers to nothing")
            value = members[key]
    if not isinstance(value, dict):
        raise ValueError(f"{value!r:.60} is not a mapping")
    return value


def _with_components(document: Fields, value: Any, components: dict[str, Fields], depth: int = 0) -> Any:
    """`value` with its references filled in, except those to named schemas, which are copied to `components`."""
    if isinstance(value, list):
        return [_with_components(document, member, components, depth) for member in value]
    if not isinstance(value, dict):
        return value
    if not isinstance(reference := value.get("$ref"), str):
        return {key: _with_components(document, member, components, depth) for key, member in value.items()}
    target = _resolved(document, value)
    if named := re.fullmatch(r"#/components/schemas/([^/]+)", reference):
        schemas = components.setdefault("schemas", {})
        if named[1] not in schemas:
            schemas[named[1]] = {}  # Taken first, so that a recursive schema ends.
            schemas[named[1]] = _with_components(document, target, components)
        return value
    if depth > 20:
        raise ValueError(f"{reference} is a loop of references")
    return _with_components(document, target, components, depth + 1)


def _tool(name: str, operation: str, api: OpenApi, route: HTTPRoute) -> Tool[..., Any]:
    traits: Fields = {"effect": "write", "untrusted": True, "timeout": 30}
    traits |= api.model_dump(include=set(McpTool.model_fields), exclude_none=True)
    if route.method in ("GET", "HEAD"):
        traits["effect"] = "read"
    traits |= api.tools.get(operation, McpTool()).model_dump(exclude_none=True)
    atomic, reading = traits.pop("atomic", False), traits["effect"] == "read"

    async def call(args: Fields, ctx: Context) -> Any:
        base = httpx.URL(expanded(api.base_url, f"openapi.{name}.base_url"))
        host = base.netloc.decode()
        rules = Http(hosts=[host], headers={host: api.headers}, max_bytes=api.max_bytes, timeout=traits["timeout"])
        url, headers, content = _request(route, jsonable(args), str(base))
        if not reading:
            headers["Idempotency-Key"] = ctx.key
        try:
            return (await exchange(rules, ctx, route.method, url, headers, content, reading=reading))["body"]
        except ServerError as error:
            if atomic and error.status == 500:  # Another may come from a proxy, while the service goes on.
                raise ToolError(str(error), code="http_error") from None
            raise

    returns = extract_output_schema_from_responses(route.responses, route.response_schemas, route.openapi_version)
    if returns and returns.get("x-fastmcp-wrap-result"):
        returns = returns["properties"]["result"] | {"$defs": returns.get("$defs", {})}
    # An argument that the operation does not have would not be sent.
    parameters: Fields = route.flat_param_schema | {"additionalProperties": False}
    if route.method == "PATCH":
        # A field that is left out stays as it is, so it has no default, and stating one makes another write.
        parameters["properties"] = {
            field: {key: value for key, value in schema.items() if key != "default"}
            for field, schema in parameters.get("properties", {}).items()
        }
    spec = ToolSpec(
        name=f"{name}.{operation}",
        description="\n".join(filter(None, [route.summary, route.description])),
        parameters=parameters,
        returns=returns,
        specialist=api.specialist,
        **traits,
    )
    return Tool.from_spec(spec, call)


def _request(route: HTTPRoute, args: Fields, base: str) -> tuple[httpx.URL, dict[str, str], bytes | None]:
    """The URL, headers and body. Raises `ToolError` for an argument that would not stay text where it goes."""
    for name, value in args.items():
        place = route.parameter_map[name]["location"]
        parts = _texts(value) if place in ("path", "header") else []
        # Many servers decode %2F before they choose a route, so even an escaped slash can reach another operation.
        if place == "path" and (not any(parts) or any("/" in part for part in parts)):
            raise ToolError(f"{name} is one part of a path: it cannot be empty or hold /", code="invalid_arguments")
        if place == "header" and not all(re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", part) for part in parts):
            raise ToolError(
                f"{name} is a header: only printable ASCII, with no space at its ends", code="invalid_arguments"
            )
    try:
        built = RequestDirector(SchemaPath.from_dict({})).build(route, args, base)
    except ValueError as error:
        raise ToolError(str(error), code="invalid_arguments") from None
    headers = {name: value for name, value in built.headers.items() if name not in _SET_BY_THE_CLIENT}
    return httpx.URL(str(built.url)), headers, built.read() or None


def _texts(value: Any) -> list[str]:
    """The pieces that are joined to write `value` in a path or a header."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return [text for member in value for text in _texts(member)] if isinstance(value, list) else [str(value)]
