"""The operator's configuration: the shape of `planray.toml`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, PrivateAttr, field_validator, model_validator

from planray.contracts.plan import PLAN_NAME, Retry
from planray.contracts.records import Model
from planray.contracts.schedules import ScheduleName, ScheduleSettings
from planray.contracts.settings.integrations import Builtins, McpServer, OpenApi
from planray.contracts.settings.server import ServerSettings
from planray.contracts.tools import Principal
from planray.contracts.units import AnyCase, Duration, EffectClass, OneOrMany, Rate, Risk, Texts
from planray.contracts.usage import Budget

DAY = 86_400


class Models(Model):
    """Models by role. A role with none takes the planner's."""

    planner: str | None = None
    """Writes first plans, and takes every role that has no model. `--model` sets it."""
    replanner: str | None = None
    """Revises plans."""
    executor: str | None = None
    """Runs agents."""
    cheap_planner: str | None = None
    """Tried first; `planner` takes over when its plan fails validation."""


class ModelSettings(Model):
    rate: Rate | None = None
    """Across all runs."""
    concurrency: PositiveInt | None = None
    """Calls at once, across all runs."""
    timeout: Duration = 600
    """For one call."""
    patience: Duration = 300
    """How long one call waits out a rate limit or an outage. Unless set, a refused connection gets 30 seconds."""
    max_tokens: PositiveInt | None = None
    """For one reply, with its thinking. By default 8,192, or 32,000 if it thinks, up to a quarter of `context`."""
    context: PositiveInt | None = None
    """Tokens of a prompt and its reply together. By default the published number, or else 128,000."""
    simple_plans: bool | None = None
    """Whether a `local:` planner writes only nested calls. By default, if its name gives it under 3B parameters."""
    input_price: NonNegativeFloat | None = None
    """US dollars for a million tokens, those written to a cache included. By default, the known price."""
    output_price: NonNegativeFloat | None = None
    """The same for output."""
    cached_price: NonNegativeFloat | None = None
    """The same for input read from the provider's cache. It needs `input_price`."""
    base_url: str | None = None
    """Where this model is served, in place of its provider's address."""
    api_key_env: str | None = None
    """The variable that holds its key, in place of the provider's usual one. It counts among the `secrets`."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Pydantic AI's `ModelSettings`. One that the model lacks is refused."""

    @model_validator(mode="before")
    @classmethod
    def _lifted(cls, data: Any) -> Any:
        """Planray itself needs two of Pydantic AI's settings, so they may be written in either place."""
        if not (isinstance(data, dict) and isinstance(settings := data.get("settings"), dict)):
            return data
        if "max_retries" in settings:
            raise ValueError("settings cannot have max_retries, since Planray retries; set patience")
        own = {key: settings[key] for key in ("max_tokens", "timeout") if key in settings}
        if twice := [key for key in own if data.get(key) is not None]:
            raise ValueError(f"{twice[0]} is given twice: here, and in settings")
        return data | own | {"settings": {key: value for key, value in settings.items() if key not in own}}

    @field_validator("base_url")
    @classmethod
    def _a_url(cls, url: str | None) -> str | None:
        if url and not url.lower().startswith(("http://", "https://", "unix:")):
            raise ValueError("expected a URL that starts with http:// or https://")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _a_variable(cls, name: str | None) -> str | None:
        # The value is not quoted, since it is most likely the key.
        if name is not None and not name.isidentifier():
            raise ValueError("expected the name of an environment variable, not the key itself")
        return name


class Replan(Model):
    strategy: Annotated[Literal["on_failure", "every_step", "periodic", "horizon"], AnyCase] = "on_failure"
    """Ask the planner only `on_failure`, or also after `every_step`, at `periodic` checks or at each `horizon`."""
    every: PositiveInt = 3
    """Steps between checks, for `periodic`."""
    steps: PositiveInt = 3
    """Steps planned at a time, for `horizon`. Each extension counts against `max`."""
    max: NonNegativeInt = 5
    """Replans in one run, failed ones included. Carrying on at a check is not one."""


