"""Settings come from flags, then `PLANRAY_*` variables, then `planray.toml`. Any mistake in them is refused."""

import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Settings
from planray.contracts.tools import names_a_module
from planray.validation_errors import Keys, complaints, fields_at, nearest

PREFIX = "PLANRAY_"
_OWN_VARIABLES = ("home", "model", "config", "address", "server", "token")
"""Variables that are not settings, although `model` and `server` name tables too."""
_NEWER_TABLES = ("tenants", "plans", "schedules", "openapi")
"""Release 0.1 ignored a variable such as `PLANRAY_TENANT`, so it is not taken for a slip for one of these."""

_POLICY_NAMES = ("args", "tool", "risk", "effect", "principal", "tenant", "untrusted")


def default_home() -> Path:
    if home := os.environ.get("PLANRAY_HOME"):
        return Path(home).expanduser().absolute()
    from platformdirs import user_state_path

    return user_state_path("planray")


def database_url(given: str | None = None) -> str | None:
    """The PostgreSQL database to use, if any. Empty text means the home's own SQLite, whatever the variable says."""
    url = (os.environ.get("PLANRAY_DATABASE", "") if given is None else given).strip()
    if url and not url.startswith(("postgresql://", "postgres://")):
        raise PlanrayError("invalid_config", "a database is named by a URL that begins with postgresql://")
    if url:
        from planray.specialists.extras import require_extra

        require_extra("postgres", "a database")
    return url or None


def default_address() -> str | None:
    return os.environ.get("PLANRAY_ADDRESS") or None


def default_model() -> str | None:
    return os.environ.get("PLANRAY_MODEL") or None


def config_file(config: str | Path | None = None) -> Path | None:
    """The file that settings come from: the one given, `PLANRAY_CONFIG`, or `planray.toml` here if there is one."""
    if named := config or os.environ.get("PLANRAY_CONFIG"):
        return Path(named).expanduser().absolute()
    here = Path("planray.toml").absolute()
    return here if here.is_file() else None


def load_settings(
    config: str | Path | Mapping[str, Any] | Settings | None = None, *, model: str | None = None
) -> Settings:
    """A mapping takes the place of the file. `Settings` are final: only `model` changes them."""
    if isinstance(config, Settings):
        settings = config
    else:
        settings = _layered(config)
        model = model or default_model()
    if model:
        settings = settings.model_copy(update={"models": settings.models.model_copy(update={"planner": model})})
    _check_conditions(settings)
    return settings


