"""What the rest of Planray knows about a tool, and about who may call it. No tool's code gets this far."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt, model_validator

from planray.contracts.records import Model
from planray.contracts.units import Duration, EffectClass, Rate, Risk, Texts
from planray.contracts.values import fingerprint

DEFAULT_POOL = "default"


def names_a_module(source: object) -> bool:
    """Whether a source of tools is the name of a module. Any other text is a path."""
    return isinstance(source, str) and bool(re.fullmatch(r"\w+(\.\w+)*", source)) and not source.endswith(".py")


class ToolSpec(Model):
    name: str
    description: str = ""
    instructions: str = ""
    """What its server tells models of all its tools."""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object"})
    returns: dict[str, Any] | None = None
    effect: EffectClass = "write"
    risk: Risk = "low"
    specialist: str = DEFAULT_POOL
    permissions: Texts = Field(default_factory=list)
    untrusted: bool = False
    """Whether its results hold text that strangers wrote."""
    concurrency: PositiveInt | None = None
    rate: Rate | None = None
    pause_by: str | None = None
    """The argument that says which service a call goes to, so that a `retry_after` pauses only the calls to that."""
    timeout: Duration | None = None
    heartbeat: Annotated[Duration, Field(gt=0)] | None = None
    """How long a call may go without `ctx.progress` before it has timed out."""
    settle: Duration = 0
    """How long after an attempt is over its write may still land."""
    cache: Annotated[Duration, Field(gt=0)] | None = None
    """How long the result of a read may be used again."""
    version: str = ""
    """Results that were cached under another version are not used."""
    reconciles: bool = False
    fences: bool = False
    """Whether its `reconcile` voids the operation key as it looks, so that the write cannot land afterwards."""
    compensator: str | None = None
    """The hidden tool, `NAME/undo`, that takes this one's result as its argument `result`."""
    hidden: bool = False
    """Only the runtime calls it: no plan may name it and no model sees it."""

    def scope(self, args: Mapping[str, Any]) -> str:
        """Which calls pause together with this one: those with its `pause_by` or, if that is a URL, with its host."""
        value = args.get(self.pause_by) if self.pause_by else None
        if not isinstance(value, str | int):
            return ""
        try:
            return urlsplit(str(value).strip()).netloc.rpartition("@")[2].lower() or str(value)
        except ValueError:
            return str(value)

    @model_validator(mode="after")
    def _only_a_read_is_cached(self) -> Self:
        if self.cache and self.effect != "read":
            raise ValueError('only a tool with effect="read" can have a cache')
        return self

    def signature(self) -> dict[str, str]:
        """What must be the same for a run to resume without `--accept-changes`."""
        return {"schema": fingerprint(self.parameters), "effect": self.effect, "risk": self.risk}


Catalog = Mapping[str, ToolSpec]


class Principal(Model):
    """On whose behalf a run acts. A permission may be a pattern; `*` grants all."""

    name: str = "local"
    """What rules and tools know it by."""
    tenant: str = "default"
    """Whose runs, memory and limits it has."""
    permissions: Texts = Field(default_factory=lambda: ["*"])
    """Names or patterns of the permissions that it holds."""

    if TYPE_CHECKING:

        def __init__(self, *, name: str = ..., tenant: str = ..., permissions: Sequence[str] = ...) -> None: ...


def stated_defaults(spec: ToolSpec, args: Mapping[str, Any]) -> list[str]:
    """The arguments that only say what the tool's schema has as their default."""
    schemas = spec.parameters.get("properties", {})
    defaults = {name: each["default"] for name in args if type(each := schemas.get(name)) is dict and "default" in each}
    return [name for name, default in defaults.items() if fingerprint(args[name]) == fingerprint(default)]