class Planning(Model):
    repairs: NonNegativeInt = 2
    """How many times a planner may mend a plan that failed validation."""
    max_steps: PositiveInt = 200
    """Steps in a planner's plan."""
    max_depth: NonNegativeInt = 3
    """Levels of sub-plans."""
    shortlist: PositiveInt = 60
    """The most tools that a model is shown."""
    stream: bool = True
    """Start reads while the model is still writing the plan."""
    memory: bool = True
    """Use and add to plan memory."""


class Scaling(Model):
    min: NonNegativeInt = 1
    """The fewest executors."""
    max: PositiveInt
    """The most."""
    idle: Duration = 10
    """How long the pool must have been larger than its work before it shrinks."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is greater than max")
        return self


class Specialist(Model):
    executors: PositiveInt | Scaling = 1
    """A number, or a table for a pool that follows its queue."""
    concurrency: PositiveInt = 128
    """Attempts at once in each executor."""
    limit: PositiveInt | None = None
    """Attempts at once in the whole pool."""
    cpus: NonNegativeFloat = 0
    """What Ray reserves for each executor."""
    gpus: NonNegativeFloat = 0
    """Likewise."""
    resources: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """Likewise, by name."""
    description: str = ""
    """What the planner is told about it."""
    instructions: str = ""
    """For its agents and sub-plans."""
    model: str | None = None
    """For its agents, in place of `models.executor`."""
    tools: Texts | None = None
    """Names or patterns of the tools that its tasks and sub-plans may use, besides those that name it."""
    agent: str | None = None
    """A Pydantic AI agent that takes its tasks, as `FILE.py:NAME` or `MODULE:NAME`."""
    plans: bool = False
    """Whether its agents may answer a turn with a plan."""
    max_turns: PositiveInt = 12
    """Model replies in one task."""
    max_result: PositiveInt = 16_000
    """Characters of one tool result that its agents see."""


class TenantBudget(Model):
    cost: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    """US dollars in each period."""
    per: Annotated[Duration, Field(ge=1, le=3660 * DAY, multiple_of=1)]
    """The period. Periods are counted from 1970 in UTC, so `"30d"` is not a calendar month."""

    def period(self, now: float) -> float:
        """When the period of `now` began. They are counted from 1970 in UTC, so that every server has the same."""
        return now // self.per * self.per


class Tenant(Model):
    concurrency: PositiveInt | None = None
    """Attempts at once in all its runs."""
    budget: TenantBudget | None = None
    """For all its model calls, on all servers together."""


class Rule(Model):
    """A policy rule. It matches a call when every field that it has does."""

    action: Annotated[Literal["allow", "deny", "approve"], AnyCase]
    """What happens to a call that matches."""
    name: str | None = None
    """What the journal and prompts call the rule. By default, `policy[N]`."""
    tool: Texts | None = None
    """Names, or patterns such as `git.*`."""
    risk: Annotated[list[Risk], OneOrMany] | None = None
    """The call's risk."""
    effect: Annotated[list[EffectClass], OneOrMany] | None = None
    """The tool's effect."""
    principal: Texts | None = None
    """Names or patterns."""
    tenant: Texts | None = None
    """Names or patterns."""
    untrusted: bool | None = None
    """Whether untrusted content shaped the call."""
    when: str | None = None
    """A condition on `args`, `tool`, `risk`, `effect`, `principal`, `tenant` and `untrusted` (a list of steps)."""
    expires: Duration | None = None
    """How long an approval that this rule asks for stays open."""