def _layered(config: str | Path | Mapping[str, Any] | None) -> Settings:
    if isinstance(config, Mapping):
        data, origin = dict(config), "config"
    elif path := config_file(config):
        data, origin = _anchored(_read(path), path.parent), str(path)
    else:
        data, origin = {}, "config"

    variables = {}
    for variable, keys, value in _variables():
        data = _overlaid(data, keys, value)
        variables[keys] = variable
    try:
        return Settings.model_validate(data)
    except ValidationError as error:
        lines = []
        for keys, complaint in complaints(Settings, error):
            source = next((name for given, name in variables.items() if given[: len(keys)] == keys[: len(given)]), None)
            lines.append(f"{source or origin}: {complaint}")
        raise PlanrayError("invalid_config", "\n".join(lines)) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        # tomllib gives no line number for an error at the very end of the text, so add a newline after it.
        return tomllib.loads(path.read_text(encoding="utf-8-sig") + "\n")
    except OSError as error:
        raise PlanrayError("invalid_config", f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PlanrayError("invalid_config", f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise PlanrayError("invalid_config", f"{path} is not valid TOML: {error}") from None


def _anchored(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`data` with its relative paths read from `folder`. What has the wrong type is left for validation to report."""

    def table(parent: dict[str, Any], key: str) -> dict[str, Any]:
        found = parent.get(key)
        return found if isinstance(found, dict) else {}

    def anchor(path: Any) -> Any:
        return str(folder / Path(path).expanduser()) if isinstance(path, str) and not path.startswith("$") else path

    def source(tools: Any) -> Any:
        return tools if names_a_module(tools) else anchor(tools)

    def plan_file(plan: Any) -> Any:
        in_a_module = isinstance(plan, str) and ":" in plan and names_a_module(plan.rpartition(":")[0])
        return plan if in_a_module else anchor(plan)

    if tools := data.get("tools"):
        data["tools"] = [source(each) for each in tools] if isinstance(tools, list) else source(tools)
    if "mcp_file" in data:
        data["mcp_file"] = anchor(data["mcp_file"])
    for name in table(data, "mcp"):
        if "command" in (server := table(data["mcp"], name)):
            server["cwd"] = anchor(server.get("cwd", "."))
    for name in table(data, "specialists"):
        file, _, member = str((specialist := table(data["specialists"], name)).get("agent", "")).rpartition(":")
        if file:
            specialist["agent"] = f"{source(file)}:{member}"
    for name, file in table(data, "plans").items():
        data["plans"][name] = plan_file(file)
    for schedule in table(data, "schedules").values():
        plan = schedule.get("plan") if isinstance(schedule, dict) else None
        if isinstance(plan, str) and plan not in table(data, "plans"):
            schedule["plan"] = plan_file(plan)
    for name in table(data, "openapi"):
        if "spec" in (api := table(data["openapi"], name)):
            api["spec"] = anchor(api["spec"])
    if "root" in (files := table(table(data, "builtin"), "files")):
        files["root"] = anchor(files["root"])
    sql = table(table(data, "builtin"), "sql")
    scheme, _, database = str(sql.get("url")).partition(":///")
    if scheme.startswith("sqlite") and database and not database.startswith((":memory:", "file:")):
        sql["url"] = f"{scheme}:///{anchor(database)}"
    return data


def _variables() -> Iterator[tuple[str, Keys, Any]]:
    known = [*Settings.model_fields, *_OWN_VARIABLES]
    for variable, text in sorted(os.environ.items()):
        name = variable.removeprefix(PREFIX).lower()
        if not variable.startswith(PREFIX) or name in _OWN_VARIABLES or not text:
            continue
        if name not in known and "__" not in name:
            # Other programs use the prefix too, so refuse only a name that looks like a misspelt setting.
            table = next((field for field in Settings.model_fields if name.startswith(f"{field}_")), "")
            field = name.removeprefix(f"{table}_")
            meant = (
                f"{table}__{field}" if table and field in fields_at(Settings, (table,)) else nearest(name, known, 0.8)
            )
            if meant and meant not in _NEWER_TABLES:
                raise PlanrayError("invalid_config", f"{variable} is not known (did you mean {PREFIX}{meant.upper()}?)")
            continue
        try:
            value = json.loads(text) if text[0] in "[{" else text
        except ValueError as error:
            raise PlanrayError("invalid_config", f"{variable} is not valid JSON: {error}") from None
        yield variable, tuple(name.split("__")), value


def _overlaid(data: Any, keys: Keys, value: Any) -> Any:
    if not keys:
        return value
    table = dict(data) if isinstance(data, Mapping) else {}
    # A variable's name cannot show the case of the key that it overrides, so match existing keys in any case.
    key = next((key for key in table if str(key).lower() == keys[0]), keys[0])
    return table | {key: _overlaid(table.get(key), keys[1:], value)}


def _check_conditions(settings: Settings) -> None:
    for index, rule in enumerate(settings.policy):
        if rule.when is None:
            continue
        from planray.runtime.language.syntax import parse

        try:
            condition = parse(rule.when)
        except PlanrayError as error:
            raise PlanrayError("invalid_config", f"policy[{index}].when: {error}") from None
        for name in sorted({*condition.steps, *condition.context} - set(_POLICY_NAMES)):
            cure = f"for an argument, write args.{name}; the names are {', '.join(_POLICY_NAMES)}"
            raise PlanrayError("invalid_config", f"policy[{index}].when: there is no name {name} here ({cure})")
