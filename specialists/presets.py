"""The pools that exist without being configured. Whatever the operator wrote wins, field by field."""

import tomllib
from collections.abc import Iterable
from importlib.resources import files

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Scaling, Settings, Specialist
from planray.contracts.settings.integrations import McpServer
from planray.specialists.mcp.config import servers
from planray.specialists.variables import secrets_in


def completed(settings: Settings) -> Settings:
    """`settings` with the shipped specialists, a pool for each MCP server, and the secrets that integrations name."""
    pools = dict(settings.specialists)
    for name, preset in tomllib.loads(files(__package__).joinpath("presets.toml").read_text("utf-8")).items():
        pools[name] = Specialist.model_validate(preset | settings.specialist(name).model_dump(exclude_unset=True))

    configured = servers(settings)
    for name, server in configured.items():
        pool = server.pool(name)
        executors = settings.specialist(pool).executors
        pools.setdefault(pool, Specialist())
        if server.stateless:
            continue
        if executors not in (1, Scaling(min=1, max=1)):
            raise PlanrayError(
                "invalid_config",
                f"the MCP server {name} needs one lasting connection, and its pool {pool} is not one fixed executor; "
                f"set executors = 1 there, or stateless = true in [mcp.{name}] if it keeps nothing between calls",
            )
        # A built-in pool scales to zero when idle, which would close its MCP connection. So keep one executor.
        pools[pool] = pools[pool].model_copy(update={"executors": 1})
    return settings.model_copy(update={"specialists": pools, "secrets": _secrets(settings, configured.values())})


def _secrets(settings: Settings, configured: Iterable[McpServer]) -> list[str]:
    names = list(settings.secrets)
    names += [options.api_key_env for options in settings.model.values() if options.api_key_env]
    for server in configured:
        names += secrets_in([server.url or "", *server.args, *server.env.values(), *server.headers.values()])
    for api in settings.openapi.values():
        names += secrets_in([api.base_url, *api.headers.values()])
    if http := settings.builtin.http:
        names += secrets_in(value for headers in http.headers.values() for value in headers.values())
    if (sql := settings.builtin.sql) and sql.password_env:
        names.append(sql.password_env)
    return list(dict.fromkeys(names))