class Settings(Model):
    tools: Texts = Field(default_factory=list)
    """Files or modules of tools, besides those of `--tools`."""
    models: Models = Field(default_factory=Models)
    """Models by role, each as `PROVIDER:NAME`."""
    model: dict[str, ModelSettings] = Field(default_factory=dict)
    """One model, as in `[model."openai:NAME"]`."""
    budget: Budget = Field(default_factory=Budget)
    """Limits for each run. There are none by default."""
    retry: Retry = Field(default_factory=Retry)
    """For steps with no `retry` of their own."""
    replan: Replan = Field(default_factory=Replan)
    """When a plan is revised."""
    planning: Planning = Field(default_factory=Planning)
    """How plans are written."""
    concurrency: PositiveInt | None = None
    """Attempts at once in the whole runtime."""
    run_concurrency: PositiveInt | None = None
    """Attempts at once in each run."""
    stall: Duration = 60
    """How long an executor may be blocked or silent before it is replaced. Silence gets at least 5 seconds."""
    specialists: dict[str, Specialist] = Field(default_factory=dict)
    """A pool of executors. Tools that name none run in `default`."""
    tenants: dict[str, Tenant] = Field(default_factory=dict)
    """Limits on one tenant."""
    policy: list[Rule] = Field(default_factory=list)
    """A rule. It matches a call when every key that it has does."""
    approval_expires: Duration | None = None
    """How long an approval stays open. By default, for ever."""
    principal: Principal = Field(default_factory=Principal)
    """On whose behalf runs act, unless a submission or a token says otherwise."""
    secrets: Texts = Field(default_factory=list)
    """Environment variables whose values are kept out of all that Planray stores, logs or shows to a model."""
    log: Annotated[Literal["debug", "info", "warning"], AnyCase] | None = None
    """The least level of the events that go to standard error as lines of JSON."""
    mcp: dict[str, McpServer] = Field(default_factory=dict)
    """An MCP server. The keys from `effect` to `atomic` apply to all its tools, and override its hints."""
    mcp_file: str | None = None
    """A JSON file with `mcpServers` or `servers`. Only how to reach each enabled server is read from it."""
    openapi: dict[str, OpenApi] = Field(default_factory=dict)
    """An HTTP API. GET and HEAD stay reads, whatever `effect` says here."""
    plans: dict[Annotated[str, Field(pattern=PLAN_NAME)], str] = Field(default_factory=dict)
    """A table of plan files, which can then be run by name."""
    schedules: dict[ScheduleName, ScheduleSettings] = Field(default_factory=dict)
    """A schedule that `planray serve` fires."""
    builtin: Builtins = Field(default_factory=Builtins)
    """Each family of built-in tools is off until it has a table."""
    server: ServerSettings = Field(default_factory=ServerSettings)
    """For `planray serve`."""
    _passwords: tuple[str, ...] = PrivateAttr(())
    """The database's, which are secrets too. They are in no dump or `repr`."""

    def specialist(self, name: str) -> Specialist:
        return self.specialists.get(name) or Specialist()

    def tenant(self, name: str) -> Tenant:
        return self.tenants.get(name) or Tenant()

    def tenant_budgets(self) -> dict[str, TenantBudget]:
        return {name: tenant.budget for name, tenant in self.tenants.items() if tenant.budget}

    def of_model(self, name: str) -> ModelSettings:
        """A model that is being recorded or replayed has the settings of its plain name, unless it has its own."""
        plain = name.split(":", 2)[-1] if name.startswith(("record:", "replay:")) else name
        return self.model.get(name) or self.model.get(plain) or ModelSettings()

    def task_models(self) -> list[str]:
        """The models that a task may choose: those with a role, and those with a table that need no server started."""
        roles = [*dict(self.models).values(), *(specialist.model for specialist in self.specialists.values())]
        tables = [name for name, options in self.model.items() if options.base_url or not name.startswith("local:")]
        return sorted({*filter(None, roles), *tables})

    def planner_model(self, *, first: bool, repairing: bool) -> str | None:
        if first:
            return (None if repairing else self.models.cheap_planner) or self.models.planner
        return self.models.replanner or self.models.planner

    def executor_model(self, specialist: str) -> str | None:
        return self.specialist(specialist).model or self.models.executor or self.models.planner
